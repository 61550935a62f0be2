"""The store as of one commit. Only this knows whether an entry is loose or bound."""

import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import pygit2

from pibmo_relay.model import gate, layout
from pibmo_relay.model.bound import BOUND_FOLDER
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import MAX_ATTACHMENTS, MAX_FILE, Message, decode
from pibmo_relay.model.roster import MAX_ROSTER, Roster, build_roster, parse_roster
from pibmo_relay.store.bound_files import BoundFiles
from pibmo_relay.store.objects import Objects, Oid

_FAMILIES = ("mail", "roles", "peers")

_parse_roster = lru_cache(maxsize=8)(parse_roster)


def load_message(objects: Objects, content: bytes | Oid, message_id: str) -> Message:
    """The message in a file. Raises ValueError if it is malformed, or is another message."""
    message = decode(objects.read(content, MAX_FILE).decode("utf-8-sig"))
    if message.id != message_id:
        raise ValueError("its id header does not match its name")
    return message


def sound_message(objects: Objects, content: bytes | Oid | None, message_id: str) -> Message | None:
    """As `load_message`, with None for a file that is missing or malformed."""
    try:
        return None if content is None else load_message(objects, content, message_id)
    except ValueError:
        return None


def holds_pointer(objects: Objects, content: bytes | Oid, message_id: str) -> bool:
    """Whether a file is a well-formed pointer to that message."""
    try:
        lines = objects.read(content, 256).split()
    except ValueError:
        return False
    return len(lines) == 2 and lines[0] == message_id.encode()


