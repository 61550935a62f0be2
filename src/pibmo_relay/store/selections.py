"""Parts of a member's folders, chosen by what the messages are and whether they are open."""

from typing import NamedTuple

from pibmo_relay.model.message import Header, decode_header
from pibmo_relay.store.queries import Listed, Queries, listed

_OWN = "boxes b CROSS JOIN messages m ON m.n = b.n WHERE b.owner = :owner AND b.folder = :folder"
_OWED = "EXISTS (SELECT 1 FROM owed o WHERE o.id = m.id AND :owner IN (o.asked, o.asker))"
_LINE = """WITH RECURSIVE line (id) AS (
    SELECT ? UNION SELECT m.parent FROM line CROSS JOIN messages m USING (id))"""
_CONDITIONS = {
    "unread": "NOT b.read",
    "sender": "m.sender = :sender",
    "type": "m.type = :type",
    "open": _OWED,
}


class Selection(NamedTuple):
    """`open` keeps the requests that the folder's owner has yet to answer, or still awaits."""

    unread: bool = False
    sender: str | None = None
    type: str | None = None
    open: bool = False


def select(
    q: Queries, owner: str, folder: str, selection: Selection, limit: int
) -> tuple[list[Listed], int]:
    """The newest such messages in a folder, and their number. A `limit` of 0 means all."""
    values = {**selection._asdict(), "owner": owner, "folder": folder, "limit": limit or -1}
    chosen = " AND ".join([_OWN, *(sql for name, sql in _CONDITIONS.items() if values[name])])
    (total,) = q.db.execute(f"SELECT count(*) FROM {chosen}", values).fetchone()
    rows = q.db.execute(
        f"SELECT head, b.read, size FROM {chosen} ORDER BY b.date DESC, b.n DESC LIMIT :limit",
        values,
    )
    return [listed(row) for row in rows], total


def finished(q: Queries, owner: str) -> list[str]:
    """The ids in an inbox that are read and that their owner does not owe an answer to."""
    query = f"SELECT m.id FROM {_OWN} AND b.read AND NOT {_OWED} ORDER BY b.date"
    return [one for (one,) in q.db.execute(query, {"owner": owner, "folder": "inbox"})]


def unread_after(q: Queries, owner: str, message: Header) -> list[Header]:
    """The owner's unread mail in a message's thread that is newer than it, oldest first."""
    rows = q.db.execute(
        """SELECT head FROM messages m CROSS JOIN boxes b ON b.n = m.n
        WHERE m.thread = ? AND m.thread != m.id AND b.owner = ? AND NOT b.read""",
        [message.thread, owner],
    )
    newer = (other for (head,) in rows if (other := decode_header(head)).date > message.date)
    return sorted(newer, key=lambda other: other.date)


def requests_from(q: Queries, role: str, askers: tuple[str, ...]) -> list[Header]:
    """The open requests that any of `askers` has put to `role`, most urgent first."""
    rows = q.db.execute(
        f"""SELECT head FROM owed o CROSS JOIN messages m USING (id)
        WHERE o.asked = ? AND o.asker IN ({", ".join("?" * len(askers))})
        ORDER BY o.urgency, o.date""",
        [role, *askers],
    )
    return [decode_header(head) for (head,) in rows]


def line_to(q: Queries, message: Header) -> list[Header]:
    """A message and all that are above it."""
    rows = q.db.execute(f"{_LINE} SELECT head FROM line JOIN messages USING (id)", [message.id])
    return [decode_header(head) for (head,) in rows]


def is_under_open_task(q: Queries, message: Header) -> bool:
    """Whether a message, or any that is above it, is an open task."""
    query = f"{_LINE} SELECT 1 FROM line CROSS JOIN owed USING (id) WHERE task LIMIT 1"
    return q.db.execute(query, [message.id]).fetchone() is not None
