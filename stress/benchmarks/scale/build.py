"""Turning made-up traffic into a bare remote, which is slow and so is kept in a cache."""

import shutil
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from hashlib import sha1
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pibmo_relay.model import layout
from pibmo_relay.model.bound import BoundPath, Line, short_name
from pibmo_relay.model.gate import gated_version
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.roster import build_roster
from stress.benchmarks.scale.traffic import Shape, Traffic, role_names
from stress.git import BRANCH, HarnessError, git
from stress.options import say

# As the product has them.
_LOOSE_VOLUMES = 2
_BOUND_FILE = 1 << 20
# A volume is written out when this many have followed it. By then it has nearly all its markers.
_SETTLED_AFTER = 20
_WHOLE_HISTORY_UP_TO = 200_000


class Spec(NamedTuple):
    """One store to measure. A `flat` one holds the same mail without volumes."""

    messages: int
    roles: int
    shape: Shape
    flat: bool = False

    @property
    def label(self) -> str:
        return f"{self.messages:,} messages, {self.roles} roles" + (", flat" if self.flat else "")

    @property
    def newest_volume(self) -> int:
        return (self.messages - 1) // layout.VOLUME_SIZE

    @property
    def folder(self) -> str:
        shape = "-".join(f"{name}{value}" for name, value in vars(self.shape).items())
        return f"{self.messages}x{self.roles}{'-flat' if self.flat else ''}-{shape}"


def cached_remote(cache: Path, spec: Spec) -> Path:
    """The bare repository for `spec`, built first if `cache` lacks it. Never write to it."""
    remote = cache / spec.folder / "remote.git"
    if not remote.exists():
        say(f"Building the store of {spec.label}")
        scratch = remote.with_name("building.git")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        git(scratch, "init", "--quiet", "--bare", "--initial-branch=main")
        if spec.flat:
            _build_flat(spec, scratch)
        else:
            _import(scratch, _history(spec))
        # A remote of this age has been packed by its host, and so has a bitmap index.
        git(scratch, "-c", "core.bigFileThreshold=256k", "gc", "--quiet")
        scratch.rename(remote)
    return remote


def append(remote: Path, author: str, date: datetime, files: dict[str, bytes]) -> None:
    """Commit on the remote's branch, as if a teammate had just pushed."""
    _import(remote, [f"reset {BRANCH}\nfrom {BRANCH}^0\n".encode(), _commit(author, date, files)])


def _import(remote: Path, stream: Iterable[bytes]) -> None:
    command = ["git", "fast-import", "--quiet", "--done", "--big-file-threshold=256k"]
    with subprocess.Popen(command, cwd=remote, stdin=subprocess.PIPE) as importer:
        assert importer.stdin is not None
        importer.stdin.writelines(chain(stream, [b"done\n"]))
    if importer.returncode:
        raise HarnessError(f"git fast-import failed in {remote}")


def _history(spec: Spec) -> Iterator[bytes]:
    """A commit for each write, ending in the tree that the product would have made.

    What is bound by then goes straight into bound files, and the commits that would have held it
    loose are empty, or in the largest stores left out. Markers that came late stay loose if they
    came during the newest volume.
    """
    first_loose = spec.newest_volume + 1 - _LOOSE_VOLUMES
    version = gated_version(["bound-volumes"]) if first_loose > 0 else layout.FLAT_VERSION
    if spec.newest_volume == 1:
        version = layout.VOLUMES_VERSION
    files = _root_files(spec, version)
    unbound: dict[int, dict[str, dict[Entry, bytes]]] = defaultdict(lambda: defaultdict(dict))
    reached = 0
    for write in Traffic(spec.shape, spec.messages, spec.roles):
        for entry, data in write.files.items():
            reached = max(reached, entry.volume)
            waits = entry.kind == "message" or entry.volume in unbound
            if entry.volume < first_loose and waits:
                unbound[entry.volume][entry.id][entry] = data
            else:
                files[entry.path] = data
        settled = first_loose if reached == spec.newest_volume else reached - _SETTLED_AFTER
        for volume in [volume for volume in unbound if volume < settled]:
            files |= _bound_files(volume, unbound.pop(volume))
        if files or spec.messages <= _WHOLE_HISTORY_UP_TO:
            yield _commit(write.author, write.date, files)
            files = {}


def _bound_files(volume: int, messages: dict[str, dict[Entry, bytes]]) -> dict[str, bytes]:
    parts = [bytearray()]
    for message_id, files in sorted(messages.items()):
        pointers, markers = (
            sorted(short_name(entry) for entry in files if entry.kind == kind)
            for kind in ("pointer", "marker")
        )
        text = files[Entry("message", volume, message_id)].decode()
        line = Line(message_id, pointers, markers, text).encode() + b"\n"
        if parts[-1] and len(parts[-1]) + len(line) > _BOUND_FILE:
            parts.append(bytearray())
        parts[-1] += line
    return {BoundPath(volume, number).path: bytes(part) for number, part in enumerate(parts)}


def _build_flat(spec: Spec, flat: Path) -> None:
    """The same traffic in one volume, in one commit.

    A commit for each write would have git hash a listing of every message each time, which takes
    hours. Having no history only makes the flat store, which is a baseline, quicker to clone.
    """
    files = _root_files(spec, layout.FLAT_VERSION)
    for write in Traffic(spec.shape, spec.messages, spec.roles):
        files |= {entry._replace(volume=0).path: data for entry, data in write.files.items()}
    _import(flat, (b"blob\ndata %d\n%s\n" % (len(data), data) for data in files.values()))
    # In order, since git's index is an array and each insertion moves what follows it.
    listing = "".join(
        f"100644 blob {sha1(b'blob %d%c%s' % (len(data), 0, data)).hexdigest()}\t{path}\n"
        for path, data in sorted(files.items())
    )
    git(flat, "update-index", "--index-info", stdin=listing.encode())
    identity = ("-c", "user.name=Stress", "-c", "user.email=stress@example.invalid")
    commit = git(flat, *identity, "commit-tree", "-m", "Record", git(flat, "write-tree"))
    git(flat, "update-ref", BRANCH, commit)
    (flat / "index").unlink()


def _root_files(spec: Spec, version: str) -> dict[str, bytes]:
    roster = build_roster({"members": [{"role": role} for role in role_names(spec.roles)]})
    return {
        layout.VERSION_FILE: f"{version}\n".encode(),
        layout.ROSTER_FILE: roster.encode(),
        ".relay-id": f"{uuid.uuid4()}\n".encode(),
        ".relay-auto-upgrade": b"",
    }


def _commit(author: str, date: datetime, files: dict[str, bytes]) -> bytes:
    who = f"{author} <{author}@pibmo-relay.invalid>"
    head = f"commit {BRANCH}\ncommitter {who} {int(date.timestamp())} +0000\n"
    return f"{head}data 7\nRecord\n".encode() + b"".join(
        b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data)
        for path, data in files.items()
    )
