"""Riding: waiting, with one's mail parked, for the member who has the turn to land it.

One push lands all parked mail, so in a crowd every other push is wasted, and so is the fetch of
the parked refs and the rebase before it. The turn is only advice. A rider who tires of waiting
races like anyone else, so a member who dies with the turn costs time and nothing more.
"""

import random
from collections.abc import Sequence
from functools import partial

import trio

from pibmo_relay.events import emit
from pibmo_relay.store.changes import PLAIN, Add, Change
from pibmo_relay.store.fetches import TURN
from pibmo_relay.sync.lookout import Lookout, Sighting
from pibmo_relay.sync.parking import Parking, Seat
from pibmo_relay.sync.replay import holds

# Parked mail lands in this turn or the next, and a turn lasts about two looks and their pauses.
_LOOKS = 6
_LEAST_PAUSE = 0.1
_EASING = 1.3


def can_ride(owed: Sequence[Change]) -> bool:
    """Whether a parked commit can carry all of `owed`."""
    return all(isinstance(change, Add) and change.entry.kind in PLAIN for change in owed)


async def ride(
    lookout: Lookout, parking: Parking, seat: Seat, owed: Sequence[Change]
) -> Sighting | None:
    """Watch the branch until it has `owed`. None means that we must push it ourselves."""
    worker, pace = lookout.worker, max(seat.took, _LEAST_PAUSE)

    def has_landed(seen: Sighting) -> bool:
        return holds(worker.store.at(seen.fetched.tip), owed)

    # Half of the time that is left is kept for that push.
    with trio.move_on_after((trio.current_effective_deadline() - trio.current_time()) / 2):
        for _ in range(_LOOKS):
            await trio.sleep(random.uniform(0.5, 1.5) * pace)
            started = trio.current_time()
            seen = await lookout.look(TURN)
            # A slow look means a busy remote, and riders must not add to that.
            pace = max(pace * _EASING, seen.when - started)
            if await worker.call(partial(has_landed, seen)):
                return seen
            if TURN not in seen.fetched.parked and await parking.take_turn(lookout.transport, seat):
                return None
    emit("ride.abandoned")
    return None
