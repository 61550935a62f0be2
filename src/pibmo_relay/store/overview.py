"""What the briefing page asks of the index: questions about the whole team, not one member."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from pibmo_relay.model.layout import parse_date
from pibmo_relay.model.message import Header, decode_header, format_date
from pibmo_relay.store.queries import Queries


class Debt(NamedTuple):
    """The requests from `asker` that `asked` has not answered."""

    asked: str
    asker: str
    requests: int
    oldest: datetime


def debts(q: Queries, holders: Mapping[str, str]) -> list[Debt]:
    """Who is waiting on whom, longest first. A task is owed by its entry in `holders`, if any."""
    rows = q.db.execute(
        """SELECT asked, asker, count(*), min(date) FROM owed
        WHERE NOT task OR (id, asked) IN (SELECT key, value FROM json_each(?))
        GROUP BY 1, 2 ORDER BY 4, 1, 2""",
        [json.dumps(holders)],
    )
    return [Debt(asked, asker, total, parse_date(date)) for asked, asker, total, date in rows]


def oldest_requests(q: Queries, since: datetime | None, limit: int) -> tuple[list[Header], int]:
    """Everyone's oldest open requests from `since` on, without the tasks, and their number."""
    found = "SELECT DISTINCT date, id FROM owed WHERE NOT task AND date >= :since"
    values = {"since": _bound(since, ""), "limit": limit}
    (total,) = q.db.execute(f"SELECT count(*) FROM ({found})", values).fetchone()
    rows = q.db.execute(
        f"""SELECT head FROM ({found} ORDER BY 1, 2 LIMIT :limit) o
        CROSS JOIN messages USING (id) ORDER BY o.date, id""",
        values,
    )
    return [decode_header(head) for (head,) in rows], total


def awaited(q: Queries) -> Counter[str]:
    """How many open requests and tasks each sender has."""
    return Counter(dict(q.db.execute("SELECT asker, count(DISTINCT id) FROM owed GROUP BY 1")))


def first_date(q: Queries) -> datetime | None:
    (date,) = q.db.execute("SELECT min(date) FROM messages").fetchone()
    return parse_date(date) if date else None


def count_between(q: Queries, start: datetime | None, end: datetime | None = None) -> int:
    """How many messages are dated from `start` up to, but not at, `end`. None is no bound."""
    query = "SELECT count(*) FROM messages WHERE date >= ? AND date < ?"
    return int(q.db.execute(query, [_bound(start, ""), _bound(end, "~")]).fetchone()[0])


def recent_threads(q: Queries, since: datetime | None, messages: int) -> list[str]:
    """The threads of the newest `messages` messages, the last to be active first."""
    query = "SELECT thread FROM messages WHERE date >= ? ORDER BY date DESC LIMIT ?"
    return list(dict.fromkeys(t for (t,) in q.db.execute(query, [_bound(since, ""), messages])))


def _bound(date: datetime | None, otherwise: str) -> str:
    return format_date(date) if date else otherwise
