"""Each result says how fresh it is, and each notice is shown once."""

import pytest
import trio

from pibmo_relay import RelayError, TimedOutError, open_relay
from pibmo_relay.store.notices import has_notices, keep_notice
from tests.support import roster_of


async def test_every_kind_of_result_says_that_it_could_not_fetch(team):
    sent = team.lead.send(to="lead")
    async with team.lead.open() as relay:
        assert (await relay.list()).stale is None
        team.remote.rename(team.root / "away")
        results = [
            await relay.list(),
            await relay.notify(),
            await relay.thread(sent.id),
            await relay.search("words"),
            await relay.status(),
            await relay.track(sent.id),
            await relay.who(),
            await relay.report(),
            await relay.wait(),
            await relay.read_next(),
            await relay.read_all(),
        ]
        with pytest.raises(TimedOutError) as timeout:
            await relay.wait(timeout=0)
        assert (await relay.list(offline=True)).notices == ()
    for result in (*results, timeout.value):
        assert result.stale.startswith("Could not fetch")
        assert result.notices == (result.stale,)
    assert len(team.lead.notices) == len(results) + 1


def test_results_are_still_plain_values(team):
    sent = team.lead.send()
    assert team.analyst.do("notify").startswith("1 unread")
    assert team.analyst.do("thread", sent.id) == [sent.message]
    read = team.analyst.do("read", sent.id)
    assert (read == sent.message, sent.message == read, {read}) == (True, True, {sent.message})


@pytest.mark.parametrize("command", ["notify", "read", "read --all", "status", "who"])
def test_json_says_that_it_could_not_fetch(team, command):
    team.lead.send(to="lead")
    team.remote.rename(team.root / "away")
    assert "Could not fetch" in team.lead.cli(*command.split(), "--json").json["stale"]


async def test_a_notice_with_nobody_listening_is_shown_once(team):
    async with open_relay(team.lead.store, "lead") as relay:
        relay.replica.store.notify("From the background.")
        assert (await relay.who()).notices == ("From the background.",)
        assert (await relay.who()).notices == ()
    keep_notice(team.lead.store, "Left for later.")
    said = [team.lead.cli("list", "--offline").stderr for _ in range(2)]
    assert said == ["pibmo-relay: Left for later.\n", ""]


async def test_a_cancelled_call_gives_its_notices_back(team):
    keep_notice(team.lead.store, "Left for later.")
    async with open_relay(team.lead.store, "lead") as relay:
        with trio.CancelScope() as scope:
            scope.cancel()
            await relay.wait()
    assert has_notices(team.lead.store)


def test_a_retired_member_is_told_by_the_command_that_learns_it(team):
    analyst = team.analyst
    team.lead.do("set_roster", roster_of("lead", {"role": "analyst", "status": "retired"}))
    assert "'analyst' is retired" in analyst.do("list").notices[0]
    with pytest.raises(RelayError, match="retired"):
        analyst.send(to="lead")
