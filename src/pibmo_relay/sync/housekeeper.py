"""When the checkout is refreshed and the store is packed: off the path of any write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from pibmo_relay.store.clone import Store
from pibmo_relay.store.upkeep import tidy
from pibmo_relay.sync.worker import Worker

_QUIET_FOR = 1.0
_BUSY_AT_MOST = 15.0


class Housekeeper:
    """Tidies once a relay has gone quiet, every so often while it has not, and when it closes."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._due = math.inf
        self._overdue = math.inf
        self._alarm = trio.CancelScope()
        self._rounds = 0

    def soon(self, delay: float = _QUIET_FOR) -> None:
        """Something changed. Tidy after `delay` seconds with no further change."""
        now = trio.current_time()
        self._overdue = min(self._overdue, now + _BUSY_AT_MOST)
        self._alarm.deadline = self._due = min(now + delay, self._overdue)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """A delivery is under way, and is likely to change what there is to tidy."""
        self.soon(math.inf)
        try:
            yield
        finally:
            self.soon()

    async def run(self) -> None:
        while True:
            with trio.CancelScope(deadline=self._due) as self._alarm:
                await trio.sleep_forever()
            self._due = self._overdue = math.inf
            await self.tidy()
            self._rounds += 1
            if self._rounds % 16 == 0:
                await self._worker.call(self._worker.store.reopen)

    async def tidy(self) -> None:
        # On a repository object of its own, so that writes go on meanwhile.
        store = self._worker.store
        await trio.to_thread.run_sync(lambda: tidy(Store(store.path, store.notify, store.patience)))
