"""On one clone, one delivery at a time pushes, and carries the others' mail too.

Large pushes queue apart, so that small mail never waits behind them. The locks only save work.
"""

import math

import trio

from pibmo_relay.store.clone import Store
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync.failures import SyncError

# A process that seems stuck on a small push is left behind after this long.
_PATIENCE = 5.0


class PushLocks:
    """A replica's two locks, by whether the push is large."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.tasks = {False: trio.Lock(), True: trio.Lock()}
        self.failure: tuple[float, SyncError] | None = None


class PushLock:
    """One delivery's hold on one of them."""

    def __init__(self, locks: PushLocks, timeout: float) -> None:
        self._locks = locks
        self._timeout = timeout
        self._large: bool | None = None
        self._file: FileLock | None = None
        self._asked = self._acquired = self._give_up_at = trio.current_time()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._release()

    def share_failure(self, error: SyncError) -> None:
        """Spare the writes that have been waiting since before this delivery got the lock."""
        if self._large is False:
            self._locks.failure = (self._acquired, error)

    def shared_failure(self) -> SyncError | None:
        failure = self._locks.failure
        return failure[1] if failure and failure[0] > self._asked else None

    async def acquire(self, *, large: bool) -> bool:
        """Returns False, perhaps without the lock, if the branch may have moved meanwhile."""
        store = self._locks.store
        if self._large != large:
            self._release()
            waited = self._locks.tasks[large].locked()
            await self._locks.tasks[large].acquire()
            self._large, self._acquired = large, trio.current_time()
            self._file = FileLock(store.state_dir / ("upload.lock" if large else "sync.lock"))
            patience = self._timeout if large else min(_PATIENCE, self._timeout / 4)
            self._give_up_at = trio.current_time() + patience
            if waited:
                return False
        assert self._file is not None
        if self._file.fd is not None:
            return True
        waited, seen = False, store.time_touched("fetched")
        for pause in self._file.pauses(math.inf):
            if trio.current_time() >= self._give_up_at or store.time_touched("fetched") != seen:
                break
            waited = True
            await trio.sleep(max(pause, 0.005))
        return not waited

    def _release(self) -> None:
        if self._large is not None and self._file is not None:
            self._file.release()
            self._locks.tasks[self._large].release()
            self._large = None
