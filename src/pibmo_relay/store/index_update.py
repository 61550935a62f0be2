"""The index's tables, and advancing them from one commit to another by tree diff."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from itertools import groupby

from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.message import encode_header, format_date
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot, load_message

# Raise this whenever the tables or their meaning change: an older index is then rebuilt.
SCHEMA_VERSION = 1

# `messages`, `headers` and `facts` mirror files. `boxes` is derived from them: one row for each
# message in each owner's folder. Besides inbox, archive and sent, a role has the folder
# `waiting` (its unanswered requests), and a peer has one for each state of delivery.
SCHEMA = """
CREATE TABLE state (tree TEXT, searchable INTEGER NOT NULL);
INSERT INTO state VALUES (NULL, 0);
CREATE TABLE messages (
    n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, volume INTEGER, blob TEXT,
    sender TEXT, "to" TEXT, recipients TEXT, type TEXT, thread TEXT, parent TEXT, date TEXT,
    head TEXT);
CREATE INDEX messages_by_thread ON messages (thread) WHERE thread != id;
CREATE INDEX messages_by_parent ON messages (parent, sender) WHERE parent IS NOT NULL;
CREATE INDEX messages_by_date ON messages (date);
CREATE TABLE headers (n INTEGER, name TEXT, value TEXT);
CREATE INDEX headers_by_value ON headers (value, name);
CREATE TABLE facts (
    id TEXT, owner TEXT, name TEXT, stamp TEXT, volume INTEGER,
    PRIMARY KEY (id, owner, name, stamp, volume)) WITHOUT ROWID;
CREATE TABLE boxes (
    n INTEGER, owner TEXT, folder TEXT, read INTEGER, date TEXT,
    PRIMARY KEY (n, owner, folder)) WITHOUT ROWID;
CREATE INDEX boxes_by_date ON boxes (owner, folder, date);
CREATE INDEX boxes_unread ON boxes (owner, folder, date) WHERE NOT read;
CREATE TABLE totals (
    owner TEXT, folder TEXT, read INTEGER, total INTEGER,
    PRIMARY KEY (owner, folder, read)) WITHOUT ROWID;
CREATE TRIGGER box_added AFTER INSERT ON boxes BEGIN
    INSERT INTO totals VALUES (new.owner, new.folder, new.read, 1)
    ON CONFLICT (owner, folder, read) DO UPDATE SET total = total + 1; END;
CREATE TRIGGER box_removed AFTER DELETE ON boxes BEGIN
    UPDATE totals SET total = total - 1
    WHERE (owner, folder, read) = (old.owner, old.folder, old.read); END;
CREATE VIRTUAL TABLE words USING fts5(
    subject, body, tokenize = 'porter unicode61 remove_diacritics 2');
CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
    DELETE FROM boxes WHERE n = old.n;
    DELETE FROM headers WHERE n = old.n;
    DELETE FROM words WHERE rowid = old.n; END;
