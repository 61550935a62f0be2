from dataclasses import replace

import pytest

from pibmo_relay import Draft
from pibmo_relay.store.objects import Objects
from tests.support import git, roster_of


@pytest.fixture(autouse=True)
def small_volumes(monkeypatch):
    monkeypatch.setattr(Objects, "volume_size", 2)


def test_markers_live_with_their_message(team):
    ids = [team.lead.send().id for _ in range(4)]

    team.analyst.do("archive", [ids[0], ids[2]])

    markers = [name.partition("roles/")[0] for name in team.files() if "archived" in name]
    assert markers == ["", "volumes/0001/"]
    assert team.analyst.inbox() == [ids[3], ids[1]]
    for member in (team.lead, team.analyst):
        assert {path.stem for path in member.store.rglob("*.md")} == set(ids)
        assert (member.store / ".relay-version").read_text() == "pibmo-relay/3\n"
        assert member.notices == []


def test_a_keyed_message_queued_in_another_volume_is_not_doubled(team):
    stale = team.member("lead", "stale")
    keyed = stale.send(to="lead", key="k", queue=True).id
    stale.do("read", keyed, offline=True)
    others = [team.lead.send().id for _ in range(2)]
    team.lead.send(to="lead", key="k")

    stale.do("flush")

    assert team.mail() == sorted([keyed, *others])
    assert all(name.startswith("volumes/0001/") for name in team.files() if keyed in name)
    assert team.lead.inbox(unread=True) == stale.inbox(unread=True) == []


def test_the_volume_size_is_a_git_setting(team):
    send = ("send", "--to=lead", "--subject=s", "--body=b")
    team.lead.git("config", "relay.volumeSize", "0")
    assert "relay.volumeSize" in team.lead.cli(*send, expect=1).stderr
    team.lead.git("config", "relay.volumeSize", "1")
    ids = [team.lead.cli(*send, "--json").json["id"] for _ in range(2)]
    assert f"volumes/0001/mail/{ids[1]}.md" in team.files()


def test_a_clone_many_volumes_behind_lands_its_queue_and_a_rewind_is_healed(team):
    lead, analyst = team.lead, team.analyst
    first, doomed = (lead.send().id for _ in range(2))
    early = git(team.remote, "rev-parse", "main")
    analyst.do("flush")
    analyst.do("archive", [first, doomed], queue=True)
    late = analyst.send(to="lead", queue=True).id
    drafts = [Draft(to="analyst", subject="s", body="b", key=str(n)) for n in range(12)]
    batch = lead.do("send_batch", drafts).ids
    lead.do("purge", doomed)

    analyst.do("flush")
    assert analyst.do("send_batch", [replace(drafts[1], sender="lead")]).ids == batch[1:2]
    assert analyst.notices == []
    git(team.remote, "update-ref", "refs/heads/main", early)
    analyst.do("flush")

    newcomer = team.member("analyst", "newcomer")
    assert (newcomer.inbox(), newcomer.inbox("archive")) == (batch[::-1], [first])
    assert newcomer.inbox("sent") == [late]
    assert newcomer.do("doctor", history=True).findings == []
    assert git(team.remote, "show", "main:.relay-version") == "pibmo-relay/4 bound-volumes"
    assert git(team.remote, "grep", "-l", doomed, "main", expect=1) == ""


def test_a_keyed_broadcast_from_two_rosters_has_one_date_in_every_pointer(team):
    other, mail = team.member("lead", "other"), {"subject": "All", "body": "Hello.", "key": "k"}
    other.do("set_roster", roster_of(*team.roster.members, "guest"), queue=True)
    other.do("broadcast", queue=True, **mail)
    team.lead.do("broadcast", **mail)

    other.do("flush")

    pointers = [name for name in team.files() if name.endswith(".ref")]
    assert any("roles/guest/inbox" in name for name in pointers)
    assert len({git(team.remote, "show", f"main:{name}") for name in pointers}) == 1
