import pytest

from pibmo_relay.model import layout


@pytest.fixture(autouse=True)
def small_volumes(monkeypatch):
    monkeypatch.setattr(layout, "VOLUME_SIZE", 2)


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
