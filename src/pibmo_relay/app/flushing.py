"""Delivering what is queued: to the git remote, and beside it over the routes to other sites."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from pibmo_relay.app.core import Core, use_case
from pibmo_relay.mailbox.results import Flushed, Rehearsed
from pibmo_relay.store.adopt import adopt_head
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.replica import Delivery, Replica
lazy from pibmo_relay.model.site_results import RouteReport
lazy from pibmo_relay.sites.routes import carry, dry_run
lazy from pibmo_relay.sync.watcher import keep_pushing


class Flushing(Core):
    @use_case
    async def flush(self, *, timeout: float | None = None) -> Flushed:
        """Fetch, and deliver everything queued: other members' parked mail and other sites' too.

        Each of its steps gets `timeout` seconds.
        """
        replica, store = self.replica, self.replica.store
        timeout = replica.policy.timeout if timeout is None else timeout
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
            # Routes want other members' mail and receipts first, but wait little for the remote.
            with trio.move_on_after(min(replica.policy.read_timeout, timeout / 4)):
                await synced.wait()
            if await replica.call(lambda: bool(store.snapshot().roster.sites)):
                routes = await carry(replica, timeout=timeout)
        if routes and delivery.state == "pushed" and (progress := await replica.call(store.queued)):
            delivery = await replica.deliver(progress, timeout)
        await self._review()
        pending = len(await replica.call(store.queued)) if delivery.state == "queued" else 0
        return Flushed(*delivery, pending + sum(route.pending for route in routes), routes)

    @use_case
    async def dry_run(self, folder: str | os.PathLike[str]) -> Rehearsed:
        """Write under `folder` exactly what a flush would send to other sites, and nothing else."""
        store = self.replica.store
        pending = await self.replica.call(lambda: len(store.queued()) if store.has_remote() else 0)
        return Rehearsed(pending, await dry_run(self.replica, Path(folder)))


@asynccontextmanager
async def delivering(replica: Replica) -> AsyncIterator[None]:
    """Push what falls due during the block, and the rest of the queue when it ends."""
    async with plain_nursery() as nursery:
        nursery.start_soon(keep_pushing, replica)
        yield
        nursery.cancel_scope.cancel()
    await replica.push_backlog()
