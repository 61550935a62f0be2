"""One watcher for each clone, which polls the remote for everyone who waits there."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync.policy import poll_interval

if TYPE_CHECKING:
    from pibmo_relay.sync.replica import Replica

_TICK = 0.25
# A host that takes no push is asked again after this many seconds, and not at every poll.
_PUSH_AGAIN_AFTER = 30.0


async def watch(replica: "Replica") -> None:
    """Poll for ever, once no other process or task on this clone does."""
    store, lock = replica.store, FileLock(replica.store.state_dir / "watch.lock")
    try:
        for _ in lock.pauses(math.inf):
            await trio.sleep(_TICK)
        async with trio.open_nursery() as nursery:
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
                if not pushing.locked():
                    nursery.start_soon(push, abandoned)
                await trio.sleep(_TICK)
    finally:
        lock.release()


async def poll(replica: "Replica") -> bool:
    """As `Replica.poll`, unless the host has refused our login."""
    replica.store.touch("polled")
    now = replica.store.clock().timestamp()
    return Contact(replica.store.path).may_poll(now) and await replica.poll()


async def push_what_is_due(replica: "Replica", abandoned: bool) -> None:
    """Push this clone's queue and its leases' upkeep, and land `abandoned` parked mail."""
    contact = Contact(replica.store.path)
    resting = abs(replica.store.clock().timestamp() - contact.push_failed_at) < _PUSH_AGAIN_AFTER
    if not (replica.has_remote() and (contact.read_failure or resting)):
        with suppress(RelayError):
            await replica.push_backlog(parked=abandoned)
