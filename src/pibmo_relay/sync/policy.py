"""How long and how often a sync is tried."""

import random
from dataclasses import dataclass
from typing import Literal

# Why a round ended without delivering. It lost a race, and has just "parked", or was "outrun" with
# its mail parked already, or cannot park and must "race" again. Or the remote is "stalled".
Setback = Literal["parked", "outrun", "race", "stalled"]


@dataclass(frozen=True)
class Policy:
    """Limits on syncing. Past them a write stays queued, and a read uses the local copy.

    `rounds` (None for no limit) and `timeout` (seconds) bound one delivery. `read_timeout`
    bounds the fetch before a read. `parking` lets the winner of a race carry the losers' mail.
    """

    rounds: int | None = 8
    timeout: float = 39.0
    read_timeout: float = 5.0
    parking: bool = True


def pause(setback: Setback, rounds: int, took: float) -> float:
    """Seconds to wait after the `rounds`-th round, which ended in `setback` after `took` seconds.

    Parked mail needs no luck, only someone's next win, which is about one round away. Anything
    else backs off by doubling: seven such waits come to about 32 s.
    """
    if setback == "parked":
        return 0.0  # The next round has the turn, or waits for the member who does.
    if setback == "outrun":
        scale = took * 1.5 ** min(rounds - 3, 6)
    else:
        scale = max(0.25, took if setback == "race" else 0) * 2 ** min(rounds - 1, 6)
    return random.uniform(0.5, 1.5) * min(scale, 16.0)
