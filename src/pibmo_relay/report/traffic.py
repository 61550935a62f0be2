"""The figures for the page's chart."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from pibmo_relay.store import overview
from pibmo_relay.store.queries import Queries

_SPAN = timedelta(days=14)
_MAX_BARS = 48
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


@dataclass(frozen=True)
class Traffic:
    """How many messages were sent in each `step` from `start`."""

    start: datetime
    step: timedelta
    counts: list[int]


def traffic(q: Queries, since: datetime | None, now: datetime) -> Traffic:
    """By the hour, or by whole days in the zone of `now`."""
    start = max(since or now - _SPAN, overview.first_date(q) or now)
    start = min(start, now - 12 * _HOUR).astimezone(now.tzinfo)
    start, step = start.replace(minute=0, second=0, microsecond=0), _HOUR
    if now - start >= _MAX_BARS * _HOUR:
        start = start.replace(hour=0)
        step = _DAY * ceil((now - start) / _DAY / _MAX_BARS)
    edges = [start + n * step for n in range((now - start) // step + 1)]
    counts = [overview.count_between(q, max(at, since or at), at + step) for at in edges]
    return Traffic(start, step, counts)
