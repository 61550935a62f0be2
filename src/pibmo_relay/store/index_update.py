"""Advancing the index from one commit to another, by their difference."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pibmo_relay.model.bound import decode_line, short_name
from pibmo_relay.model.layout import Entry, is_peer, is_random
from pibmo_relay.model.leases import LIVE_FILE
from pibmo_relay.model.message import (
    MAX_FILE,
    decode_header,
    format_date,
    parse_header,
    parse_usual_header,
    urgency_of,
)
from pibmo_relay.store import open_requests
from pibmo_relay.store.differences import differences
from pibmo_relay.store.index_schema import AFTER_FILLING
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.model.words import searchable
lazy from pibmo_relay.store import late_parents, leases

type Row = tuple[Any, ...]

_PEER_STATES = ("handled", "delivered", "sent")
# Their conversations are all in memory together.
_JUDGED_AT_ONCE = 2000


@dataclass
class _Edit:
    """What happened to one id. `volume` is set if the message itself came, went or changed."""

    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    volume: int | None = None


def advance(
    db: sqlite3.Connection, old: Snapshot, new: Snapshot, volume_done: Callable[[], None]
) -> None:
    """Bring the tables from `old` up to `new`, one volume at a time."""
    update = _Update(db, new, first_time=old.tree is None)
    arrived = () if new.bound is old.bound else new.bound.volumes.keys() - old.bound.volumes.keys()
    whole = sorted(volume for volume in arrived if not old.has_loose(volume))
    repeats: dict[str, _Edit] = {}
    for volume, files in groupby(new.bound.read_through(whole), lambda item: item[0].volume):
        for _, lines in files:
            repeats |= update.add_bound(volume, lines)
        volume_done()
    if old.tree is None:
        for statement in AFTER_FILLING:
            db.execute(statement)
    if repeats:
        update.edit(repeats)

    changed = differences(old, new, skip_bound=set(whole))
    for _, in_volume in groupby(changed, lambda difference: difference.entry.volume):
        edits: dict[str, _Edit] = defaultdict(_Edit)
        for entry, before, after in in_volume:
            edit = edits[entry.id]
            if entry.kind in ("message", "tombstone"):
                edit.volume = entry.volume
            elif entry.kind in ("pointer", "marker") and None in (before, after):
                (edit.added if before is None else edit.removed).append(short_name(entry))
        update.edit(edits)
        volume_done()

    update.link_late_parents()
    tasks = []
    for start in range(0, len(update.conversing), _JUDGED_AT_ONCE):
        tasks += open_requests.derive(db, update.conversing[start : start + _JUDGED_AT_ONCE])
    if old.blob(LIVE_FILE) != new.blob(LIVE_FILE):
        holders = {(one.task.id, one.holder) for one in leases.on_record(new) if one.task}
        tasks += open_requests.mirror_holders(db, holders)
    if tasks:
        update.derive_boxes(tasks)
    db.execute("UPDATE state SET tree = ?", [str(new.tree)])


class _Update:
    """`conversing` gathers the ids that may bear on where a request stands."""

    def __init__(self, db: sqlite3.Connection, snapshot: Snapshot, *, first_time: bool) -> None:
        self._first_time = first_time
        self.db = db
        self.snapshot = snapshot
        self.conversing: list[str | None] = []
        (self._last,) = db.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()
        self._last = int(self._last)
        self._headers: list[Row] = []
        self._crossing: list[str] = []

    def add_bound(self, volume: int, lines: Mapping[str, bytes]) -> dict[str, _Edit]:
        """Add a whole bound file. Returns the facts of messages that are purged or here already."""
        rows, left = [], {}
        is_purged = self.snapshot.is_purged if self.snapshot.folder("purged") else None
        for message_id, raw in lines.items():
            try:
                line = decode_line(raw)
                facts = " ".join(line.pointers + line.markers)
                text = line.text.removeprefix("\ufeff")
                row = self._row(message_id, volume, facts, text, *parse_usual_header(text))
            except ValueError:
                continue
            if is_purged and is_purged(message_id):
                left[message_id] = _Edit(facts.split())
            else:
                rows.append(row)
        if self._insert(rows) < len(rows):
            query = "SELECT n FROM messages WHERE n >= ?"
            inserted = {n for (n,) in self.db.execute(query, rows[0][:1])}
            left |= {row[1]: _Edit(row[3].split()) for row in rows if row[0] not in inserted}
            rows = [row for row in rows if row[0] in inserted]
        self._insert_boxes(rows, {})
        return left

    def edit(self, edits: Mapping[str, _Edit]) -> None:
        db, rows = self.db, []
        for message_id, edit in edits.items():
            known = db.execute("SELECT facts, parent FROM messages WHERE id = ?", [message_id])
            stored, parent = known.fetchone() or (None, None)
            names = (self._take_orphans(message_id) if stored is None else stored).split()
            # A list, not a set: the same name comes and goes when a message changes volume.
            names += edit.added
            for name in edit.removed:
                with suppress(ValueError):
                    names.remove(name)
            facts = " ".join(names)
            if stored is not None and edit.volume is None:
                db.execute("UPDATE messages SET facts = ? WHERE id = ?", [facts, message_id])
                continue
            if stored is not None:
                db.execute("DELETE FROM messages WHERE id = ?", [message_id])
                self.conversing.append(parent)
            if edit.volume is not None and (row := self._load(message_id, edit.volume, facts)):
                rows.append(row)
            elif facts:
                db.execute("INSERT INTO orphans VALUES (?, ?)", [message_id, facts])
        self._insert(rows)
        self.derive_boxes(edits)

    def derive_boxes(self, ids: Iterable[str]) -> None:
        listed = [json.dumps([*set(ids)])]
        rows = self.db.execute(
            "SELECT n, m.id, volume, facts, sender, recipients, date, urgency "
            "FROM json_each(?) t CROSS JOIN messages m ON m.id = t.value",
            listed,
        ).fetchall()
        taken = defaultdict(list)
        query = "SELECT m.id, holder FROM json_each(?) t CROSS JOIN taken m ON m.id = t.value"
        for message_id, holder in self.db.execute(query, listed):
            taken[message_id].append(holder)
        self.db.executemany("DELETE FROM boxes WHERE n = ?", [row[:1] for row in rows])
        self._insert_boxes(rows, taken)

    def link_late_parents(self) -> None:
        """For new mail that crosses sites, and new replies in a thread that has joined another."""
        ids = self._crossing
        if self.conversing and not self._first_time:
            query = (
                "SELECT m.id FROM json_each(?) t CROSS JOIN messages m ON m.id = t.value "
                "CROSS JOIN messages root ON root.id = m.thread AND root.thread != root.id"
            )
            ids += [one for (one,) in self.db.execute(query, [json.dumps(self.conversing)])]
        for one in ids:
            for (head,) in self.db.execute(
                "SELECT head FROM messages WHERE id = ?", [one]
            ).fetchall():
                self.conversing += late_parents.link(self.db, decode_header(head))

    def _take_orphans(self, message_id: str) -> str:
        found = self.db.execute("SELECT facts FROM orphans WHERE id = ?", [message_id]).fetchone()
        if found:
            self.db.execute("DELETE FROM orphans WHERE id = ?", [message_id])
        return str(found[0]) if found else ""

    def _load(self, message_id: str, first: int, facts: str) -> Row | None:
        """The row of whatever holds this id now, unless that is malformed or purged."""
        snapshot = self.snapshot
        volume = None if snapshot.is_purged(message_id) else snapshot.locate(message_id, first)
        if volume is not None:
            with suppress(ValueError):
                data = snapshot.data(Entry("message", volume, message_id), MAX_FILE) or b""
                text = data.decode("utf-8-sig")
                return self._row(message_id, volume, facts, text, *parse_header(text))
        return None

    def _row(
        self, message_id: str, volume: int, facts: str, text: str, m: Mapping[str, Any], end: int
    ) -> Row:
        """A row of `messages`. Raises ValueError if the text is another message's."""
        if m["id"] != message_id:
            raise ValueError("it is another message")
        self._last += 1
        if m["headers"]:
            self._headers += [(self._last, name.lower(), value) for name, value in m["headers"]]
        if m["type"] == "request" or (m["in_reply_to"] and not self._first_time):
            self.conversing.append(message_id)
        to = _as_json(m["to"])
        recipients = _as_json(dict.fromkeys(m["to"] + m["cc"])) if m["cc"] else to
        if is_peer(m["sender"] + recipients):
            self._crossing.append(message_id)
        return (
            *(self._last, message_id, volume, facts, m["sender"], recipients),
            *(format_date(m["date"]), urgency_of(m["priority"]), to, m["type"], m["thread"]),
            m["in_reply_to"],
            len(text) - end if text.isascii() else len(text[end:].encode()),
            None if is_random(message_id) else m["subject"],
            text[:end],
        )

    def _insert(self, rows: list[Row]) -> int:
        query = f"INSERT OR IGNORE INTO messages VALUES (?{', ?' * 14})"
        inserted = self.db.executemany(query, rows).rowcount
        self.db.executemany(
            "INSERT INTO headers SELECT n, ?, ? FROM messages WHERE n = ?",
            [(name, value, n) for n, name, value in self._headers],
        )
        self._headers = []
        return inserted

    def _insert_boxes(self, rows: list[Row], taken: Mapping[str, list[str]]) -> None:
        boxes: list[Row] = []
        for row in rows:
            _add_boxes(boxes, row, taken.get(row[1], ()))
        self.db.executemany("INSERT OR IGNORE INTO boxes VALUES (?, ?, ?, ?, ?, ?)", boxes)
        readings = re.findall(r" ([^ /]+)/read\.(\w+)", "".join(f" {row[3]}" for row in rows))
        self.db.executemany(
            "INSERT INTO last_read VALUES (?, ?) "
            "ON CONFLICT (owner) DO UPDATE SET stamp = max(stamp, excluded.stamp)",
            dict(sorted(readings)).items(),
        )


