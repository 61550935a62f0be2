"""Rounds of fetch, rebase and push, retried until what a writer owes is on the branch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tenacity
import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError
from pibmo_relay.store import fetches, refs
from pibmo_relay.store.changes import Add, Change
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync import replay
from pibmo_relay.sync.failures import DeclinedError, RaceError, TransientError
from pibmo_relay.sync.parking import Parking
from pibmo_relay.sync.policy import Policy, Setback, pause
from pibmo_relay.sync.transport import Transport
from pibmo_relay.sync.worker import Worker

# After a lost race, the next writes on this clone expect company for this many seconds.
_CROWDED_FOR = 2.0
# A read that goes on to write its marker need not fetch twice.
_FETCH_IS_FRESH_FOR = 0.5


@dataclass
class Trip:
    """One delivery's progress. `owed` is None for a flush, which owes whatever it finds."""

    owed: Sequence[Change] | None
    is_write: bool
    branch: str | None = None
    rounds: int = 0
    last_error: str | None = None
    setback: Setback = "stalled"
    took: float = 0.0
    lost_on: Oid | None = None


class _Sighting(NamedTuple):
    when: float
    fetched: fetches.Fetched
    base_before: Oid | None


class Courier:
    """Does a relay's fetching and pushing. `before_push` is called ahead of each push."""

    def __init__(
        self, worker: Worker, policy: Policy, nursery: trio.Nursery, before_push: Callable[[], None]
    ) -> None:
        self._worker = worker
        self._store = worker.store
        self._policy = policy
        self._nursery = nursery
        self._before_push = before_push
        self._parking = Parking(worker, policy.parking)
        self._unused: _Sighting | None = None

    async def fetch(self, transport: Transport) -> None:
        """Fetch and rebase once, for a reader."""
        self._unused, _ = await self._fetch_and_rebase(transport, None)

    async def deliver(self, transport: Transport, trip: Trip) -> None:
        """Go round until `trip.owed` is on the branch. Raises RelayError when it gives up."""

        def wait(_: tenacity.RetryCallState) -> float:
            # Never sleep through the deadline: leave room for one more round.
            left = trio.current_effective_deadline() - trio.current_time()
            seconds = max(0.0, min(pause(trip.setback, trip.rounds, trip.took), left / 2))
            emit("round.waiting", setback=trip.setback, seconds=round(seconds, 3))
            return seconds

        rounds = self._policy.rounds
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(rounds) if rounds else tenacity.stop_never,
            wait=wait,
            sleep=trio.sleep,
            reraise=True,
        )
        try:
            await retrying(self._timed_round, transport, trip)
        except DamagedError:
            await self._worker.repair()
            await retrying(self._timed_round, transport, trip)

    async def _timed_round(self, transport: Transport, trip: Trip) -> None:
        started = trio.current_time()
        trip.rounds += 1
        trip.setback = "stalled"
        transport.stats.rounds += 1
        emit("round.started", round=trip.rounds)
        try:
            await self._round(transport, trip)
        except TransientError as error:
            trip.last_error = error.message
            raise
        finally:
            trip.took = trio.current_time() - started

    async def _round(self, transport: Transport, trip: Trip) -> None:
        transport = transport.on(trip.branch)
        writing = trip.rounds == 1 and trip.is_write
        if writing and self._is_crowded() and await self._parking.park(transport):
            # Racing a crowd costs a fetch and a push that will most likely be wasted.
            trip.setback = "parked"
            raise RaceError("race", f"{transport.upstream} is busy; the mail is parked there.")

        sighting, self._unused = self._unused, None
        if writing and sighting and trio.current_time() - sighting.when < _FETCH_IS_FRESH_FOR:
            rebased = await self._rebase(transport, sighting, trip.owed)
        else:
            _, rebased = await self._fetch_and_rebase(transport, trip.owed)
        if rebased.branch != transport.upstream.branch:
            trip.branch = rebased.branch
            raise TransientError("branch_moved", f"The store has moved to {trip.branch!r}.")
        if rebased.landed or rebased.head == rebased.tip:
            if trip.owed is None:
                self._sweep_later(transport, rebased.spent)
            elif trip.rounds > 1:
                self._store.touch("crowded")
            return
        if trip.owed is None and rebased.tip is not None:
            trip.owed = rebased.pending

        self._before_push()
        try:
            await self._push(transport, trip, rebased.tip, rebased.head)
        except DeclinedError:
            # One message that a hook refuses, perhaps another member's, must not hold up the rest.
            parked = set().union(*rebased.waiting.values())
            own = (
                trip.owed or ()
                if trip.is_write
                else [c for c in rebased.pending if not (isinstance(c, Add) and c.entry in parked)]
            )
            part = await self._worker.call(lambda: replay.commit_only(self._store, rebased, own))
            if part:
                await self._push(transport, trip, rebased.tip, part)
            if part and trip.is_write:
                return
            raise
        emit("round.won", carried=len(rebased.waiting))
        if len(rebased.waiting) > 1:
            self._store.touch("crowded")
        self._sweep_later(transport, [*rebased.spent, *rebased.waiting])

    async def _push(self, transport: Transport, trip: Trip, tip: Oid | None, head: Oid) -> None:
        try:
            await transport.push(head)
        except RaceError as error:
            await self._lose(transport, trip, tip, error)
            raise
        await self._worker.call(lambda: replay.confirm_push(self._store, tip, head))

    async def _lose(
        self, transport: Transport, trip: Trip, tip: Oid | None, error: RaceError
    ) -> None:
        # A lock on the remote reads like a lost race, but the tip stays where it was.
        stalled = tip is not None and tip == trip.lost_on
        trip.lost_on = tip
        emit("round.lost", stalled=stalled)
        parked = await self._parking.park(transport)
        if stalled:
            error.message += (
                f" The branch has not moved, so refs/heads/{transport.upstream.branch}.lock may "
                "be left over on the remote. Its owner can remove it if no push is running."
            )
        else:
            trip.setback = "parked" if parked else "race"

    async def _fetch_and_rebase(
        self, transport: Transport, owed: Sequence[Change] | None
    ) -> tuple[_Sighting, replay.Rebased]:
        store, namespace = self._store, fetches.new_namespace()
        base_before = await self._worker.call(lambda: store.ref(refs.BASE))
        try:
            await transport.fetch(namespace)
            fetched = await self._worker.call(lambda: fetches.read_fetched(store, namespace))
            sighting = _Sighting(trio.current_time(), fetched, base_before)
            return sighting, await self._rebase(transport, sighting, owed)
        except TransientError as error:
            fetches.forget_named(store, error.message)
            raise
        finally:
            fetches.forget(store, namespace)

    async def _rebase(
        self, transport: Transport, seen: _Sighting, owed: Sequence[Change] | None
    ) -> replay.Rebased:
        rebased = await self._worker.call(
            lambda: replay.rebase(
                self._store, transport.upstream, seen.fetched, seen.base_before, owed
            )
        )
        self._parking.observe(rebased)
        return rebased

    def _is_crowded(self) -> bool:
        age = self._store.age("crowded")
        return age is not None and age < _CROWDED_FOR

    def _sweep_later(self, transport: Transport, names: list[str]) -> None:
        # In a push of its own, since a hook that refuses one ref refuses all that came with it.
        if names:
            self._nursery.start_soon(self._sweep, transport, names)

    async def _sweep(self, transport: Transport, names: list[str]) -> None:
        with trio.move_on_after(self._policy.read_timeout * 2):
            await self._parking.sweep(transport, names)
