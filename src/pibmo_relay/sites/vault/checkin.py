"""One check-in: pull, take our mail, write ours, commit once, push.

Each step can be repeated. Incoming mail is in the store before its file moves, and progress is
recorded only after the push, so a crash between two steps costs time and nothing else.
"""

from collections.abc import Sequence
from pathlib import Path

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites import incoming, outgoing
from pibmo_relay.sites.eml import Letter
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.lane.extra import require_extra
from pibmo_relay.sites.outgoing import Backlog, Fact
from pibmo_relay.sites.settings import VaultRoute
from pibmo_relay.sites.vault import folders, notes, plan
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.workcopy import WorkCopy, open_work_copy
from pibmo_relay.store.queries import Queries
lazy from pibmo_relay.sites.lane.postmaster import Collector

_ROUNDS = 5


async def check_in(exchange: Exchange, route: VaultRoute, timeout: float) -> None:
    """Empty the vault's lanes if we are its postmaster, and check in. Raises RelayError."""
    clone = Clone(Path(route.vault))
    async with open_work_copy(clone, exchange) as copy:
        if route.postmaster is None:
            await _until_pushed(exchange, route, copy, [])
            return
        require_extra()
        lanes = Collector(exchange, clone, route.postmaster)
        with exchange.attempt("Emptying the lanes", timeout / 2):
            await lanes.collect()
        await _until_pushed(exchange, route, copy, lanes.forward)
        await lanes.finish()


async def preview(exchange: Exchange, route: VaultRoute) -> dict[str, bytes]:
    """The letters, tasks and notes that a check-in would add to the clone as it stands."""
    clone = Clone(Path(route.vault))
    clone.check()
    edits = folders.VaultEdits(clone.root)
    backlog, _ = await exchange.replica.query(lambda q: _plan_sending(edits, q, exchange))
    exchange.problems += backlog.held_back
    authored = notes.unpublished(clone, exchange.site.own_addresses)
    return authored | clone.unconfirmed() | edits.written


async def _until_pushed(
    exchange: Exchange, route: VaultRoute, copy: WorkCopy, forward: Sequence[tuple[Letter, str]]
) -> None:
    for _ in range(_ROUNDS):
        if await _round(exchange, route, copy, forward):
            return
    raise RelayError("vault_busy", f"The vault changed under {_ROUNDS} check-ins in a row.")


async def _round(
    exchange: Exchange, route: VaultRoute, copy: WorkCopy, forward: Sequence[tuple[Letter, str]]
) -> bool:
    replica, site, root = exchange.replica, exchange.site, copy.clone.root
    await copy.refresh()
    arrivals = await trio.to_thread.run_sync(plan.arrivals, root, site)
    letters = [(one.letter, one.address) for one in arrivals if one.letter]
    exchange.received += await incoming.receive(exchange, letters)

    def work_out(q: Queries) -> tuple[folders.VaultEdits, Backlog, list[Fact]]:
        edits = folders.VaultEdits(root)
        plan.file_arrivals(edits, q, site, arrivals)
        plan.forward(edits, exchange.site.own_addresses, forward)
        return edits, *_plan_sending(edits, q, exchange)

    edits, backlog, facts = await replica.query(work_out)
    for one in arrivals:
        if one.letter is None and one.path in edits.removed:
            exchange.quarantine.add(
                exchange.secrets.hide(one.path), exchange.secrets.hide(one.problem), one.data
            )
    notes.join(copy.clone, edits, exchange.site.own_addresses, route)
    if not await copy.publish(edits):
        return False
    await outgoing.record(replica, facts)
    exchange.sent += len(backlog.ready)
    exchange.problems += backlog.held_back
    return True


def _plan_sending(
    edits: folders.VaultEdits, q: Queries, exchange: Exchange
) -> tuple[Backlog, list[Fact]]:
    backlog = outgoing.backlog(q, exchange.site, exchange.secrets, by_lane=False)
    return backlog, plan.post(edits, backlog.ready) + plan.follow_up(edits, q, exchange.site)
