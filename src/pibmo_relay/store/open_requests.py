"""The index's tables of open requests and taken tasks, and the questions that they answer."""

import json
import sqlite3
from collections.abc import Collection, Iterable

from pibmo_relay.model.message import Header, decode_header, decode_headers, format_date, urgency_of
from pibmo_relay.model.requests import Standing, is_task, standings
lazy from pibmo_relay.model.leases import Candidate
lazy from pibmo_relay.store.queries import Queries

# `owed` has a row for each recipient that an open request still awaits. `taken` has one for each
# task that is news to nobody but its `holder`: the holder of its lease, or '' once it is answered.
SCHEMA = """
CREATE TABLE owed (
    id TEXT, asked TEXT, asker TEXT, task INTEGER, urgency INTEGER, date TEXT,
    PRIMARY KEY (id, asked)) WITHOUT ROWID;
CREATE INDEX owed_by_asked ON owed (asked, urgency, date, task);
CREATE INDEX owed_by_asker ON owed (asker, urgency, date, id);
CREATE TABLE taken (id TEXT, holder TEXT, PRIMARY KEY (id, holder)) WITHOUT ROWID;
CREATE TRIGGER request_removed AFTER DELETE ON messages WHEN old.type = 'request' BEGIN
    DELETE FROM owed WHERE id = old.id;
    DELETE FROM taken WHERE id = old.id AND holder = ''; END;
"""

# Mail from another site may name its parent without knowing the thread, so both links count.
_REQUESTS = """
WITH threads AS (
    SELECT DISTINCT m.thread FROM json_each(?) t CROSS JOIN messages m ON m.id = t.value
    WHERE m.type = 'request' OR m.parent IS NOT NULL OR EXISTS (
        SELECT 1 FROM messages WHERE parent = m.id))
SELECT m.id FROM threads t CROSS JOIN messages m ON m.id = t.thread WHERE m.type = 'request'
UNION SELECT m.id FROM threads t CROSS JOIN messages m ON m.thread = t.thread AND m.thread != m.id
WHERE m.type = 'request'"""
_BELOW = """
WITH RECURSIVE below (id) AS (
    SELECT value FROM json_each(?)
    UNION SELECT m.id FROM below CROSS JOIN messages m ON m.parent = below.id)
SELECT head FROM below CROSS JOIN messages USING (id)"""
_WITHOUT = "id NOT IN (SELECT value FROM json_each(?))"


def derive(db: sqlite3.Connection, changed: Iterable[str | None]) -> list[str]:
    """Judge again the requests near messages that came or went, given those and their parents.

    Returns the ids of the tasks among them, which may have become read or unread.
    """
    ids = [one for (one,) in db.execute(_REQUESTS, [json.dumps([*changed])])]
    found = _standings(db, ids).values()
    tasks = [standing for standing in found if is_task(standing.request)]
    db.executemany("DELETE FROM owed WHERE id = ?", [(s.request.id,) for s in found])
    db.executemany(
        "INSERT OR IGNORE INTO owed VALUES (?, ?, ?, ?, ?, ?)",
        [row for standing in found for row in _owed_rows(standing)],
    )
    db.executemany(
        "DELETE FROM taken WHERE id = ? AND holder = ''", [(s.request.id,) for s in tasks]
    )
    db.executemany(
        "INSERT INTO taken VALUES (?, '')", [(s.request.id,) for s in tasks if not s.awaited]
    )
    return [standing.request.id for standing in tasks]


def mirror_holders(db: sqlite3.Connection, holders: set[tuple[str, str]]) -> list[str]:
    """Record the (task, holder) of every lease. Returns the tasks that changed hands."""
    known = set(db.execute("SELECT id, holder FROM taken WHERE holder != ''"))
    db.executemany("DELETE FROM taken WHERE (id, holder) = (?, ?)", known - holders)
    db.executemany("INSERT OR IGNORE INTO taken VALUES (?, ?)", holders - known)
    return [task for task, _ in known ^ holders]


def standing(q: Queries, message: Header) -> Standing | None:
    """Where a message stands; None if it is not a request."""
    return _standings(q.db, [message.id]).get(message.id) if message.type == "request" else None


def owed_by(
    q: Queries, role: str, limit: int, *, without: Collection[str]
) -> tuple[list[Header], int]:
    """The open requests put to `role`, most urgent and then oldest first, and their number.

    `without` leaves out those ids. A `limit` of 0 means all.
    """
    return _listed(q, f"asked = ? AND {_WITHOUT}", [role, json.dumps([*without])], limit)


def tasks_for(
    q: Queries, role: str, limit: int = 0, *, without: Collection[str] = ()
) -> list[Candidate]:
    """The tasks among `owed_by`."""
    rows = q.db.execute(
        f"""SELECT id, volume, asker FROM owed o CROSS JOIN messages USING (id)
        WHERE asked = ? AND task AND {_WITHOUT} ORDER BY o.urgency, o.date, id LIMIT ?""",
        [role, json.dumps([*without]), limit or -1],
    )
    return [*map(Candidate._make, rows)]


def count_tasks_for(q: Queries, role: str, *, without: Collection[str]) -> int:
    query = f"SELECT count(*) FROM owed WHERE asked = ? AND task AND {_WITHOUT}"
    return int(q.db.execute(query, [role, json.dumps([*without])]).fetchone()[0])


def awaited_by(q: Queries, role: str, limit: int) -> tuple[list[Header], int]:
    """The open requests that `role` sent, in the same order, and their number."""
    return _listed(q, "asker = ?", [role], limit)


def open_tasks(
    q: Queries, limit: int, *, without: Collection[str] = ()
) -> tuple[list[Header], int]:
    """Everyone's open tasks, in the same order, and their number."""
    return _listed(q, f"task AND {_WITHOUT}", [json.dumps([*without])], limit)


def is_open(q: Queries, message_id: str) -> bool:
    return q.db.execute("SELECT 1 FROM owed WHERE id = ?", [message_id]).fetchone() is not None


def _owed_rows(found: Standing) -> list[tuple[object, ...]]:
    request = found.request
    order = (is_task(request), urgency_of(request.priority), format_date(request.date))
    return [(request.id, one, request.sender, *order) for one in found.awaited]


def _listed(q: Queries, where: str, values: list[object], limit: int) -> tuple[list[Header], int]:
    (total,) = q.db.execute(f"SELECT count(DISTINCT id) FROM owed WHERE {where}", values).fetchone()
    rows = q.db.execute(
        f"""SELECT head FROM (
            SELECT DISTINCT urgency, date, id FROM owed WHERE {where} ORDER BY 1, 2, 3 LIMIT ?) o
        CROSS JOIN messages USING (id) ORDER BY o.urgency, o.date, id""",
        [*values, limit or -1],
    )
    return [decode_header(head) for (head,) in rows], total


def _standings(db: sqlite3.Connection, requests: list[str]) -> dict[str, Standing]:
    """What is above a request never bears on it, so only what is below is loaded."""
    heads = [head for (head,) in db.execute(_BELOW, [json.dumps(requests)])]
    return standings(decode_headers(heads))
