"""Reading the bound files of one commit."""

import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pygit2
from pygit2 import Oid

from pibmo_relay.model.bound import (
    BOUND_FOLDER,
    MAX_BOUND_FILE,
    BoundPath,
    decode_line,
    parse_bound_path,
    split_lines,
)
from pibmo_relay.model.layout import Entry
lazy from pibmo_relay.store.catalogue import Catalogue

# A volume with up to this many files is searched without the catalogue.
_FEW_FILES = 2
# So many files stay parsed however large they are, and more if all fit in so many bytes.
_KEPT_FILES = 4
_KEPT_BYTES = 2 << 20


class BoundFile:
    """One file's lines by id. Each is parsed when it is first asked for."""

    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self.lines = split_lines(data)
        self._entries: dict[tuple[int, str], dict[Entry, bytes]] = {}

    def entries(self, volume: int, message_id: str) -> dict[Entry, bytes]:
        """The files that a message's line stands for; none if it is missing or malformed."""
        if (volume, message_id) not in self._entries:
            found = {}
            with suppress(KeyError, ValueError):
                found = decode_line(self.lines[message_id]).entries(volume)
            self._entries[volume, message_id] = found
        return self._entries[volume, message_id]


class BoundCache:
    """What all of a repository's snapshots share: bound files never change under one id."""

    def __init__(self, read: Callable[[Oid, int], bytes], git_dir: Path) -> None:
        self._read = read
        self._git_dir = git_dir
        self._files: dict[Oid, BoundFile] = {}
        self._bytes = 0
        self._folders: dict[Oid | None, BoundFiles] = {}

    def folder(self, tree: pygit2.Tree | None) -> BoundFiles:
        key = None if tree is None else tree.id
        if key not in self._folders:
            if len(self._folders) > 4:
                self._folders.clear()
            self._folders[key] = BoundFiles(self, tree)
        return self._folders[key]

    @cached_property
    def catalogue(self) -> Catalogue:
        path = self._git_dir / "relay" / "bound.sqlite"
        return Catalogue(path, lambda blob: self.file(blob).lines)

    def file(self, blob: Oid) -> BoundFile:
        """One that is over the limit has no lines. Those used last are kept, by their size."""
        if (found := self._files.pop(blob, None)) is None:
            try:
                found = BoundFile(self._read(blob, MAX_BOUND_FILE))
            except ValueError:
                found = BoundFile(b"")
            self._bytes += found.size
            while self._bytes > _KEPT_BYTES and len(self._files) >= _KEPT_FILES:
                self._bytes -= self._files.pop(next(iter(self._files))).size
        self._files[blob] = found
        return found


class BoundFiles:
    """The folder `bound/` as of one commit."""

    def __init__(self, cache: BoundCache, tree: pygit2.Tree | None) -> None:
        self._cache = cache
        self._tree = tree
        self.blobs: dict[BoundPath, Oid] = {}
        self.volumes: dict[int, list[BoundPath]] = {}
        for item in tree or ():
            name = (item.raw_name or b"").decode(errors="replace")
            if stat.S_ISREG(item.filemode) and (file := parse_bound_path(f"{BOUND_FOLDER}/{name}")):
                self.blobs[file] = item.id
                self.volumes.setdefault(file.volume, []).append(file)
        self.newest = max(self.volumes, default=-1)

    def open(self, file: BoundPath) -> BoundFile:
        return self._cache.file(self.blobs[file])

    def holding(self, message_id: str, volume: int | None = None) -> list[BoundPath]:
        """The files, of one volume or of all, that have a line with this id."""
        files = self.blobs if volume is None else self.volumes.get(volume, ())
        if len(files) > _FEW_FILES:
            assert self._tree is not None
            files = self._cache.catalogue.find(message_id, self._tree.id, self.blobs)
        return [
            file
            for file in files
            if volume in (None, file.volume) and message_id in self.open(file).lines
        ]

    def entries(self, volume: int, message_id: str) -> dict[Entry, bytes]:
        """The bound files of a message: itself, its pointers and its markers."""
        if volume in self.volumes:
            for file in self.holding(message_id, volume):
                if found := self.open(file).entries(volume, message_id):
                    return found
        return {}

    def read_through(self, volumes: list[int]) -> Iterator[tuple[BoundPath, dict[str, bytes]]]:
        """The lines of each file of these volumes. The catalogue learns them on the way."""
        for volume in volumes:
            for file in sorted(self.volumes[volume]):
                yield file, self.open(file).lines
                self._cache.catalogue.note(file, self.blobs[file])
        if volumes:
            self._cache.catalogue.save()
