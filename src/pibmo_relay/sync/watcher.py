"""Syncing with no call to prompt it: one watcher polls for a clone, and pushes what falls due."""

import math
from contextlib import suppress

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import EARLIEST, parse_stamp
from pibmo_relay.store.changes import Add
from pibmo_relay.store.clone import Store
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.leases import upkeep_is_due
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.policy import poll_interval
lazy from pibmo_relay.sync.replica import Replica

_TICK = 0.25
# A host that takes no push is asked again after this many seconds, and not at every poll.
_PUSH_AGAIN_AFTER = 30.0
# Together under 30 s, within which an MCP server's markers are pushed.
_MARKERS_WAIT = 20.0
_LOOK_EVERY = 8.0


async def watch(replica: Replica) -> None:
    """Poll for ever, once no other process or task on this clone does."""
    store, lock = replica.store, FileLock(replica.store.state_dir / "watch.lock")
    try:
        for _ in lock.pauses(math.inf):
            await trio.sleep(_TICK)
        async with plain_nursery() as nursery:
            pushing = trio.Lock()

            async def push(abandoned: bool) -> None:
                async with pushing:
                    await push_what_is_due(replica, abandoned)

            while True:
                members = await replica.call(lambda: len(store.snapshot().roster.addressable))
                jitter = replica.runtime.random.uniform(0.85, 1)
                ages = (store.age("polled"), store.age("fetched"))
                since = min((age for age in ages if age is not None), default=math.inf)
                left = poll_interval(store.age("awaited") or 0, members) * jitter - since
                if left > 0:
                    await trio.sleep(min(left, 4 * _TICK))  # A new waiter quickens the pace.
                    continue
                abandoned = await poll(replica)
                if not (pushing.locked() or replica.failure()):
                    nursery.start_soon(push, abandoned)
                await trio.sleep(_TICK)
    finally:
        lock.release()


async def keep_pushing(replica: Replica) -> None:
    """The pushes of `watch` without its polls, for an open relay that waits for nothing."""
    while True:
        await trio.sleep(_LOOK_EVERY)
        await push_what_is_due(replica, abandoned=False)


async def poll(replica: Replica) -> bool:
    """As `Replica.poll`, unless the host has refused our login."""
    replica.store.touch("polled")
    now = replica.store.clock().timestamp()
    return Contact(replica.store.path).may_poll(now) and await replica.poll()


async def push_what_is_due(replica: Replica, abandoned: bool) -> None:
    """Push this clone's queue and its leases' upkeep, and land `abandoned` parked mail."""
    contact, now = Contact(replica.store.path), replica.store.clock().timestamp()
    resting = abs(now - contact.push_failed_at) < _PUSH_AGAIN_AFTER
    if replica.has_remote() and (resting or not contact.may_poll(now)):
        return
    with suppress(RelayError):
        if abandoned or not await replica.call(lambda: _can_wait(replica.store)):
            await replica.push_backlog(parked=abandoned)


def _can_wait(store: Store) -> bool:
    """A reader is likely to reply soon, and its markers can go with that. A lease cannot wait."""
    queued = store.queued() if store.has_remote() else []
    if not queued or not all(isinstance(c, Add) and c.entry.kind == "marker" for c in queued):
        return False
    first = min(parse_stamp(c.entry.stamp) or EARLIEST for c in queued if isinstance(c, Add))
    return abs((store.clock() - first).total_seconds()) < _MARKERS_WAIT and not upkeep_is_due(store)
