"""Changes gathered on top of a snapshot, to become one commit.

New writes and replayed ones go through the same rules, and each rule skips what is already
there. So replay is idempotent, and "is this on the branch?" means "would replay do nothing?".
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from pibmo_relay.model import layout
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import (
    MAX_ORIGINAL,
    Header,
    Message,
    encode,
    encode_pointer,
    pointers,
)
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.roster_merge import merge_rosters
from pibmo_relay.store.changes import Add, Change, Drop, MergeRoster, Put, Restore
from pibmo_relay.store.commits import write_commit
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot, holds_pointer, load_message


class Transaction:
    """Pending edits to `snapshot`. Nothing is written until `write`.

    `asked` lists every change requested, even those already there: it is what the writer owes
    the remote. `applied` lists those that had an effect.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.files: dict[str, bytes | Oid | None] = {}
        self.asked: list[Change] = []
        self.applied: list[Change] = []
        self.conflicts: list[Add] = []
        self.roster_clashes: list[str] = []
        self._roster: Roster | None = None
        self._volumes: dict[str, int] = {}
        self._messages: dict[str, Message] = {}
        self._stamps: dict[tuple[str, str, str], str] = {}
        self._filling: tuple[int, int] | None = None
        self._authors: dict[str, None] = {}

    @property
    def roster(self) -> Roster:
        return self._roster or self.snapshot.roster

    def check(self, message: Message) -> bytes:
        """The file that `add_message` would add. Raises RelayError if it would refuse."""
        if not layout.is_random(message.id) and self.is_purged(message.id):
            raise RelayError("purged", f"The message {message.id} was purged; it cannot come back.")
        return encode(message)

    def add_message(self, message: Message, attachment: bytes | None = None) -> Message:
        """Add a message with its pointers, and `attachment` as its original in transit.

        If its id is already in the store, only missing pointers are added and the stored
        message comes back. Raises RelayError, having changed nothing, if it cannot be stored.
        """
        data = self.check(message)
        if attachment is not None and len(attachment) > MAX_ORIGINAL:
            raise RelayError("too_large", "The original message is over the limit of 16 MiB.")
        found = None if layout.is_random(message.id) else self.locate(message.id)
        volume = self._next_volume() if found is None else found
        add = Add(Entry("message", volume, message.id), data)
        self.asked.append(add)
        stored = self._put_message(add, message, found)
        if attachment is not None:
            self.apply([Add(Entry("original", volume, message.id), attachment)])
        return stored

    def point(self, role: str, message: Header) -> None:
        """Put a message that is in the store into one more role's inbox."""
        self.apply([Add(Entry("pointer", 0, message.id, role, "inbox"), encode_pointer(message))])

    def mark(self, owner: str, message_id: str, fact: str, when: datetime, volume: int = 0) -> bool:
        """Record a fact about a message, unless it is recorded already or the message is gone.

        Returns whether it was new. `volume` is where to look first.
        """
        found = self.locate(message_id, volume)
        if found is None:
            return False
        entry = Entry("marker", found, message_id, owner, fact, layout.marker_stamp(when))
        assert layout.parse_path(entry.path), f"not a marker's path: {entry.path}"
        # A repeat still owes the first marker, which may be only queued.
        earlier = self._earliest(entry)
        # A marker is not on the branch until its message is.
        message = Entry("message", found, message_id)
        if blob := self.snapshot.blob(message.path):
            self.asked.append(Add(message, blob))
        self.apply([Add(entry._replace(stamp=earlier or entry.stamp), b"")])
        return not earlier

    def set_roster(self, roster: Roster, base: Roster | None = None) -> None:
        """Make `roster` the store's or, given the `base` it was edited from, merge that edit in."""
        roster.check_topology()
        self.apply([MergeRoster(base or self._roster or self.snapshot.sound_roster, roster)])

    def purge(self, message_id: str) -> None:
        """Remove a message and everything about it, and leave the tombstone that keeps it out."""
        self.apply([Add(Entry("tombstone", 0, message_id), b"")])

    def apply(self, changes: Iterable[Change]) -> "Transaction":
        """Replay `changes`, passing over what is malformed, superseded or already there."""
        for change in changes:
            self.asked.append(change)
            match change:
                case Add(entry) if entry.kind == "tombstone":
                    self._purge(change)
                case Add(entry) if self.is_purged(entry.id):
                    pass
                case Add(entry) if entry.kind == "message":
                    self._replay_message(change)
                case Add():
                    self._add_beside_message(change)
                case Restore(entry, damaged, good):
                    if entry.path not in self.files and self.snapshot.blob(entry.path) == damaged:
                        self._edit(change, entry.path, good)
                case Drop(entry):
                    if self._exists(entry.path) and (self._earliest(entry) or "~") < entry.stamp:
                        self._edit(change, entry.path, None)
                case MergeRoster():
                    self._merge_roster(change)
                case Put(path, content):
                    if not self._exists(path):
                        self._edit(change, path, content)
        return self

    def locate(self, message_id: str, first: int = 0, *, everywhere: bool = True) -> int | None:
        """As `Snapshot.locate`, counting this transaction's own additions and purges."""
        if self.is_purged(message_id):
            return None
        if message_id in self._volumes:
            return self._volumes[message_id]
        return self.snapshot.locate(message_id, first, everywhere=everywhere)

    def is_purged(self, message_id: str) -> bool:
        return self._exists(Entry("tombstone", 0, message_id).path)

    def write(self, summary: str) -> Oid:
        """Write the commit and return its id. No ref moves."""
        in_volumes = self.snapshot.volumes[-1] > 0 or any(self._volumes.values())
        version = layout.VOLUMES_VERSION if in_volumes else layout.FLAT_VERSION
        restored = layout.VERSION_FILE in self.files and version == layout.FLAT_VERSION
        if not restored and self.snapshot.version not in (version, layout.VOLUMES_VERSION):
            self.files[layout.VERSION_FILE] = f"{version}\n".encode()
        snapshot = self.snapshot
        return write_commit(
            snapshot.objects, snapshot.commit, self.files, [*self._authors], summary
        )

    def _replay_message(self, add: Add) -> None:
        try:
            message = load_message(self.snapshot.objects, add.content, add.entry.id)
        except ValueError:
            return
        stored = self._put_message(add, message, self._find(add))
        if replace(stored, date=message.date) != message:
            self.conflicts.append(add)

    def _put_message(self, add: Add, message: Message, found: int | None) -> Message:
        """Add `message` unless it was `found`, and any missing pointers. Returns the stored one."""
        volume = add.entry.volume if found is None else found
        if found is None:
            self._edit(add, add.entry.path, add.content, message.sender)
            self._volumes[message.id] = volume
            self._messages[message.id] = message
        elif message.id in self._messages:
            return self._messages[message.id]
        else:
            entry = add.entry._replace(volume=found)
            blob = self.snapshot.blob(entry.path)
            assert blob is not None
            try:
                message = load_message(self.snapshot.objects, blob, message.id)
            except ValueError:
                self._edit(Restore(entry, blob, add.content), entry.path, add.content)
        pointer = encode_pointer(message)
        for entry in pointers(message, volume):
            if found is None:
                self.files[entry.path] = pointer
            elif not self._exists(entry.path):
                self._edit(Add(entry, pointer), entry.path, pointer, message.sender)
        return message

    def _add_beside_message(self, add: Add) -> None:
        volume = self._find(add)
        if volume is None:
            return
        # The same keyed message can be in different volumes on different clones.
        entry = add.entry._replace(volume=volume)
        if self._exists(entry.path) or not self._is_sound(add):
            return
        if entry.kind == "marker":
            if (self._earliest(entry) or "~") <= entry.stamp:
                return
            self._stamps[entry.id, entry.owner, entry.name] = entry.stamp
        self._edit(add._replace(entry=entry), entry.path, add.content, entry.owner)

    def _purge(self, add: Add) -> None:
        entry = add.entry
        if not self.is_purged(entry.id):
            self._edit(add, entry.path, b"")
        for path in [path for path in self.files if entry.id in path and path != entry.path]:
            self.files[path] = None
        for volume in self.snapshot.volumes_with(entry.id):
            for file in self.snapshot.files_of(volume, entry.id):
                self.files[file.path] = None
            if add not in self.applied:
                self.applied.append(add)

    def _merge_roster(self, change: MergeRoster) -> None:
        theirs = self._roster or self.snapshot.last_sound_roster
        merged = change.ours
        if theirs is not None:
            merged, clashes = merge_rosters(change.ancestor, change.ours, theirs)
            self.roster_clashes += clashes
        if merged != (self._roster or self.snapshot.sound_roster):
            self._roster = merged
            self._edit(change, layout.ROSTER_FILE, merged.encode())

    def _find(self, add: Add) -> int | None:
        entry = add.entry
        everywhere = add.lost or not layout.is_random(entry.id)
        return self.locate(entry.id, entry.volume, everywhere=everywhere)

    def _is_sound(self, add: Add) -> bool:
        if isinstance(add.content, bytes):
            return True
        objects = self.snapshot.objects
        if add.entry.kind == "pointer":
            return holds_pointer(objects, add.content, add.entry.id)
        return objects.size(add.content) <= (MAX_ORIGINAL if add.entry.kind == "original" else 0)

    def _earliest(self, marker: Entry) -> str | None:
        """The stamp of the first marker that records the same fact as `marker`."""
        if stamp := self._stamps.get((marker.id, marker.owner, marker.name)):
            return stamp
        stored = self.snapshot.markers(marker.volume, marker.owner, marker.id)
        return min((other.stamp for other in stored if other.name == marker.name), default=None)

    def _exists(self, path: str) -> bool:
        return (self.files[path] if path in self.files else self.snapshot.blob(path)) is not None

    def _next_volume(self) -> int:
        newest = self.snapshot.volumes[-1]
        volume, filled = self._filling or (newest, self.snapshot.message_count(newest))
        if filled >= layout.VOLUME_SIZE:
            volume, filled = volume + 1, 0
        self._filling = (volume, filled + 1)
        return volume

    def _edit(self, why: Change, path: str, content: bytes | Oid | None, author: str = "") -> None:
        self.files[path] = content
        self.applied.append(why)
        if author:
            self._authors[author] = None
