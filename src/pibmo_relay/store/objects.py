"""Reading git objects: trees, blobs, and the difference between two trees."""

import re
import stat
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2 import Oid as Oid

from pibmo_relay.model.clock import Clock, system_clock
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.layout import VOLUME_SIZE
from pibmo_relay.store.bound_files import BoundCache

_TREE_ENTRY = re.compile(rb"[0-7]+ [^\0]+\0.{20}", re.DOTALL)

# The format goes seven levels deep. Anything below that is somebody else's.
_MAX_DEPTH = 8


class Delta(NamedTuple):
    """A regular file that differs between two trees. None means absent on that side."""

    path: str
    old: Oid | None
    new: Oid | None


def blob_id(content: bytes | Oid) -> Oid:
    return pygit2.hash(content) if isinstance(content, bytes) else content


class Objects:
    """A repository's object database. A missing object raises, and is not a missing file."""

    def __init__(self, repo: pygit2.Repository, clock: Clock = system_clock) -> None:
        self.repo = repo
        self.clock = clock
        self._read = repo.odb.read
        # libgit2 caches no tree over 4 KiB, and a volume's listings are about 70.
        self.tree = lru_cache(maxsize=256)(self._load_tree)
        self._entries = lru_cache(maxsize=128)(self._load_entries)
        self.bound = BoundCache(self.read, Path(repo.path))

    @cached_property
    def volume_size(self) -> int:
        """The messages with which a volume is full: git's setting `relay.volumeSize`, if any."""
        size = str([VOLUME_SIZE, *self.repo.config.get_multivar("relay.volumeSize")][-1])
        if not re.fullmatch("[1-9][0-9]{0,8}", size):
            raise RelayError(
                "bad_setting", f"git's setting relay.volumeSize is {size!r}, not a number above 0."
            )
        return int(size)

    def _load_tree(self, oid: Oid) -> pygit2.Tree:
        tree = self.repo.get(oid)
        if not isinstance(tree, pygit2.Tree):
            raise DamagedError(f"the tree {oid} is missing")
        return tree

    def commit(self, oid: Oid) -> pygit2.Commit:
        commit = self.repo.get(oid)
        if not isinstance(commit, pygit2.Commit):
            raise DamagedError(f"the commit {oid} is missing")
        return commit

    def subtree(self, tree: pygit2.Tree | None, name: str) -> pygit2.Tree | None:
        if tree is None or name not in tree:
            return None
        child = tree[name]
        return self.tree(child.id) if isinstance(child, pygit2.Tree) else None

    def size(self, content: bytes | Oid) -> int:
        return len(content) if isinstance(content, bytes) else self.repo.odb.read_header(content)[1]

    def read(self, content: bytes | Oid, limit: int) -> bytes:
        """A blob's bytes. Raises ValueError, without loading it, if it is over `limit` bytes."""
        size = self.size(content)
        if size > limit:
            raise ValueError(f"it is {size:,} bytes, over the limit of {limit:,}")
        return content if isinstance(content, bytes) else self._read(content)[1]

    def write_blob(self, data: bytes) -> Oid:
        """Store `data` and read it back: libgit2 takes even a crash's empty file for the object."""
        blob = self.repo.create_blob(data)
        self._read(blob)
        return blob

    def diff(
        self, old: Oid | None, new: Oid | None, *, removals: bool = True, prefix: str = ""
    ) -> Iterator[Delta]:
        """The files that differ between two trees. Symlinks and submodules count as absent.

        The cost follows the size of the change, because equal subtrees are never opened;
        libgit2's own diff visits every file. Without `removals`, files only in `old` are skipped.
        """
        if old == new or prefix.count("/") >= _MAX_DEPTH:
            return
        before, after = self._entries(old), self._entries(new)
        came = dict(map(_parse_entry, after - before))
        gone = dict(map(_parse_entry, before - after)) if came or removals else {}
        for name in sorted(came.keys() | gone.keys() if removals else came):
            old_file, old_tree = gone.get(name, (None, None))
            new_file, new_tree = came.get(name, (None, None))
            if old_file != new_file and (removals or new_file):
                yield Delta(prefix + name, old_file, new_file)
            if new_tree or (old_tree and removals):
                yield from self.diff(
                    old_tree, new_tree, removals=removals, prefix=f"{prefix}{name}/"
                )

    def _load_entries(self, tree: Oid | None) -> frozenset[bytes]:
        return frozenset(_TREE_ENTRY.findall(self._read(tree)[1]) if tree else ())


@lru_cache(maxsize=4096)
def _parse_entry(raw: bytes) -> tuple[str, tuple[Oid | None, Oid | None]]:
    """A raw tree entry as its name, with its id in the first place for a file, else the second."""
    digits, _, name = raw[:-21].partition(b" ")
    mode, oid = int(digits, 8), Oid(raw=raw[-20:])
    ids = (oid if stat.S_ISREG(mode) else None, oid if stat.S_ISDIR(mode) else None)
    return name.decode(errors="surrogateescape"), ids
