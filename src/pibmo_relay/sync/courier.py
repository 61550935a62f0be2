"""Rounds of fetch, rebase and push, retried until what a writer owes is on the branch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tenacity
import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError
from pibmo_relay.store.changes import Add, Change
from pibmo_relay.store.fetches import TURN
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync import replay
from pibmo_relay.sync.failures import DeclinedError, RaceError, TransientError
from pibmo_relay.sync.lookout import Lookout, Sighting, open_lookout
from pibmo_relay.sync.parking import Parking, Seat
from pibmo_relay.sync.policy import Policy, Setback, pause
from pibmo_relay.sync.riding import can_ride, ride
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
    seat: Seat | None = None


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
        self._unused: Sighting | None = None

    async def fetch(self, transport: Transport) -> None:
        """Fetch and rebase once, for a reader."""
        with open_lookout(self._worker, transport) as lookout:
            seen = await lookout.look()
            await self._rebase(transport, seen, None)
        self._unused = seen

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
        just_parked, trip.setback = trip.setback == "parked", "stalled"
        transport.stats.rounds += 1
        emit("round.started", round=trip.rounds)
        try:
            await self._round(transport.on(trip.branch), trip, just_parked)
        except TransientError as error:
            trip.last_error = error.message
            raise
        finally:
            trip.took = trio.current_time() - started

    async def _round(self, transport: Transport, trip: Trip, just_parked: bool) -> None:
        with open_lookout(self._worker, transport) as lookout:
            seen = await self._see_branch(lookout, trip, just_parked)
            rebased = await self._rebase(transport, seen, trip.owed)
        if rebased.branch != transport.upstream.branch:
            trip.branch = rebased.branch
            raise TransientError("branch_moved", f"The store has moved to {trip.branch!r}.")
        if rebased.landed or rebased.head == rebased.tip:
            if trip.seat and not trip.seat.has_turn:
                self._store.touch("crowded")
            self._sweep_later(transport, trip, rebased.spent if trip.owed is None else [])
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
            self._sweep_later(transport, trip, [])
            if part and trip.is_write:
                return
            raise
        carried = len(rebased.waiting.keys() - {TURN})
        emit("round.won", carried=carried)
        if carried > 1:
            self._store.touch("crowded")
        self._sweep_later(transport, trip, [*rebased.spent, *rebased.waiting])

    async def _see_branch(self, lookout: Lookout, trip: Trip, just_parked: bool) -> Sighting:
        """The sighting that a round starts from, got with as little work as will do."""
        unused, self._unused = self._unused, None
        if trip.is_write and trip.rounds == 1:
            if self._is_crowded():
                # Racing a crowd costs a fetch and a push that will most likely be wasted.
                just_parked = await self._park(lookout.transport, trip)
            elif unused and trio.current_time() - unused.when < _FETCH_IS_FRESH_FOR:
                return unused
        seat, owed = trip.seat, trip.owed if trip.is_write else None
        if just_parked and seat and not seat.has_turn and owed and can_ride(owed):
            return await ride(lookout, self._parking, seat, owed) or await lookout.look()
        return await lookout.look()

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
        parked = await self._park(transport, trip)
        if stalled:
            error.message += (
                f" The branch has not moved, so refs/heads/{transport.upstream.branch}.lock may "
                "be left over on the remote. Its owner can remove it if no push is running."
            )
        else:
            trip.setback = "parked" if parked else "outrun" if trip.seat else "race"

    async def _park(self, transport: Transport, trip: Trip) -> bool:
        seat = await self._parking.park(transport)
        if seat and trip.seat:
            seat.has_turn |= trip.seat.has_turn
        trip.seat = seat or trip.seat
        return seat is not None

    async def _rebase(
        self, transport: Transport, seen: Sighting, owed: Sequence[Change] | None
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

    def _sweep_later(self, transport: Transport, trip: Trip, names: list[str]) -> None:
        """Delete these parked refs, and give up the turn."""
        if trip.seat and trip.seat.has_turn and TURN not in names:
            names = [*names, TURN]
        # In a push of its own, since a hook that refuses one ref refuses all that came with it.
        if names:
            self._nursery.start_soon(self._sweep, transport, names)

    async def _sweep(self, transport: Transport, names: list[str]) -> None:
        with trio.move_on_after(self._policy.read_timeout * 2):
            await self._parking.sweep(transport, names)
