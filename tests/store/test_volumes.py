import pytest

from pibmo_relay.store.objects import Objects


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
