"""Running blocking store work from trio, one call at a time, and mending damage on the way."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from pibmo_relay.model.errors import DamagedError
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.failures import explained
from pibmo_relay.sync.runtime import Runtime
lazy from pibmo_relay.sync.repair import RECENT, repair_objects


class Worker:
    """The one way in to a Store, whose repository serves one thread at a time."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        self.store = store
        self.runtime = runtime
        self._lock = trio.Lock()
        store.tick = _heed_cancellation

    async def call[T](self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop. If it meets damaged objects, it runs again once mended.

        Once started it is not interrupted, except while it waits for a lock.
        """
        store = self.store

        def explained_work() -> T:
            with explained(store.path):
                return work()

        async with self._lock:
            return await _mending(
                explained_work, store.path, store.notify, store.patience, self.runtime, store.reopen
            )

    async def repair(self) -> None:
        """Set damaged objects aside, and download the whole branch again."""
        async with self._lock:
            await repair_objects(
                self.store.path, self.store.notify, self.store.patience, depth=None
            )
            self.store.reopen()


async def open_worker(path: Path, notify: Notify, patience: float, runtime: Runtime) -> Worker:
    def opened() -> Store:
        return open_store(path, notify, patience, runtime.clock)

    return Worker(await _mending(opened, path, notify, patience, runtime, lambda: None), runtime)


async def _mending[T](
    work: Callable[[], T],
    path: Path,
    notify: Notify,
    timeout: float,
    runtime: Runtime,
    reopen: Callable[[], None],
) -> T:
    """Each remedy costs more than the last, and is tried only if that was not enough."""
    with suppress(DamagedError):
        return await runtime.run_blocking(work)
    reopen()  # A read that races a repack can miss an object once.
    for depth in (RECENT, None):
        with suppress(DamagedError):
            return await runtime.run_blocking(work)
        await repair_objects(path, notify, timeout, depth=depth)
        reopen()
    return await runtime.run_blocking(work)


def _heed_cancellation() -> None:
    with suppress(RuntimeError):  # Not every runtime has threads.
        trio.from_thread.check_cancelled()
