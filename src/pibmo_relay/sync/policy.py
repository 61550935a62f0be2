"""How long and how often a sync is tried."""

from dataclasses import dataclass
from random import Random
from typing import Literal

# Why a round ended without delivering. The clone was "behind"; or it lost a race and has just
# "parked", was "outrun" with its mail parked already, or cannot park and must "race" again; or
# the remote is "stalled".
type Setback = Literal["behind", "parked", "outrun", "race", "stalled"]

_LONGEST_SILENCE = 20.0
_READS_A_SECOND = 3.5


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


def silence_limit(timeout: float) -> float:
    """Half of the time at most, so that a connection that hangs is tried again."""
    return min(timeout / 2, _LONGEST_SILENCE)


def pause(setback: Setback, rounds: int, took: float, random: Random) -> float:
    """Seconds to wait after the `rounds`-th round, which ended in `setback` after `took` seconds.

    Parked mail needs no luck, only someone's next win, which is about one round away. Anything
    else backs off by doubling: seven such waits come to about 32 s.
    """
    if setback in ("behind", "parked") or (setback == "outrun" and rounds <= 2):
        return 0.0
    if setback == "outrun":
        scale = took * 1.5 ** min(rounds - 5, 6)
    else:
        scale = max(0.25, took if setback == "race" else 0) * 2 ** min(rounds - 1, 6)
    return random.uniform(0.5, 1.5) * min(scale, 16.0)


def hook_interval(members: int) -> float:
    """Seconds between the polls of a busy agent's hooks."""
    return max(9.0, members / _READS_A_SECOND)


def poll_interval(waited: float, members: int) -> float:
    """Seconds between polls, `waited` seconds after the last wait on this clone began.

    If every member waits on a clone of its own, the team stays under 5 reads a second.
    """
    eager = min(0.5 + waited / 4, 3.0) if waited < 600 else 15.0
    return max(eager, members / _READS_A_SECOND)
