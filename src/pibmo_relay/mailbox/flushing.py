"""One flush: the git remote, and beside it the routes to other sites."""

from pathlib import Path
from typing import TYPE_CHECKING

import trio

from pibmo_relay.mailbox.results import Flushed, Rehearsed
from pibmo_relay.store.adopt import adopt_head
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.queue import Delivery, FlushQueue

if TYPE_CHECKING:
    from pibmo_relay.sites.routes import RouteReport


async def flush(queue: FlushQueue, timeout: float) -> Flushed:
    """Fetch, and deliver everything that is queued. Each of its steps gets `timeout` seconds."""
    store = queue.store
    await queue.call(lambda: adopt_head(store))
    delivery = Delivery("queued")
    routes: list[RouteReport] = []
    synced = trio.Event()

    async def sync() -> None:
        nonlocal delivery
        delivery = await queue.deliver(None, timeout)
        synced.set()

    async with plain_nursery() as nursery:
        nursery.start_soon(sync)
        # Routes want other members' mail and receipts first, but a slow remote cannot hold them up.
        with trio.move_on_after(min(queue.policy.read_timeout, timeout / 4)):
            await synced.wait()
        if await queue.call(lambda: bool(store.snapshot().roster.sites)):
            from pibmo_relay.sites.routes import carry

            routes = await carry(queue, timeout=timeout)
    if routes and delivery.state == "pushed" and (progress := await queue.call(store.queued)):
        delivery = await queue.deliver(progress, timeout)
    pending = 0
    if delivery.state == "queued":
        pending = len(await queue.call(store.queued))
    return Flushed(*delivery, pending + sum(route.pending for route in routes), routes)


async def rehearse(queue: FlushQueue, folder: Path) -> Rehearsed:
    """Write under `folder` what a flush would send to other sites."""
    from pibmo_relay.sites.routes import dry_run

    store = queue.store
    pending = await queue.call(lambda: len(store.queued()) if store.remotes() else 0)
    return Rehearsed(pending, await dry_run(queue, folder))
