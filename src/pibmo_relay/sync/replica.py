"""The flush queue: every write is committed here, and carried to the remote from here."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.changes import Change
from pibmo_relay.store.clone import LOCK_PATIENCE, Notify, Store
from pibmo_relay.store.failures import disk_error
from pibmo_relay.store.index import Index, Progress, no_progress
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.queries import Queries
from pibmo_relay.sync.committer import Committed, Committer, Plan
from pibmo_relay.sync.courier import Courier, Trip
from pibmo_relay.sync.housekeeper import Housekeeper
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replay import is_carried
from pibmo_relay.sync.transport import Stats, Transport, find_upstream
from pibmo_relay.sync.worker import Worker, repair_objects

T = TypeVar("T")

# The sync lock only saves work, so a holder that seems stuck is left behind after this long.
_SYNC_PATIENCE = 5.0


class Delivery(NamedTuple):
    """How far a write got. `reason` says why it is only queued."""

    state: Literal["pushed", "queued", "local"]
    reason: str | None = None
    rounds: int = 0


class Replica:
    """What the local ref holds and the remote branch lacks. There is no second record of it.

    Every method is safe to call from many tasks. Get one from `open_replica`.
    """

    def __init__(
        self, worker: Worker, index: Index, policy: Policy, nursery: trio.Nursery, one_shot: bool
    ) -> None:
        self.store = worker.store
        self.index = index
        self.policy = policy
        self.stats = Stats()
        self.call = worker.call
        self.repair = worker.repair
        self.housekeeper = Housekeeper(worker)
        self._one_shot = one_shot
        self._committer = Committer(worker, nursery)
        self._courier = Courier(worker, policy, nursery, self._before_push)
        self._delivering = trio.Lock()
        self._fetching = trio.Lock()
        self._failed: tuple[float, Delivery] | None = None
        self._remotes: tuple[tuple[int, int], bool] | None = None
        self._fetched: tuple[float, str | None] | None = None

    async def query(self, ask: Callable[[Queries], T]) -> T:
        """Ask the index about the current commit."""
        return await self.call(lambda: self.index.query(ask))

    async def commit(self, plan: Plan[T]) -> Committed[T]:
        """Commit what `plan` adds, fsynced, together with any other writes that are waiting."""
        committed = await self._committer.commit(plan)
        self.housekeeper.soon()
        return committed

    async def deliver(
        self, owed: Sequence[Change] | None, timeout: float | None = None, *, offline: bool = False
    ) -> Delivery:
        """Get `owed` onto the branch; None means everything, others' parked mail included.

        Whatever goes wrong, this returns by `timeout` and reports it: the commit is safe.
        With `offline`, it only reports.
        """
        if not self.has_remote():
            return Delivery("local")
        if offline:
            with suppress(RelayError):  # The write is committed, so nothing may fail it now.
                if owed is not None and await self.call(lambda: is_carried(self.store, owed)):
                    return Delivery("pushed")
            return Delivery("queued", "No push was asked for.")
        timeout = self.policy.timeout if timeout is None else timeout
        asked, trip = trio.current_time(), Trip(owed, is_write=owed is not None)
        with trio.move_on_after(timeout):
            # One task at a time carries everyone's work, and the rest find theirs done.
            async with self._delivering:
                with self.housekeeper.busy():
                    return await self._deliver(trip, asked, timeout)
        reason = trip.last_error or f"The remote gave no answer in {timeout:g} s."
        return Delivery("queued", reason, trip.rounds)

    async def fetch(self, timeout: float | None = None) -> str | None:
        """Bring in the remote's mail, trying once. Returns why that failed, or None."""
        timeout = self.policy.read_timeout if timeout is None else timeout
        asked = trio.current_time()
        with trio.move_on_after(timeout):
            async with self._fetching:
                if self._fetched is None or self._fetched[0] <= asked:
                    self._fetched = (trio.current_time(), await self._fetch(timeout))
                return self._fetched[1]
        return f"The remote gave no answer in {timeout:g} s."

    async def _fetch(self, timeout: float) -> str | None:
        try:
            if transport := await self._transport(timeout):
                try:
                    await self._courier.fetch(transport)
                except DamagedError:
                    await self.repair()
                    await self._courier.fetch(transport)
                self.housekeeper.soon()
        except RelayError as error:
            return error.message
        return None

    async def _deliver(self, trip: Trip, asked: float, timeout: float) -> Delivery:
        started = trio.current_time()
        lock = FileLock(self.store.state_dir / "sync.lock")
        try:
            # Half the time for one call, so that a connection that hangs is tried again.
            transport = await self._transport(timeout / 2)
            if transport is None:
                return Delivery("local")
            if await self._carried(trip, asked):
                return Delivery("pushed")
            if trip.is_write and self._failed and self._failed[0] > asked:
                return self._failed[1]  # That attempt began after our commit, so it was ours too.
            if not await self._wait_for_turn(lock, trip, asked, min(_SYNC_PATIENCE, timeout / 4)):
                await self._courier.deliver(transport, trip)
        except (RelayError, OSError) as error:
            known = error if isinstance(error, RelayError) else disk_error(self.store.path, error)
            self._failed = (started, Delivery("queued", known.message, trip.rounds))
            emit("delivery.failed", cause=known.code, rounds=trip.rounds)
            return self._failed[1]
        finally:
            lock.release()
        emit("delivery.finished", rounds=trip.rounds)
        return Delivery("pushed", None, trip.rounds)

    async def _wait_for_turn(
        self, lock: FileLock, trip: Trip, asked: float, patience: float
    ) -> bool:
        """Wait for the sync lock. Returns True if its holder carried our mail meanwhile."""
        if lock.try_acquire():
            return False
        with trio.move_on_after(patience):
            while True:
                await trio.sleep(0.01)
                acquired = lock.try_acquire()
                if await self._carried(trip, asked):
                    return True
                if acquired:
                    break
        return False

    async def _carried(self, trip: Trip, asked: float) -> bool:
        """Whether the branch has been seen since `asked`, with what the trip owes on it."""
        owed, age = trip.owed, self.store.age("fetched")
        if owed is None or age is None or age > trio.current_time() - asked:
            return False
        return await self.call(lambda: is_carried(self.store, owed))

    async def _transport(self, timeout: float) -> Transport | None:
        upstream = await self.call(lambda: find_upstream(self.store))
        return Transport(self.store.path, upstream, timeout, self.stats) if upstream else None

    def has_remote(self) -> bool:
        """Remembered for as long as the clone's config file stands, since every write asks."""
        config = (self.store.git_dir / "config").stat()
        stamp = (config.st_ino, config.st_mtime_ns)
        if self._remotes is None or self._remotes[0] != stamp:
            self._remotes = (stamp, bool(Store(self.store.path, self.store.notify).remotes()))
        return self._remotes[1]

    def _before_push(self) -> None:
        if self._one_shot:
            self._one_shot = False
            self.housekeeper.soon(0)


@asynccontextmanager
async def open_replica(
    path: Path,
    notify: Notify,
    policy: Policy,
    *,
    progress: Progress = no_progress,
    one_shot: bool = False,
) -> AsyncIterator[Replica]:
    """The queue of the store at `path`. On leaving, the checkout is up to date.

    `one_shot` says that one command follows, so the checkout is best refreshed beside its push.
    """
    patience = min(LOCK_PATIENCE, policy.timeout)
    try:
        store = await trio.to_thread.run_sync(open_store, path, notify, patience)
    except DamagedError:
        await repair_objects(path, notify, policy.timeout)
        store = await trio.to_thread.run_sync(open_store, path, notify, patience)
    index = Index(store, progress)
    try:
        async with plain_nursery() as chores:
            async with plain_nursery() as work:
                replica = Replica(Worker(store, policy.timeout), index, policy, work, one_shot)
                chores.start_soon(replica.housekeeper.run)
                yield replica
            chores.cancel_scope.cancel()
    except RelayError:
        with suppress(RelayError):
            await replica.housekeeper.tidy()
        raise
    else:
        await replica.housekeeper.tidy()
    finally:
        index.close()