class Snapshot:
    """An unchanging view of one commit's files. With no commit or tree, it is an empty store."""

    def __init__(self, objects: Objects, commit: Oid | None, tree: Oid | None = None) -> None:
        self.objects = objects
        self.commit = commit
        self.tree = objects.commit(commit).tree_id if commit else tree
        self._folders = {"": objects.tree(self.tree) if self.tree else None}

    def folder(self, path: str) -> pygit2.Tree | None:
        if path not in self._folders:
            parent, _, name = path.rpartition("/")
            self._folders[path] = self.objects.subtree(self.folder(parent), name)
        return self._folders[path]

    def names(self, path: str) -> list[str]:
        """What the folder at `path` holds; nothing if there is no such folder."""
        return [(item.raw_name or b"").decode(errors="replace") for item in self.folder(path) or ()]

    def blob(self, path: str) -> Oid | None:
        """The id of the regular file at `path`."""
        parent, _, name = path.rpartition("/")
        folder = self.folder(parent)
        if folder is None or name not in folder:
            return None
        item = folder[name]
        return item.id if stat.S_ISREG(item.filemode) else None

    def read(self, path: str, limit: int) -> bytes | None:
        """The bytes of the regular file at `path`. Raises ValueError if it is over `limit`."""
        blob = self.blob(path)
        return self.objects.read(blob, limit) if blob else None

    @cached_property
    def version(self) -> str | None:
        """What `.relay-version` says. None means that this commit is not a store at all."""
        try:
            data = self.read(layout.VERSION_FILE, 256)
        except ValueError:
            return "(too long to be a version)"
        return None if data is None else data.decode("utf-8-sig", "replace").strip()

    @property
    def features(self) -> frozenset[str] | None:
        """What the gate requires of a reader. None while it is closed, as in formats 2 and 3."""
        return gate.required_features(self.version)

    @property
    def allows_format_4(self) -> bool:
        """Whether the gate is open, or may open with no `upgrade`."""
        return self.features is not None or self.blob(layout.AUTO_UPGRADE_FILE) is not None

    def features_held(self) -> frozenset[str]:
        """The features that the folders give away, for when the version file is gone."""
        folders = {"attachments": "attachments", BOUND_FOLDER: "bound-volumes"}
        return frozenset(feature for path, feature in folders.items() if self.folder(path))

    def check_version(self, where: str) -> None:
        if not gate.is_known(self.version):
            raise RelayError(
                "unknown_version",
                f"{where} has the format {self.version!r}, which this pibmo-relay does not know. "
                "Upgrade pibmo-relay.",
            )

    @cached_property
    def roster(self) -> Roster:
        """The committed roster; empty if there is none. Raises RelayError if it is malformed."""
        try:
            data = self.read(layout.ROSTER_FILE, MAX_ROSTER)
        except ValueError:
            raise RelayError("too_large", "The store's team.json is over 1 MiB.") from None
        return build_roster({}) if data is None else _parse_roster(data, "The store's team.json")

    @cached_property
    def sound_roster(self) -> Roster | None:
        """The roster, unless it is missing or malformed."""
        try:
            return self.roster if self.blob(layout.ROSTER_FILE) else None
        except RelayError:
            return None

    @cached_property
    def last_sound_roster(self) -> Roster | None:
        """The roster or, if that is missing or malformed, the last sound one in history."""
        return next((past.sound_roster for past in self.history() if past.sound_roster), None)

    def history(self) -> Iterator[Snapshot]:
        """This snapshot and then its first parents, for as far as the clone has them."""
        past = self
        while past.commit:
            yield past
            parents = self.objects.commit(past.commit).parent_ids
            known = parents and parents[0] in self.objects.repo
            past = Snapshot(self.objects, parents[0] if known else None)

    @cached_property
    def bound(self) -> BoundFiles:
        return self.objects.bound.folder(self.folder(BOUND_FOLDER))

    @cached_property
    def loose_volumes(self) -> list[int]:
        """The volumes that have loose files, ascending."""
        is_volume = re.compile(layout.VOLUME).fullmatch
        later = sorted(int(name) for name in self.names("volumes") if is_volume(name))
        return [0, *later] if self.has_loose(0) else later

    @property
    def volumes(self) -> list[int]:
        """The volume numbers, ascending. The root, 0, is always one."""
        return sorted({0, *self.loose_volumes, *self.bound.volumes})

    @cached_property
    def newest_volume(self) -> int:
        return max(0, self.bound.newest, *self.loose_volumes[-1:])

    def has_loose(self, volume: int) -> bool:
        return any(self.folder(layout.volume_root(volume) + name) for name in _FAMILIES)

    def has_volume(self, volume: int) -> bool:
        return self.has_loose(volume) or volume in self.bound.volumes

    def message_count(self, volume: int) -> int:
        """How many loose files there are among a volume's messages."""
        return len(self.folder(f"{layout.volume_root(volume)}mail") or ())

    def locate(
        self, message_id: str, first: int | None = None, *, everywhere: bool = True
    ) -> int | None:
        """The volume that holds a message, trying `first` and then, if asked, all the others."""
        if first is not None and self.has(Entry("message", first, message_id)):
            return first
        return next(self.volumes_with(message_id), None) if everywhere else None

    def volumes_with(self, message_id: str) -> Iterator[int]:
        """Every volume that holds a message with this id."""
        name = f"{message_id}.md"
        for volume, mail in self._mail_folders:
            if name in mail and self.blob(Entry("message", volume, message_id).path):
                yield volume
        for file in self.bound.holding(message_id):
            if self.bound.open(file).entries(file.volume, message_id):
                yield file.volume

    def volumes_with_remains(self, message_id: str) -> set[int]:
        """The volumes that may have files of a message whose own file is gone."""
        attached = (
            volume
            for volume in self.attachment_volumes()
            for name in ("0", "eml")
            if self.blob(Entry("attachment", volume, message_id, name=name).path)
        )
        return {*self.loose_volumes, *attached}

    @cached_property
    def _mail_folders(self) -> list[tuple[int, pygit2.Tree]]:
        folders = ((v, self.folder(f"{layout.volume_root(v)}mail")) for v in self.loose_volumes)
        return [(volume, folder) for volume, folder in folders if folder is not None]

    def content(self, entry: Entry) -> bytes | Oid | None:
        """What an entry holds, as bytes or a blob's id. None if it is not here."""
        if blob := self.blob(entry.path):
            return blob
        if entry.kind == "original":
            return self.blob(layout.bound_original(entry))
        if entry.kind in ("attachment", "tombstone"):
            return None
        return self.bound.entries(entry.volume, entry.id).get(entry)

    def has(self, entry: Entry) -> bool:
        return self.content(entry) is not None

    def data(self, entry: Entry, limit: int) -> bytes | None:
        """An entry's bytes. Raises ValueError if they are over `limit`."""
        content = self.content(entry)
        return None if content is None else self.objects.read(content, limit)

    def message(self, volume: int, message_id: str) -> Message | None:
        """A message, unless it is missing or malformed."""
        content = self.content(Entry("message", volume, message_id))
        return sound_message(self.objects, content, message_id)

    def attachments(self, volume: int, message_id: str) -> list[Entry]:
        """The attachments that are here for a message, whatever its header lists."""
        folder = self.folder(layout.attachments_folder(volume))
        if folder is None:
            return []
        names = (str(n) for n in range(MAX_ATTACHMENTS) if f"{message_id}.{n}" in folder)
        entries = (Entry("attachment", volume, message_id, name=name) for name in names)
        return [entry for entry in entries if self.has(entry)]

    def is_purged(self, message_id: str) -> bool:
        return self.blob(Entry("tombstone", 0, message_id).path) is not None

    def markers(self, volume: int, owner: str, message_id: str) -> list[Entry]:
        """One owner's well-formed markers for a message."""
        bound = self.bound.entries(volume, message_id)
        return [
            *self._entries_in(layout.flags_folder(volume, owner, message_id)),
            *(entry for entry in bound if entry.kind == "marker" and entry.owner == owner),
        ]

    def loose_paths(self, volume: int, message_id: str) -> list[str]:
        """Every loose file in `volume` that belongs to a message."""
        original = Entry("original", volume, message_id)
        entries = [Entry("message", volume, message_id), original]
        paths = [layout.bound_original(original)]
        for folder in self.role_folders(volume):
            paths.append(f"{folder}/{message_id}.ref")
            entries += self._entries_in(f"{folder}/{message_id}")
        paths += [entry.path for entry in entries + self.attachments(volume, message_id)]
        return [path for path in paths if self.blob(path) and layout.parse_path(path)]

    def role_folders(self, volume: int) -> dict[str, pygit2.Tree]:
        """A volume's loose folders of pointers and of markers, by path."""
        families = [layout.volume_root(volume) + family for family in ("roles", "peers")]
        paths = (
            f"{family}/{owner}/{name}"
            for family in families
            for owner in self.names(family)
            for name in ("inbox", "sent", "flags")
        )
        return {path: folder for path in paths if (folder := self.folder(path))}

    def loose_by_id(self, volume: int) -> Iterator[dict[Entry, Oid]]:
        """The loose files of each message in a volume, in order of id. No attachment is among them.

        A message's folders of markers are opened only when it is reached.
        """
        paths = defaultdict(list)
        for folder in (f"{layout.volume_root(volume)}mail", *self.role_folders(volume)):
            for name in self.names(folder):
                paths[name[:36]].append(f"{folder}/{name}")
        for message_id in sorted(paths):
            files: dict[Entry, Oid] = {}
            for path in paths[message_id]:
                entry, blob = layout.parse_path(path), self.blob(path)
                files |= {entry: blob} if entry and blob else self._entries_in(path)
            if files:
                yield files

    def loose_files(self, volume: int) -> Iterator[tuple[str, Oid]]:
        """Every file in a volume's folders, attachments and unknown ones among them."""
        for path, folder in self._volume_folders(volume).items():
            for file, _, blob in self.objects.diff(None, folder.id, prefix=f"{path}/"):
                assert blob is not None
                yield file, blob

    def attachment_volumes(self) -> list[int]:
        is_volume = re.compile(f"0000|{layout.VOLUME}").fullmatch
        return [int(name) for name in self.names("attachments") if is_volume(name)]

    def fingerprint(self, volume: int) -> str:
        """A name that changes with anything in a volume, and with any purge."""
        parts = [
            *((path, folder.id) for path, folder in self._volume_folders(volume).items()),
            *((file, self.bound.blobs[file]) for file in self.bound.volumes.get(volume, ())),
            (purged := self.folder("purged")) and purged.id,
        ]
        return str(pygit2.hash(repr(parts).encode()))

    def _volume_folders(self, volume: int) -> dict[str, pygit2.Tree]:
        paths = [layout.volume_root(volume) + name for name in _FAMILIES]
        paths.append(layout.attachments_folder(volume))
        return {path: folder for path in paths if (folder := self.folder(path))}

    def _entries_in(self, folder: str) -> dict[Entry, Oid]:
        paths = (f"{folder}/{name}" for name in self.names(folder))
        return {e: blob for p in paths if (e := layout.parse_path(p)) and (blob := self.blob(p))}
