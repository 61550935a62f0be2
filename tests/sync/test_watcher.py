"""What is pushed with no call to prompt it, and when."""

from dataclasses import replace
from datetime import timedelta

import pytest
import trio

from pibmo_relay import open_relay
from pibmo_relay.app.flushing import delivering
from pibmo_relay.store.contact import Contact
from pibmo_relay.sync.runtime import Runtime
from pibmo_relay.sync.watcher import push_what_is_due
from tests.sync.test_slow_links import Link


async def test_markers_that_wait_for_a_reply_do_not_hold_up_a_renewal(team):
    sent, now = team.lead.send().id, [Runtime().clock()]
    runtime = Runtime(clock=lambda: now[0])
    async with open_relay(team.analyst.store, "analyst", runtime=runtime) as relay:
        lease = await relay.reserve("a", duration=20)
        now[0] += timedelta(seconds=12)
        await relay.read(sent, queue=True)
        await push_what_is_due(relay.replica, abandoned=False)
    (seen,) = team.lead.do("reserved", "a")
    assert seen.until > lease.until


@pytest.mark.parametrize("known", [{}, {"read_failure": "It was down."}])
async def test_an_open_relay_pushes_its_markers_within_30_s(team, autojump_clock, known):
    sent, link = team.lead.send().id, Link()
    runtime = replace(link.runtime(), maintain=lambda *_: None)
    async with open_relay(team.analyst.store, "analyst", runtime=runtime) as relay:
        await relay.read(sent, queue=True)
        Contact(team.analyst.store).update(**known)
        async with delivering(relay.replica):
            await trio.sleep(15)
            assert "push" not in link.calls
            await trio.sleep(15)
            assert team.lead.do("track", sent).receipts[0].state == "read"
