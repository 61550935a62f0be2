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
from pibmo_relay.sites.lane.extra import require_extra
from pibmo_relay.sites.outgoing import Backlog, Fact
from pibmo_relay.sites.settings import VaultRoute
from pibmo_relay.sites.vault import plan, session, zone
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.workcopy import WorkCopy, open_work_copy
from pibmo_relay.sites.visit import Visit
from pibmo_relay.store.queries import Queries

_ROUNDS = 5


async def check_in(visit: Visit, route: VaultRoute, timeout: float) -> None:
    """Empty the vault's lanes if we are its postmaster, and check in. Raises RelayError."""
    clone = Clone(Path(route.vault))
    async with open_work_copy(clone, visit.site.own_addresses, visit.secrets) as copy:
        if route.postmaster is None:
            await _until_pushed(visit, route, copy, [])
            return
        require_extra()
        from pibmo_relay.sites.lane.postmaster import Collection

        lanes = Collection(visit, clone, route.postmaster)
        with visit.attempt("Emptying the lanes", timeout / 2):
            await lanes.collect()
        await _until_pushed(visit, route, copy, lanes.forward)
        await lanes.finish()


async def preview(visit: Visit, route: VaultRoute) -> dict[str, bytes]:
    """The letters, tasks and notes that a check-in would add to the clone as it stands."""
    clone = Clone(Path(route.vault))
    clone.check()
    edits = zone.Edits(clone.root)
    backlog, _ = await visit.replica.query(lambda q: _plan_sending(edits, q, visit))
    visit.problems += backlog.held_back
    authored = session.unpublished(clone, visit.site.own_addresses)
    return authored | clone.unconfirmed() | edits.written


async def _until_pushed(
    visit: Visit, route: VaultRoute, copy: WorkCopy, forward: Sequence[tuple[Letter, str]]
) -> None:
    for _ in range(_ROUNDS):
        if await _round(visit, route, copy, forward):
            return
    raise RelayError("vault_busy", f"The vault changed under {_ROUNDS} check-ins in a row.")


async def _round(
    visit: Visit, route: VaultRoute, copy: WorkCopy, forward: Sequence[tuple[Letter, str]]
) -> bool:
    replica, site, root = visit.replica, visit.site, copy.clone.root
    await copy.refresh()
    arrivals = await trio.to_thread.run_sync(plan.arrivals, root, site)
    letters = [(one.letter, one.address) for one in arrivals if one.letter]
    visit.received += await incoming.receive(replica, site, letters)

    def work_out(q: Queries) -> tuple[zone.Edits, Backlog, list[Fact]]:
        edits = zone.Edits(root)
        plan.file_arrivals(edits, q, site, arrivals)
        plan.forward(edits, visit.site.own_addresses, forward)
        return edits, *_plan_sending(edits, q, visit)

    edits, backlog, facts = await replica.query(work_out)
    for one in arrivals:
        if one.letter is None and one.path in edits.removed:
            visit.quarantine.add(
                visit.secrets.hide(one.path), visit.secrets.hide(one.problem), one.data
            )
    session.join(copy.clone, edits, visit.site.own_addresses, route)
    if not await copy.publish(edits):
        return False
    await outgoing.record(replica, facts)
    visit.sent += len(backlog.ready)
    visit.problems += backlog.held_back
    return True


def _plan_sending(edits: zone.Edits, q: Queries, visit: Visit) -> tuple[Backlog, list[Fact]]:
    backlog = outgoing.backlog(q, visit.site, visit.secrets, singly=False)
    return backlog, plan.post(edits, backlog.ready) + plan.follow_up(edits, q, visit.site)
