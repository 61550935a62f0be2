"""A git object database in memory, for the runs that do without files of objects.

libgit2 still builds, hashes and parses every object. What is saved is compression and system calls.
"""

import hashlib
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import pygit2
from pygit2 import Oid
from pygit2.enums import ObjectType

from pibmo_relay.store import commits
from stress.git import git


@contextmanager
def objects_in_memory(bare: Path) -> Iterator[None]:
    """In the block, every repository reads and writes one database, which starts as `bare`'s."""
    backend, on_disk = _Backend(), pygit2.Odb(str(bare / "objects"))
    backend.objects.update((oid, on_disk.read(oid)) for oid in on_disk)
    odb = pygit2.Odb()
    odb.add_backend(backend, 1)

    class Repository(pygit2.Repository):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.set_odb(odb)

    with (
        mock.patch.object(pygit2, "Repository", Repository),
        mock.patch.object(commits, "_PACK_FROM", math.inf),
        # With no identity of the user's, the engine never has the git program make a commit.
        mock.patch.dict(os.environ, GIT_CONFIG_GLOBAL=os.devnull, EMAIL=""),
    ):
        yield


def write_pack(bare: Path, objects: Iterable[tuple[ObjectType, bytes]]) -> None:
    """Store `objects` in `bare`, uncompressed. libgit2's packer would look for deltas."""
    entries = [_entry_header(kind, len(data)) + zlib.compress(data, 0) for kind, data in objects]
    pack = b"".join([b"PACK", struct.pack(">II", 2, len(entries)), *entries])
    git(bare, "index-pack", "--stdin", stdin=pack + hashlib.sha1(pack).digest())


def _entry_header(kind: int, size: int) -> bytes:
    header = [kind << 4 | size & 0xF]
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


class _Backend(commits.MemoryBackend):
    def read_prefix_cb(self, oid: Oid) -> tuple[int, bytes, Oid]:
        """pygit2 reads everything this way. Nothing here asks with less than a whole id."""
        return *self.objects[oid], oid
