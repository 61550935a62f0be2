"""One flush: the git remote, and beside it the routes to other sites."""

from pathlib import Path

import trio

from pibmo_relay.mailbox.results import Flushed, Rehearsed
from pibmo_relay.model.site_results import RouteReport
from pibmo_relay.store.adopt import adopt_head
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.replica import Delivery, Replica


async def flush(replica: Replica, timeout: float) -> Flushed:
    """Fetch, and deliver everything that is queued. Each of its steps gets `timeout` seconds."""
    store = replica.store
    await replica.call(lambda: adopt_head(store))
    delivery = Delivery("queued")
    routes: list[RouteReport] = []
    synced = trio.Event()

    async def sync() -> None:
        nonlocal delivery
        delivery = await replica.deliver(None, timeout)
        synced.set()

    async with plain_nursery() as nursery:
        nursery.start_soon(sync)
        # Routes want other members' mail and receipts first, but a slow remote cannot hold them up.
        with trio.move_on_after(min(replica.policy.read_timeout, timeout / 4)):
            await synced.wait()
        if await replica.call(lambda: bool(store.snapshot().roster.sites)):
            from pibmo_relay.sites.routes import carry

            routes = await carry(replica, timeout=timeout)
    if routes and delivery.state == "pushed" and (progress := await replica.call(store.queued)):
        delivery = await replica.deliver(progress, timeout)
    pending = 0
    if delivery.state == "queued":
        pending = len(await replica.call(store.queued))
    return Flushed(*delivery, pending + sum(route.pending for route in routes), routes)


async def rehearse(replica: Replica, folder: Path) -> Rehearsed:
    """Write under `folder` what a flush would send to other sites."""
    from pibmo_relay.sites.routes import dry_run

    store = replica.store
    pending = await replica.call(lambda: len(store.queued()) if store.remotes() else 0)
    return Rehearsed(pending, await dry_run(replica, folder))
