"""A clone as a replica of the branch: every write is committed here, and carried from here."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.leases import Claim, Verdict
from pibmo_relay.store import leases, refs
from pibmo_relay.store.bundles import keys_of
from pibmo_relay.store.changes import Change
from pibmo_relay.store.clone import LOCK_PATIENCE, Notify
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.failures import disk_error
from pibmo_relay.store.held_back import held_back
from pibmo_relay.store.index import Index, Progress, no_progress
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.outcomes import is_on_branch
from pibmo_relay.store.parked import purged_while_parked
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.committer import Committed, Committer, Plan
from pibmo_relay.sync.delivery import Rounds
from pibmo_relay.sync.failures import SyncError
from pibmo_relay.sync.fetching import Fetcher
from pibmo_relay.sync.maintenance import Maintenance
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.outbox import Goal
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.push_lock import PushLock, PushLocks
from pibmo_relay.sync.remote import Remote, Stats
from pibmo_relay.sync.runtime import Runtime
from pibmo_relay.sync.steps import Steps
from pibmo_relay.sync.sweeping import STILL_PARKED
from pibmo_relay.sync.worker import Worker, open_worker
lazy from pibmo_relay.sync.watcher import watch

_LOCAL_POLL = 0.04


class Delivery(NamedTuple):
    """How far a write got. `reason` says why it is only queued, or was refused."""

    state: Literal["pushed", "queued", "local", "refused"]
    reason: str | None = None
    rounds: int = 0


class _Ending(NamedTuple):
    """Why the rounds did not finish, if they did not, and whether the background goes on."""

    failure: str | None = None
    handed_over: bool = False


class Replica:
    """Its queue is what the local ref holds and the branch lacks. There is no second record.

    Every method is safe to call from many tasks. Get one from `open_replica`.
    """

    def __init__(
        self,
        worker: Worker,
        index: Index,
        policy: Policy,
        nursery: trio.Nursery,
        maintenance: Maintenance,
    ) -> None:
        self.store = worker.store
        self.runtime = worker.runtime
        self.index = index
        self.policy = policy
        self.stats = Stats()
        self.call = worker.call
        self.repair = worker.repair
        self.has_remote = worker.store.has_remote
        self._worker = worker
        self._nursery = nursery
        self._maintenance = maintenance
        self._committer = Committer(worker, nursery)
        self._remote = Remote(worker, self.stats, maintenance.before_push)
        self._locks = PushLocks(worker.store)
        fetcher = Fetcher(worker, self._remote, policy, maintenance.soon)
        self.fetch, self.poll, self.deepen = fetcher.fetch, fetcher.poll, fetcher.deepen

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` apart from any call. Closing waits for it, unless an error closes."""
        self._nursery.start_soon(work)

    async def query[T](self, ask: Callable[[Queries], T]) -> T:
        """Ask the index about the current commit."""
        return await self.call(lambda: self.index.query(ask))

    async def commit[T](self, plan: Plan[T]) -> Committed[T]:
        """Commit what `plan` adds, fsynced, together with any other writes that are waiting."""
        committed = await self._committer.commit(plan)
        self._maintenance.soon()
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
                if await self.call(lambda: self._is_delivered(owed)):
                    return Delivery("pushed")
            return Delivery("queued", "No push was asked for.")
        everything = Goal(queued=True, parked=True, held=True, upkeep=True)
        return (await self._reach(everything if owed is None else Goal(owed), timeout))[0]

    async def push_backlog(
        self, timeout: float | None = None, *, parked: bool = False
    ) -> Delivery | None:
        """Push what is queued and not held back, and keep our leases up. None if nothing is due.

        With `parked`, land other members' parked mail too.
        """
        upkeep, backlog = await self.call(
            lambda: (leases.upkeep_is_due(self.store), self.has_remote() and self._has_backlog())
        )
        if not self.has_remote():
            if upkeep:
                await self.commit(lambda _: None)
            return None
        if not (upkeep or parked or backlog):
            return None
        return (await self._reach(Goal(queued=True, parked=parked, upkeep=upkeep), timeout))[0]

    async def push_binding(self, timeout: float | None = None) -> Delivery:
        """Push the queue, and bind all that is due, in as many pushes as that takes."""
        goal = Goal(queued=True, parked=True, binding=True)
        return (await self._reach(goal, timeout))[0]

    async def decide(self, claim: Claim, timeout: float | None = None) -> Verdict | None:
        """Have the branch, or with no remote the local ref, judge `claim`. None is no verdict.

        A notice then says why, and the claim may still be granted until its deadline.
        """
        if not self.has_remote():
            return (await self.commit(partial(self._judge_here, claim))).value
        delivery, verdict = await self._reach(Goal(claim=claim), timeout)
        if verdict is None and delivery.reason:
            self.store.notify(delivery.reason)
        return verdict

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """While this is open, the clone's one watcher keeps it current and pushes its queue."""
        async with plain_nursery() as nursery:
            with suppress(OSError):
                self.store.touch("awaited")
            nursery.start_soon(watch, self)
            yield
            nursery.cancel_scope.cancel()

    async def changed(self, commit: Oid | None) -> Oid | None:
        """The local commit, once it is not `commit`."""
        while True:
            if (now := await self.call(lambda: self.store.ref(refs.LOCAL))) != commit:
                return now
            await trio.sleep(_LOCAL_POLL)

    def failure(self) -> str | None:
        """Why the last fetch or poll on this clone failed, if it did."""
        return (self.has_remote() and Contact(self.store.path).read_failure) or None

    def _judge_here(self, claim: Claim, tx: Transaction) -> Verdict | None:
        now = self.store.clock()
        leases.upkeep(self.store, tx, now)
        return leases.judge(tx, [claim], now).get(claim.nonce)

    def _has_backlog(self) -> bool:
        held = {one.key for one in held_back(self.store)}
        return bool(keys_of(self.store.queued()) - held)

    def _is_delivered(self, owed: Sequence[Change] | None) -> bool:
        if purged_while_parked(self.store):
            self.store.notify(STILL_PARKED)
        return owed is not None and is_on_branch(self.store, owed)

    async def _reach(self, goal: Goal, timeout: float | None) -> tuple[Delivery, Verdict | None]:
        timeout = self.policy.timeout if timeout is None else timeout
        try:
            upstream = await self.call(self.store.upstream)
            if upstream is None:
                return Delivery("local"), None
            patience = self._remote.patience(upstream, timeout, hasty=not goal.held)
            steps = Steps(
                self._worker, self._remote, patience, goal, upstream, parking=self.policy.parking
            )
            lock = PushLock(self._locks, timeout)
            rounds = Rounds(steps, self.policy, lock)
            with self._maintenance.busy(), lock:
                ending = await self._try(steps, rounds, lock, timeout)
            return await self._report(steps, ending, rounds.count), steps.outbox.verdict
        except (RelayError, OSError) as error:
            known = error if isinstance(error, RelayError) else disk_error(self.store.path, error)
            return Delivery("queued", known.message), None

    async def _try(self, steps: Steps, rounds: Rounds, lock: PushLock, timeout: float) -> _Ending:
        """Run the rounds until the deadline."""
        try:
            with trio.move_on_after(timeout):
                await rounds.run()
                return _Ending()
        except RelayError as error:
            emit("delivery.failed", cause=error.code, rounds=rounds.count)
            lock.share_failure(SyncError(error.code, error.message))
            return _Ending(error.message)
        emit("delivery.failed", cause="timeout", rounds=rounds.count)
        steps.pusher.halve(steps.upstream)
        going_on = await self._remote.out_of_time(steps.upstream, steps.patience)
        silent = f"The remote gave no answer in {timeout:g} s."
        last = steps.pusher.error.message if steps.pusher.error else silent
        return _Ending(going_on or last, handed_over=going_on is not None)

    async def _report(self, steps: Steps, ending: _Ending, rounds: int) -> Delivery:
        outbox, failure = steps.outbox, ending.failure
        (done, reason), sweeps = await self.call(lambda: (outbox.outcome(), steps.finish()))
        if sweeps:
            self._nursery.start_soon(self._sweep, steps, sweeps)
        if rounds:
            now = self._remote.now() if failure and not ending.handed_over else 0
            self._remote.contact(steps.upstream).update(
                push_failure="" if done else failure or "", push_failed_at=now
            )
        if failure and not (done and outbox.goal.changes and steps.has_seen_branch()):
            return Delivery("queued", failure, rounds)
        if not failure and outbox.left_behind and rounds:
            self.runtime.background(self.store.path)
        elif not failure and steps.saw_abandoned:
            self._nursery.start_soon(self._land_abandoned)
        if not done:
            return Delivery("queued", reason or "It is still queued.", rounds)
        emit("delivery.finished", rounds=rounds)
        return Delivery("refused" if reason else "pushed", reason, rounds)

    async def _sweep(self, steps: Steps, names: list[str]) -> None:
        with (
            trio.move_on_after(min(self.policy.read_timeout * 2, self._maintenance.time_left())),
            suppress(RelayError),
        ):
            await steps.sweeper.sweep(steps.upstream, names)

    async def _land_abandoned(self) -> None:
        with suppress(RelayError):
            timeout = min(self.policy.read_timeout, self._maintenance.time_left())
            await self.push_backlog(timeout, parked=True)


@asynccontextmanager
async def open_replica(
    path: Path,
    notify: Notify,
    policy: Policy,
    *,
    runtime: Runtime | None = None,
    progress: Progress = no_progress,
    one_shot: bool = False,
) -> AsyncIterator[Replica]:
    """The replica at `path`. On leaving, the checkout is brought up to date, time allowing.

    `one_shot` says that one command follows, so the checkout is best refreshed beside its push,
    and all upkeep ends by that command's deadline.
    """
    deadline = trio.current_time() + policy.timeout if one_shot else math.inf
    patience = min(LOCK_PATIENCE, policy.timeout)
    worker = await open_worker(path, notify, patience, runtime or Runtime())
    index, maintenance = Index(worker.store, progress), Maintenance(worker, deadline, one_shot)
    try:
        async with plain_nursery() as chores:
            async with plain_nursery() as work:
                chores.start_soon(maintenance.run)
                yield Replica(worker, index, policy, work, maintenance)
            chores.cancel_scope.cancel()
    except RelayError:
        await maintenance.tidy()
        raise
    else:
        await maintenance.tidy()
    finally:
        index.close()
