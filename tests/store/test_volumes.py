import os

import pytest

from pibmo_relay import Draft
from pibmo_relay.store.objects import Objects


@pytest.fixture(autouse=True)
def small_volumes(monkeypatch):
    monkeypatch.setattr(Objects, "volume_size", 2)


def test_markers_live_with_their_message_and_the_checkout_holds_two_volumes(team):
    ids = [team.lead.send().id for _ in range(7)]

    team.analyst.do("archive", [ids[0], ids[2]])

    markers = [name.partition("roles/")[0] for name in team.files() if "archived" in name]
    assert markers == ["", "volumes/0001/"]
    assert team.analyst.inbox() == [ids[n] for n in (6, 5, 4, 3, 1)]
    for member in (team.lead, team.analyst):
        assert {path.stem for path in member.store.rglob("*.md")} == set(ids[4:])
        assert member.git("status", "--porcelain") == ""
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
    assert team.lead.inbox(unread=True) == []


def test_a_fetch_opens_no_older_volume_that_it_left_unchanged(team, home, monkeypatch):
    lead, analyst = team.lead, team.analyst
    ids = [lead.send().id for _ in range(9)]
    analyst.do("read", ids[2])
    lead.do("flush")
    analyst.do("read", ids[4])
    lead.git("gc", "--quiet")
    monkeypatch.setenv("GIT_TRACE_PACK_ACCESS", str(home / "opened"))

    lead.do("flush")

    monkeypatch.delenv("GIT_TRACE_PACK_ACCESS")
    (index,) = lead.store.glob(".git/objects/pack/*.idx")
    listed = (line.split() for line in lead.git("show-index", input=index.read_bytes()).split("\n"))
    offsets = {oid: offset for offset, oid, _ in listed}
    opened = (home / "opened").read_text().split()
    assert offsets[lead.git("rev-parse", "HEAD:volumes/0004/roles")] in opened
    assert offsets[lead.git("rev-parse", "HEAD:volumes/0001/roles/analyst/flags")] not in opened
    assert lead.git("ls-tree", "-r", "--name-only", "HEAD").split() == team.files()
    assert lead.git("rev-parse", "HEAD:volumes/0002") in lead.git("for-each-ref", "refs/relay")
    lead.git("fsck", "--strict")


def test_a_kill_while_shortcuts_were_packed_holds_nothing_up(team):
    lead = team.lead
    ids = lead.do("send_batch", [Draft(to="lead", subject="s", body="b")] * 30).ids
    assert not list(lead.store.glob(".git/refs/relay/shortcuts/*"))
    lock = lead.store / ".git" / "packed-refs.lock"
    lock.touch()
    os.utime(lock, (0, 0))
    outdated = lead.git("rev-parse", "HEAD:volumes/0001")

    lead.do("read", ids[2])

    shortcuts = lead.git("for-each-ref", "refs/relay/shortcuts")
    assert lead.git("rev-parse", "HEAD:volumes/0001") in shortcuts
    assert outdated not in shortcuts
    assert (lock.exists(), lead.notices) == (False, [])
