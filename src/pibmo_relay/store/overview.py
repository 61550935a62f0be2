"""What the briefing page asks of the index: questions about the whole team, not one member."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from pibmo_relay.model.layout import parse_date, parse_stamp
from pibmo_relay.model.message import Header, decode_header, format_date
from pibmo_relay.store.queries import Queries

_OPEN = "boxes b CROSS JOIN messages m ON m.n = b.n AND b.folder = 'waiting' AND b.date >= ?"


class Debt(NamedTuple):
    """The requests from `asker` that `asked` has not answered."""

    asked: str
    asker: str
    requests: int
    oldest: datetime


def debts(q: Queries) -> list[Debt]:
    """Who is waiting on whom, longest first."""
    rows = q.db.execute(
        f"""SELECT asked.value, m.sender, count(*), min(m.date)
        FROM {_OPEN} CROSS JOIN json_each(m."to") asked
        WHERE asked.value != m.sender AND NOT EXISTS (
            SELECT 1 FROM messages r WHERE r.parent = m.id AND r.sender = asked.value)
        GROUP BY 1, 2 ORDER BY 4, 1, 2""",
        [""],
    )
    return [Debt(asked, asker, total, parse_date(date)) for asked, asker, total, date in rows]


def open_requests(q: Queries, since: datetime | None, limit: int) -> list[Header]:
    """Everyone's oldest unanswered requests."""
    query = f"SELECT head FROM {_OPEN} ORDER BY b.date LIMIT ?"
    return [decode_header(head) for (head,) in q.db.execute(query, [_bound(since, ""), limit])]


def awaited(q: Queries, since: datetime | None) -> Counter[str]:
    """How many open requests each sender has."""
    query = "SELECT owner, count(*) FROM boxes WHERE folder = 'waiting' AND date >= ? GROUP BY 1"
    return Counter(dict(q.db.execute(query, [_bound(since, "")]).fetchall()))


def last_sent(q: Queries) -> dict[str, datetime]:
    rows = q.db.execute("SELECT sender, max(date) FROM messages GROUP BY sender")
    return {sender: parse_date(date) for sender, date in rows}


def last_read(q: Queries) -> dict[str, datetime]:
    """When each role last read something. The time of an archiving would give it away."""
    rows = q.db.execute("SELECT owner, max(stamp) FROM facts WHERE name = 'read' GROUP BY owner")
    return {owner: date for owner, stamp in rows if (date := parse_stamp(stamp))}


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
