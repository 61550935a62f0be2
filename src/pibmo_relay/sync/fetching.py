"""Bringing the remote's mail in for a reader, within a deadline."""

import math
from collections.abc import Awaitable, Callable

import trio

from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store import fetches, refs
from pibmo_relay.store.failures import disk_error
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.remote import Remote
from pibmo_relay.sync.transport import Patience
from pibmo_relay.sync.worker import Worker

CURRENT = "current"
"""The stamp of a moment by which the clone has all that was on the branch: when a read began."""

# What git itself takes for no limit on depth.
_ALL_HISTORY = 0x7FFFFFFF


class Fetcher:
    """`moved` is called after each fetch."""

    def __init__(
        self, worker: Worker, remote: Remote, policy: Policy, moved: Callable[[], None]
    ) -> None:
        self._worker = worker
        self._store = worker.store
        self._remote = remote
        self._policy = policy
        self._moved = moved
        self._lock = trio.Lock()
        self._begun = 0
        self._last: tuple[int, str | None] = (0, None)

    async def fetch(self, timeout: float | None = None) -> str | None:
        """Fetch once. Returns why that failed, or None. A slow download goes on in the background.

        Callers who arrive during one fetch share the next.
        """
        timeout, asked = self._policy.read_timeout if timeout is None else timeout, self._begun
        deadline = trio.current_time() + timeout
        with trio.move_on_at(deadline) as waiting:
            await self._lock.acquire()
        if waiting.cancelled_caught:
            return f"The remote gave no answer in {timeout:g} s."
        try:
            if self._last[0] <= asked:
                self._begun = number = self._begun + 1
                self._last = (number, await self._within(deadline, timeout, self._fetch))
            return self._last[1]
        finally:
            self._lock.release()

    async def poll(self) -> bool:
        """List the remote's refs, and fetch if the tip has moved.

        Returns whether mail is parked there that was parked at the last look too.
        """
        abandoned = behind = False

        async def look(upstream: Upstream, patience: Patience) -> None:
            nonlocal abandoned, behind
            began = self._remote.now()
            seen = await self._remote.list_refs(upstream, patience)
            abandoned = self._remote.seen_twice(upstream, seen.parked)
            base = await self._worker.call(lambda: self._store.ref(refs.BASE))
            behind = seen.tip is None or seen.tip != base
            if not behind:
                self._store.touch("fetched")
                self._store.touch(CURRENT, began)

        timeout = self._policy.read_timeout
        await self._within(trio.current_time() + timeout, timeout, look)
        return not (behind and await self.fetch()) and abandoned

    async def deepen(self) -> str | None:
        """Fetch all history into a shallow clone. Returns why that failed, or None."""

        async def download(upstream: Upstream, patience: Patience) -> None:
            with fetches.namespace(self._store) as namespace:
                await self._remote.download(
                    upstream, patience.begin(), namespace, depth=_ALL_HISTORY
                )
            await self._worker.call(self._store.reopen)

        if not await self._worker.call(self._store.is_shallow):
            return None
        return await self._within(math.inf, math.inf, download)

    async def _fetch(self, upstream: Upstream, patience: Patience) -> None:
        began = self._remote.now()
        try:
            await self._remote.fetch(upstream, patience)
        except DamagedError:
            await self._worker.repair()
            await self._remote.fetch(upstream, patience)
        self._store.touch(CURRENT, began)
        self._moved()

    async def _within(
        self, deadline: float, timeout: float, work: Callable[[Upstream, Patience], Awaitable[None]]
    ) -> str | None:
        try:
            upstream = await self._worker.call(self._store.upstream)
            if upstream is None:
                return None
            patience = self._remote.patience(upstream, math.inf, hasty=False)
            with trio.move_on_at(deadline):
                await work(upstream, patience)
                return None
            going_on = await self._remote.out_of_time(upstream, patience, reading=True)
            failure = going_on or f"The remote gave no answer in {timeout:g} s."
            self._remote.contact(upstream).update(read_failure=failure)
            return failure
        except RelayError as error:
            return error.message
        except OSError as error:
            return disk_error(self._store.path, error).message