def _add_boxes(boxes: list[Row], row: Row, holders: Collection[str]) -> None:
    """The folders that a message is in. A task that others hold is not news to anyone else."""
    n, _, _, facts, sender, recipients, date, urgency = row[:8]
    facts = f" {facts}"
    for short in facts.split():
        owner, _, name = short.partition("/")
        if name == "sent":
            boxes.append((n, owner, "sent", 1, date, urgency))
        elif name == "inbox" and f" {owner}/archived." in facts:
            boxes.append((n, owner, "archive", 1, date, urgency))
        elif name == "inbox":
            read = f" {owner}/read." in facts or any(holder != owner for holder in holders)
            boxes.append((n, owner, "inbox", int(read), date, urgency))
    if is_peer(recipients) and not is_peer(sender):
        for peer in filter(is_peer, json.loads(recipients)):
            state = next((one for one in _PEER_STATES if f" {peer}/{one}." in facts), "unsent")
            boxes.append((n, peer, f"peer:{state}", 1, date, urgency))


def _as_json(addresses: Iterable[str]) -> str:
    """An address holds nothing that JSON escapes."""
    return '["' + '","'.join(addresses) + '"]'


def unsearchable(db: sqlite3.Connection) -> list[tuple[int, str, int]]:
    """The messages whose words are not indexed yet. Only a search pays for indexing them."""
    query = "SELECT n, id, volume FROM messages WHERE n > (SELECT searchable FROM state) ORDER BY n"
    return db.execute(query).fetchall()


def index_words(
    db: sqlite3.Connection, snapshot: Snapshot, rows: list[tuple[int, str, int]]
) -> None:
    for n, message_id, volume in rows:
        if message := snapshot.message(volume, message_id):
            db.execute(
                "INSERT INTO words (rowid, subject, body) VALUES (?, ?, ?)",
                (n, searchable(message.subject), searchable(message.body)),
            )
    db.execute("UPDATE state SET searchable = ?", [rows[-1][0]])
