"""Changes gathered on top of a snapshot, to become one commit.

New writes and replayed ones go through the same rules, and each rule skips what is already
there. So replay is idempotent, and "is this on the branch?" means "would replay do nothing?".
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from pibmo_relay.model import gate, layout
from pibmo_relay.model.bound import join_lines, without
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import (
    MAX_ORIGINAL,
    Header,
    Message,
    attachment_entries,
    encode,
    encode_pointer,
    is_repeat,
    pointers,
)
from pibmo_relay.model.roster import Roster
from pibmo_relay.store.changes import Add, Change, Drop, MergeRoster, OpenGate, Put, Restore
from pibmo_relay.store.differences import same
from pibmo_relay.store.objects import Oid, blob_id
from pibmo_relay.store.overlay import Overlay
from pibmo_relay.store.snapshot import Snapshot, holds_pointer, sound_message
lazy from pibmo_relay.model.roster_merge import merge_rosters


class Transaction(Overlay):
    """The rules by which changes become pending files.

    `asked` lists every change requested, even those already there: it is what the writer owes
    the remote. `applied` lists those that had an effect.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.asked: list[Change] = []
        self.applied: list[Change] = []
        self.conflicts: list[Add] = []
        self.roster_clashes: list[str] = []
        self._roster: Roster | None = None
        self._offered: dict[tuple[str, str], bytes | Oid] = {}
        self._stamps: dict[tuple[str, str, str], str] = {}

    @property
    def roster(self) -> Roster:
        return self._roster or self.snapshot.roster

    def require(self, feature: gate.Feature) -> None:
        """Open the gate for `feature`. Raises RelayError if this store needs `upgrade` first."""
        self._check_allows(feature)
        self.apply([OpenGate(frozenset([feature]))])

    def check(self, message: Message) -> bytes:
        """The file that `add_message` would add. Raises RelayError if it would refuse."""
        if not layout.is_random(message.id) and self.is_purged(message.id):
            raise RelayError("purged", f"The message {message.id} was purged; it cannot come back.")
        for feature in gate.features_of(message):
            self._check_allows(feature)
        return encode(message)

    def add_message(
        self, message: Message, original: bytes | None = None, attached: Sequence[bytes] = ()
    ) -> Message:
        """Add a message with its pointers, the bytes of its attachments and its `original`.

        If its id is already in the store, only missing pointers are added and the stored
        message comes back. Raises RelayError, having changed nothing, if it cannot be stored.
        """
        data = self.check(message)
        assert [len(file) for file in attached] == [size for _, size in message.attachments]
        if original is not None and len(original) > MAX_ORIGINAL:
            raise RelayError("too_large", "The original message is over the limit of 16 MiB.")
        found = None if layout.is_random(message.id) else self.locate(message.id)
        volume = self._next_volume() if found is None else found
        add = Add(Entry("message", volume, message.id), data)
        for feature in gate.features_of(message):
            self.require(feature)
        self.asked.append(add)
        stored = self._put_message(add, message, found)
        self.apply(map(Add, attachment_entries(message, volume), attached, strict=False))
        if original is not None:
            self.apply([Add(Entry("original", volume, message.id), original)])
        return stored

    def point(self, role: str, message: Header) -> None:
        """Put a message that is in the store into one more role's inbox."""
        volume = self.locate(message.id) or 0
        self.apply(
            [Add(Entry("pointer", volume, message.id, role, "inbox"), encode_pointer(message))]
        )

    def mark(
        self, owner: str, message_id: str, fact: str, when: datetime, volume: int | None = None
    ) -> bool:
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
        for file in (
            Entry("message", found, message_id),
            *self.snapshot.attachments(found, message_id),
        ):
            if content := self.snapshot.content(file):
                self.asked.append(Add(file, content))
        self.apply([Add(entry._replace(stamp=earlier or entry.stamp), b"")])
        return not earlier

    def set_roster(self, roster: Roster, base: Roster | None = None) -> None:
        """Make `roster` the store's or, given the `base` it was edited from, merge that edit in."""
        roster.check_topology()
        self.apply([MergeRoster(base or self._roster or self.snapshot.sound_roster, roster)])

    def purge(self, message_id: str) -> None:
        """Remove a message and everything about it, and leave the tombstone that keeps it out."""
        self.apply([Add(Entry("tombstone", 0, message_id), b"")])

    def apply(self, changes: Iterable[Change]) -> Transaction:
        """Replay `changes`, passing over what is malformed, superseded or already there.

        A message lands only if all of its attachments come with it, in any order.
        """
        changes = list(changes)
        for change in changes:
            if isinstance(change, Add) and change.entry.kind == "attachment":
                self._offered[change.entry.id, change.entry.name] = change.content
        for change in changes:
            self.asked.append(change)
            match change:
                case Add(entry) if entry.kind == "tombstone":
                    self._purge(change)
                case Add(entry) if entry.kind == "pointer" and self.files.get(entry.path):
                    pass  # Its message has just brought it, as with most of what is replayed.
                case Add(entry) if self.is_purged(entry.id):
                    pass
                case Add(entry) if entry.kind == "message":
                    self._replay_message(change)
                case Add():
                    self._add_beside_message(change)
                case Restore(entry, damaged, good):
                    if entry.path not in self.files and same(self.snapshot.content(entry), damaged):
                        self._edit(change, entry.path, good)
                case Drop(entry):
                    if self._exists(entry.path) and (self._earliest(entry) or "~") < entry.stamp:
                        self._edit(change, entry.path, None)
                case MergeRoster():
                    self._merge_roster(change)
                case Put(path, content):
                    if not self._exists(path):
                        self._edit(change, path, content)
                case OpenGate():
                    self._open_gate(change)
        return self

    def _replay_message(self, add: Add) -> None:
        message = sound_message(self.snapshot.objects, add.content, add.entry.id)
        if message is None:
            return
        found = self._find(add)
        attached = self._attached(message, add.entry.volume)
        if found is None and (features := gate.features_of(message)):
            # Of mail that the branch has lost, whatever is left is better than nothing.
            if len(attached) < len(message.attachments) and not add.lost:
                return
            self._open_gate(OpenGate(frozenset(features)))
        stored = self._put_message(add, message, found)
        if found is None:
            for file in attached:
                self._add_beside_message(file)
        elif not is_repeat(message, stored):
            self.conflicts.append(add)

    def _attached(self, message: Header, volume: int) -> list[Add]:
        """Those of a message's attachments that came with it or are here, at the right size."""
        entries, found = attachment_entries(message, volume), []
        for entry, (_, size) in zip(entries, message.attachments, strict=True):
            content = self._offered.get((entry.id, entry.name), self.snapshot.content(entry))
            if content is not None and self.snapshot.objects.size(content) == size:
                found.append(Add(entry, content))
        return found

    def _put_message(self, add: Add, message: Message, found: int | None) -> Message:
        """Add `message` unless it was `found`, and any missing pointers. Returns the stored one."""
        volume = add.entry.volume if found is None else found
        if found is None:
            self._edit(add, add.entry.path, add.content, message.sender)
            self.added[message.id] = volume
            self._newest = max(self._newest, volume)
        else:
            entry = add.entry._replace(volume=found)
            stored = self._content(entry)
            assert stored is not None
            objects, is_copy = self.snapshot.objects, same(stored, add.content)
            if sound := message if is_copy else sound_message(objects, stored, message.id):
                message = sound
            else:
                self._edit(Restore(entry, blob_id(stored), add.content), entry.path, add.content)
        pointer = encode_pointer(message)
        for entry in pointers(message, volume):
            if found is None:
                self.files[entry.path] = pointer
            elif self._content(entry) is None:
                self._edit(Add(entry, pointer), entry.path, pointer, message.sender)
        return message

    def _add_beside_message(self, add: Add) -> None:
        volume = self._find(add)
        if volume is None:
            return
        # The same keyed message can be in different volumes on different clones.
        entry = add.entry._replace(volume=volume)
        if self._content(entry) is not None or not self._is_sound(add, volume):
            return
        if entry.kind == "marker":
            if (self._earliest(entry) or "~") <= entry.stamp:
                return
            self._stamps[entry.id, entry.owner, entry.name] = entry.stamp
        elif entry.kind == "pointer" and not layout.is_random(entry.id):
            # It has the date of the copy that it came with, and another clone's may have landed.
            content = self._content(Entry("message", volume, entry.id))
            if stored := sound_message(self.snapshot.objects, content, entry.id):
                add = add._replace(content=encode_pointer(stored))
        self._edit(add._replace(entry=entry), entry.path, add.content, entry.owner)

    def _purge(self, add: Add) -> None:
        entry = add.entry
        if is_new := not self.is_purged(entry.id):
            self._edit(add, entry.path, b"")
        for path in [path for path in self.files if entry.id in path and path != entry.path]:
            self.remove(path)
        bound = self.snapshot.bound.holding(entry.id)
        for file in bound:
            self.files[file.path] = join_lines(without(self.bound_lines(file), entry.id)) or None
        volumes = {*self.snapshot.volumes_with(entry.id), *(file.volume for file in bound)}
        if volumes and not is_new and add not in self.applied:
            self.applied.append(add)
        if is_new and not volumes:
            volumes = self.snapshot.volumes_with_remains(entry.id)
        for volume in volumes:
            self.files |= dict.fromkeys(self.snapshot.loose_paths(volume, entry.id))

    def _check_allows(self, feature: gate.Feature) -> None:
        if not self.allows_format_4:
            raise gate.needs_upgrade(feature)

    def _open_gate(self, change: OpenGate) -> None:
        features = change.features | (self._features or frozenset())
        if features != self._features:
            self._features = features
            self._edit(change, layout.VERSION_FILE, f"{gate.gated_version(features)}\n".encode())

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

    def _is_sound(self, add: Add, volume: int) -> bool:
        objects = self.snapshot.objects
        if add.entry.kind == "attachment":
            content = self._content(Entry("message", volume, add.entry.id))
            message = sound_message(objects, content, add.entry.id)
            listed = message.attachments[int(add.entry.name) :] if message else ()
            return bool(listed) and listed[0].size == objects.size(add.content)
        if isinstance(add.content, bytes):
            return True
        if add.entry.kind == "pointer":
            return holds_pointer(objects, add.content, add.entry.id)
        return objects.size(add.content) <= (MAX_ORIGINAL if add.entry.kind == "original" else 0)

    def _earliest(self, marker: Entry) -> str | None:
        """The stamp of the first marker that records the same fact as `marker`."""
        if stamp := self._stamps.get((marker.id, marker.owner, marker.name)):
            return stamp
        stored = self.snapshot.markers(marker.volume, marker.owner, marker.id)
        return min((other.stamp for other in stored if other.name == marker.name), default=None)

    def _edit(self, why: Change, path: str, content: bytes | Oid | None, author: str = "") -> None:
        self.files[path] = content
        self.applied.append(why)
        if author:
            self._authors[author] = None
