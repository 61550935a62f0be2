"""Everything that a replica takes from the world around it, so that a simulation can supply it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random, SystemRandom
from typing import Protocol

import trio

from pibmo_relay.model.clock import Clock, system_clock
from pibmo_relay.store.clone import Store
from pibmo_relay.store.upkeep import tidy
from pibmo_relay.sync.git_transport import GitTransport
from pibmo_relay.sync.spawn import sync_in_background
from pibmo_relay.sync.transport import Transport


class RunBlocking(Protocol):
    async def __call__[T](self, work: Callable[[], T], /) -> T: ...


async def _in_thread[T](work: Callable[[], T]) -> T:
    return await trio.to_thread.run_sync(work)


def _tidy(store: Store, seconds: float) -> None:
    tidy(store, seconds, timeout=seconds)


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The defaults are the real ones. Time spent waiting is trio's own.

    `random` gives ids and jitter. `connect` gives the transport of the clone at a path.
    `background` has that clone synced by something that outlives the caller. `maintain`
    refreshes the checkout and packs, within so many seconds.
    """

    clock: Clock = system_clock
    random: Random = field(default_factory=SystemRandom)
    run_blocking: RunBlocking = _in_thread
    connect: Callable[[Path], Transport] = GitTransport
    background: Callable[[Path], None] = sync_in_background
    maintain: Callable[[Store, float], None] = _tidy