"""


def _marked(owner: str, *facts: str) -> str:
    names = ", ".join(f"'{fact}'" for fact in facts)
    return (
        "EXISTS (SELECT 1 FROM facts x "
        f"WHERE x.id = m.id AND x.owner = {owner} AND x.name IN ({names}) AND x.stamp != '')"
    )


_TOUCHED = "json_each(?) t CROSS JOIN messages m ON m.id = t.value"

_DERIVE = (
    f"DELETE FROM boxes WHERE n IN (SELECT m.n FROM {_TOUCHED})",
    f"""INSERT OR IGNORE INTO boxes
    SELECT m.n, f.owner,
        CASE WHEN f.name = 'sent' THEN 'sent'
             WHEN {_marked("f.owner", "archived")} THEN 'archive' ELSE 'inbox' END,
        f.name = 'sent' OR {_marked("f.owner", "read", "archived")}, m.date
    FROM {_TOUCHED} CROSS JOIN facts f ON f.id = m.id AND f.stamp = ''""",
    f"""INSERT INTO boxes
    SELECT m.n, m.sender, 'waiting', 1, m.date FROM {_TOUCHED}
    WHERE m.type = 'request' AND EXISTS (
        SELECT 1 FROM json_each(m."to") asked WHERE asked.value != m.sender AND NOT EXISTS (
            SELECT 1 FROM messages r WHERE r.parent = m.id AND r.sender = asked.value))""",
    f"""INSERT INTO boxes
    SELECT m.n, peer.value,
        CASE WHEN {_marked("peer.value", "handled")} THEN 'peer:handled'
             WHEN {_marked("peer.value", "delivered")} THEN 'peer:delivered'
             WHEN {_marked("peer.value", "sent")} THEN 'peer:sent' ELSE 'peer:unsent' END, 1, m.date
    FROM {_TOUCHED} CROSS JOIN json_each(m.recipients) peer
    WHERE instr(m.recipients, '.') AND instr(peer.value, '.') AND NOT instr(m.sender, '.')""",
)


def advance(
    db: sqlite3.Connection, old: Oid | None, snapshot: Snapshot, volume_done: Callable[[], None]
) -> None:
    """Bring the tables from the tree `old` up to `snapshot`, one volume at a time."""
    deltas = snapshot.objects.diff(old, snapshot.tree)
    files = ((entry, was, now) for path, was, now in deltas if (entry := parse_path(path)))
    for _, volume in groupby(files, key=lambda file: file[0].volume):
        touched = _mirror(db, snapshot, volume)
        for statement in _DERIVE:
            db.execute(statement, [json.dumps(list(touched))])
        volume_done()
    db.execute("UPDATE state SET tree = ?", [str(snapshot.tree)])


def _mirror(
    db: sqlite3.Connection,
    snapshot: Snapshot,
    files: Iterable[tuple[Entry, Oid | None, Oid | None]],
) -> set[str | None]:
    """Copy changed files into the tables. Returns the ids whose folders may have changed."""
    touched: set[str | None] = set()
    added: list[tuple[object, ...]] = []
    removed: list[tuple[object, ...]] = []
    for entry, old, new in files:
        touched.add(entry.id)
        if entry.kind in ("pointer", "marker"):
            fact = (entry.id, entry.owner, entry.name, entry.stamp, entry.volume)
            (added if new else removed).append(fact)
        elif entry.kind == "message" and not old:
            touched.add(_insert(db, snapshot, entry, new))
        elif entry.kind in ("message", "tombstone"):
            # An edit, a deletion or a purge. Look again at whatever holds this id now.
            for (parent,) in db.execute("SELECT parent FROM messages WHERE id = ?", [entry.id]):
                touched.add(parent)
            db.execute("DELETE FROM messages WHERE id = ?", [entry.id])
            if (volume := snapshot.locate(entry.id, entry.volume)) is not None:
                found = Entry("message", volume, entry.id)
                touched.add(_insert(db, snapshot, found, snapshot.blob(found.path)))
    db.executemany("INSERT OR IGNORE INTO facts VALUES (?, ?, ?, ?, ?)", added)
    db.executemany(
        "DELETE FROM facts WHERE (id, owner, name, stamp, volume) = (?, ?, ?, ?, ?)", removed
    )
    return touched


def _insert(
    db: sqlite3.Connection, snapshot: Snapshot, entry: Entry, blob: Oid | None
) -> str | None:
    """Index one message, unless it is malformed or purged. Returns its parent's id."""
    if blob is None or snapshot.is_purged(entry.id):
        return None
    try:
        m = load_message(snapshot.objects, blob, entry.id)
    except ValueError:
        return None
    inserted = db.execute(
        "INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(m.id, entry.volume, str(blob), m.sender, json.dumps(m.to), json.dumps(m.recipients)),
            *(m.type, m.thread, m.in_reply_to, format_date(m.date), encode_header(m)),
        ),
    )
    if m.headers and inserted.rowcount:
        rows = [(inserted.lastrowid, name.lower(), value) for name, value in m.headers]
        db.executemany("INSERT INTO headers VALUES (?, ?, ?)", rows)
    return m.in_reply_to


def unsearchable(db: sqlite3.Connection) -> list[tuple[int, str, str]]:
    """The messages whose words are not indexed yet. Only a search pays for indexing them."""
    query = "SELECT n, id, blob FROM messages WHERE n > (SELECT searchable FROM state) ORDER BY n"
    return db.execute(query).fetchall()


def index_words(
    db: sqlite3.Connection, snapshot: Snapshot, rows: list[tuple[int, str, str]]
) -> None:
    for n, message_id, blob in rows:
        message = load_message(snapshot.objects, Oid(hex=blob), message_id)
        db.execute(
            "INSERT INTO words (rowid, subject, body) VALUES (?, ?, ?)",
            (n, message.subject, message.body),
        )
    db.execute("UPDATE state SET searchable = ?", [rows[-1][0]])
