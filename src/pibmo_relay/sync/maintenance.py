"""When the checkout is refreshed and the store is packed: off the path of any write."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.clone import Store
from pibmo_relay.sync.worker import Worker

_QUIET_FOR = 4.0
_BUSY_AT_MOST = 15.0
_LONGEST = 10.0
# A command that has used up its time may still take this long over its own few files.
_SHORTEST = 1.0


class Maintenance:
    """Tidies once a relay has gone quiet, every so often while it has not, and when it closes.

    None of that goes on long past `deadline`. An `eager` one tidies beside the first push.
    """

    def __init__(self, worker: Worker, deadline: float, eager: bool) -> None:
        self._worker = worker
        self._deadline = deadline
        self._eager = eager
        self._due = math.inf
        self._overdue = math.inf
        self._alarm = trio.CancelScope()

    def soon(self, delay: float = _QUIET_FOR) -> None:
        """Something changed. Tidy after `delay` seconds with no further change."""
        now = trio.current_time()
        self._overdue = min(self._overdue, now + _BUSY_AT_MOST)
        self._alarm.deadline = self._due = min(now + delay, self._overdue)

    def before_push(self) -> None:
        if self._eager:
            self._eager = False
            self.soon(0)

    def time_left(self) -> float:
        return max(_SHORTEST, min(self._deadline - trio.current_time(), _LONGEST))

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
            with suppress(RelayError):
                await self._worker.call(self._worker.store.let_go)

    async def tidy(self) -> None:
        store, runtime, seconds = self._worker.store, self._worker.runtime, self.time_left()

        def work() -> None:
            # On a repository object of its own, so that writes go on meanwhile.
            with suppress(RelayError):
                runtime.maintain(Store(store.path, store.notify, seconds), seconds)

        await runtime.run_blocking(work)
