"""The questions that the index answers."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pibmo_relay.model.bound import split_name
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ID, Entry, is_peer, parse_stamp
from pibmo_relay.model.message import (
    MAX_ATTACHED,
    MAX_ORIGINAL,
    PRIORITIES,
    Header,
    Message,
    decode_header,
)
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.store.search import Filters as Filters
lazy from pibmo_relay.store.search import search

PeerState = Literal["unsent", "sent", "delivered", "handled"]


class Listed(NamedTuple):
    """A message in a list. `read` is false only for unread mail in the viewer's own inbox.

    `size` is the body's, in bytes.
    """

    message: Header
    read: bool = True
    snippet: str | None = None
    size: int = 0

    def as_json(self) -> dict[str, Any]:
        snippet = {} if self.snippet is None else {"snippet": self.snippet}
        return {**self.message.as_json(), "read": self.read, "size": self.size, **snippet}


def listed(row: tuple[str, int, int], snippet: str | None = None) -> Listed:
    """From a row of `head`, `read` and `size`."""
    return Listed(decode_header(row[0]), bool(row[1]), snippet, row[2])


_READ = "NOT EXISTS (SELECT 1 FROM boxes WHERE n = m.n AND owner = :role AND NOT read)"


class Queries:
    """The index as of `snapshot`. Valid only inside `Index.query`. A `limit` of 0 means all."""

    def __init__(self, db: sqlite3.Connection, snapshot: Snapshot) -> None:
        self.db = db
        self.snapshot = snapshot

    def resolve(self, prefix: str) -> str:
        """The id of the one message that starts with `prefix`. Raises RelayError otherwise."""
        prefix = prefix.strip().lower()
        if not re.fullmatch(r"[0-9a-f][0-9a-f-]{0,35}", prefix):
            raise RelayError("bad_id", f"{prefix[:60]!r} is not a message id or the start of one.")
        query = "SELECT id FROM messages WHERE id >= :id AND id < :id || '~' LIMIT 4"
        found: list[str] = [message_id for (message_id,) in self.db.execute(query, {"id": prefix})]
        if len(found) > 1:
            raise RelayError(
                "ambiguous_id", f"{prefix!r} starts several ids, among them {', '.join(found)}."
            )
        if found:
            return found[0]
        if any(name.startswith(prefix) for name in self.snapshot.names("purged")):
            raise RelayError("purged", f"The message {prefix!r} was purged.")
        raise RelayError("not_found", f"No message has an id that starts with {prefix!r}.")

    def find(self, prefix: str) -> Message:
        """The one message whose id starts with `prefix`. Raises RelayError otherwise."""
        message = self.message(self.resolve(prefix))
        assert message is not None
        return message

    def resolve_to_purge(self, prefix: str) -> str:
        """As `resolve`, but a whole id may also be malformed, dangling or purged already."""
        if re.fullmatch(ID, prefix) and (
            self.db.execute("SELECT 1 FROM orphans WHERE id = ?", [prefix]).fetchone()
            or self.snapshot.is_purged(prefix)
            or self.snapshot.locate(prefix) is not None
            or self.snapshot.bound.holding(prefix)
        ):
            return prefix
        return self.resolve(prefix)

    def mirrors(self, readable: Mapping[int, set[str]]) -> bool:
        """Whether it has just these ids in these volumes. An id in two volumes is in either."""
        query = "SELECT id FROM messages WHERE volume IN (SELECT value FROM json_each(?))"
        indexed = {one for (one,) in self.db.execute(query, [str([*readable])])}
        wanted = set().union(*readable.values())
        query = "SELECT 1 FROM messages WHERE id = ?"
        return indexed <= wanted and all(
            self.db.execute(query, [one]).fetchone() for one in wanted - indexed
        )

    def has_address(self, address: str) -> bool:
        """Whether `address` is a peer's, or has ever had mail in a folder."""
        query = "SELECT 1 FROM totals WHERE owner = ?"
        return is_peer(address) or self.db.execute(query, [address]).fetchone() is not None

    def volume(self, message_id: str) -> int:
        """The volume of a message that is known to exist."""
        query = "SELECT volume FROM messages WHERE id = ?"
        return int(self.db.execute(query, [message_id]).fetchone()[0])

    def message(self, message_id: str) -> Message | None:
        query = "SELECT volume, thread, parent FROM messages WHERE id = ?"
        for volume, thread, parent in self.db.execute(query, [message_id]).fetchall():
            # The index knows better than the file of a reply whose parent came after it.
            if found := self.snapshot.message(volume, message_id):
                return replace(found, thread=thread, in_reply_to=parent)
        return None

    def attachment(self, message_id: str, index: int) -> bytes:
        """The bytes of one attachment of a message. Raises RelayError if they are not here."""
        entry = Entry("attachment", self.volume(message_id), message_id, name=str(index))
        with suppress(ValueError):
            data = self.snapshot.data(entry, MAX_ATTACHED)
            if data is not None and len(data) == self.find(message_id).attachments[index].size:
                return data
        raise RelayError(
            "attachment_damaged",
            f"{entry.path} was changed. Run `pibmo-relay doctor --history --fix`.",
        )

    def original(self, message_id: str) -> bytes | None:
        """A message as it came from another site, if it did. Raises ValueError if oversized."""
        entry = Entry("original", self.volume(message_id), message_id)
        return self.snapshot.data(entry, MAX_ORIGINAL)

    def folder(
        self, owner: str, folder: str, *, unread: bool = False, limit: int = 0
    ) -> list[Listed]:
        """One owner's folder, newest first."""
        index, only = ("boxes_unread", "AND NOT read") if unread else ("boxes_by_date", "")
        rows = self.db.execute(
            f"SELECT head, read, size FROM boxes b INDEXED BY {index} "
            f"CROSS JOIN messages USING (n) WHERE owner = ? AND folder = ? {only} "
            "ORDER BY b.date DESC, n DESC LIMIT ?",
            [owner, folder, limit or -1],
        )
        return [listed(row) for row in rows]

    def unread(self, owner: str, *, oldest_first: bool) -> Iterator[Listed]:
        """The unread inbox, most urgent first and then by date. Rows are read as they are taken."""
        order = "ASC" if oldest_first else "DESC"
        query = (
            "SELECT head, read, size FROM boxes b INDEXED BY boxes_urgent "
            "CROSS JOIN messages USING (n) WHERE owner = ? AND folder = 'inbox' AND NOT read "
            f"AND b.urgency = ? ORDER BY b.date {order}, b.n {order}"
        )
        for urgency in range(len(PRIORITIES)):
            with closing(self.db.execute(query, [owner, urgency])) as rows:
                yield from map(listed, rows)

    def total(self, owner: str, folder: str, *, unread: bool = False) -> int:
        query = "SELECT total(total) FROM totals WHERE owner = ? AND folder = ? AND read <= ?"
        return int(self.db.execute(query, [owner, folder, not unread]).fetchone()[0])

    def for_peer(self, peer: str, state: PeerState, limit: int = 0) -> list[Header]:
        """Our mail to `peer` that has got exactly as far as `state`, oldest first."""
        return [item.message for item in self.folder(peer, f"peer:{state}", limit=limit)][::-1]

    def folders_of(self, message_id: str, owner: str) -> dict[str, bool]:
        """The owner's folders that hold a message, each with whether it counts as read there."""
        query = "SELECT folder, read FROM messages JOIN boxes USING (n) WHERE id = ? AND owner = ?"
        return {folder: bool(read) for folder, read in self.db.execute(query, [message_id, owner])}

    def facts(self, message_id: str, owner: str) -> dict[str, str]:
        """The owner's facts about a message, each with the stamp of its earliest marker."""
        query = "SELECT facts FROM messages WHERE id = ?"
        (names,) = self.db.execute(query, [message_id]).fetchone() or ("",)
        latest_first = map(split_name, sorted(names.split(), reverse=True))
        return {name: stamp for who, name, stamp in latest_first if who == owner and stamp}

    def last_read(self) -> dict[str, datetime]:
        """When each role last read something. The time of an archiving would give it away."""
        rows = self.db.execute("SELECT owner, stamp FROM last_read")
        return {owner: date for owner, stamp in rows if (date := parse_stamp(stamp))}

    def thread(self, thread_id: str) -> list[str]:
        """The ids in a thread, oldest first."""
        query = (
            "SELECT date, id FROM messages WHERE thread = :id AND thread != id "
            "UNION SELECT date, id FROM messages WHERE id = :id ORDER BY 1, 2"
        )
        return [message_id for _, message_id in self.db.execute(query, {"id": thread_id})]

    def replies(self, message_id: str, role: str | None = None) -> list[Listed]:
        """The direct replies to a message, oldest first, as `role` sees them."""
        rows = self.db.execute(
            f"SELECT head, {_READ}, size FROM messages m WHERE parent = :id ORDER BY +date, id",
            {"id": message_id, "role": role},
        )
        return [listed(row) for row in rows]

    def with_header(self, name: str, value: str) -> list[Header]:
        """The messages that carry an extra header with this value, oldest first."""
        rows = self.db.execute(
            "SELECT head FROM headers JOIN messages USING (n) WHERE value = ? AND name = ? "
            "ORDER BY +date",
            [value, name.lower()],
        )
        return [decode_header(head) for (head,) in rows]

    def sent_with_subject(self, sender: str, subject: str) -> list[Header]:
        """The keyed messages from `sender` with exactly this subject."""
        query = "SELECT head FROM messages WHERE sender = ? AND keyed_subject = ?"
        return [decode_header(head) for (head,) in self.db.execute(query, [sender, subject])]

    def search(
        self, words: Sequence[str], filters: Filters, role: str | None, limit: int
    ) -> tuple[list[Listed], int]:
        """The best messages that hold every one of `words`, and how many do in all.

        With no words, the newest that pass the filters.
        """
        snippets, total = search(self.db, words, filters, role, limit)
        query = f"SELECT head, {_READ}, size FROM messages m WHERE n = :n"
        return [
            listed(self.db.execute(query, {"n": n, "role": role}).fetchone(), snippet)
            for n, snippet in snippets.items()
        ], total
