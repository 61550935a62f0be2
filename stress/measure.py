"""Figures from a history."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from stress.history import SENDS, Entry


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so always a value that occurred. Zero if there are none."""
    ordered = sorted(values)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)] if ordered else 0


def spread(values: Sequence[float]) -> dict[str, float]:
    marks = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
    return {name: round(percentile(values, percent), 4) for name, percent in marks.items()}


def latencies(entries: Iterable[Entry]) -> list[float]:
    return [entry.end - entry.start for entry in entries]


def online_sends(entries: Iterable[Entry]) -> list[Entry]:
    """The sends that tried to reach the branch."""
    return [
        entry
        for entry in entries
        if entry.request.kind in SENDS and not entry.request.offline and entry.outcome.delivery
    ]


def tally(values: Iterable[object]) -> dict[str, int]:
    return dict(Counter(map(str, values)).most_common())
