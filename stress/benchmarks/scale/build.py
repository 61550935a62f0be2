"""Turning made-up traffic into a bare remote, which is slow and so is kept in a cache."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pibmo_relay.model import layout
from pibmo_relay.model.roster import build_roster
from stress.benchmarks.scale.traffic import Shape, Traffic, Write, role_names
from stress.git import BRANCH, HarnessError, git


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
        return self.messages // layout.VOLUME_SIZE

    @property
    def folder(self) -> str:
        shape = "-".join(f"{name}{value}" for name, value in vars(self.shape).items())
        return f"{self.messages}x{self.roles}{'-flat' if self.flat else ''}-{shape}"


def cached_remote(cache: Path, spec: Spec) -> Path:
    """The bare repository for `spec`, built first if `cache` lacks it. Never write to it."""
    remote = cache / spec.folder / "remote.git"
    if not remote.exists():
        print(f"Building the store of {spec.label}", file=sys.stderr)
        scratch = remote.with_name("building.git")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        git(scratch, "init", "--quiet", "--bare", "--initial-branch=main")
        if spec.flat:
            _flatten(cached_remote(cache, spec._replace(flat=False)), scratch)
        else:
            _import(scratch, map(_commit, _writes(spec)))
        # A remote of this age has been packed by its host, and so has a bitmap index.
        git(scratch, "gc", "--quiet")
        scratch.rename(remote)
    return remote


def append(remote: Path, write: Write) -> None:
    """Commit on the remote's branch, as if a teammate had just pushed."""
    _import(remote, [f"reset {BRANCH}\nfrom {BRANCH}^0\n".encode(), _commit(write)])


def _import(remote: Path, stream: Iterable[bytes]) -> None:
    command = ["git", "fast-import", "--quiet", "--done"]
    with subprocess.Popen(command, cwd=remote, stdin=subprocess.PIPE) as importer:
        assert importer.stdin is not None
        importer.stdin.writelines(chain(stream, [b"done\n"]))
    if importer.returncode:
        raise HarnessError(f"git fast-import failed in {remote}")


def _flatten(source: Path, flat: Path) -> None:
    """Put all of `source`'s mail into one volume, in one commit.

    A commit for each write would have git hash a listing of every message each time, which takes
    hours. Having no history only makes the flat store, which is a baseline, quicker to clone.
    """
    alternates = flat / "objects" / "info" / "alternates"
    alternates.write_text(f"{source.resolve() / 'objects'}\n")
    version = git(flat, "hash-object", "-w", "--stdin", stdin=_version(layout.FLAT_VERSION))
    files = re.sub(r"\tvolumes/\d+/", "\t", git(source, "ls-tree", "-r", BRANCH)).splitlines()
    # In order, since git's index is an array and each insertion moves what follows it.
    files.sort(key=lambda line: line.partition("\t")[2])
    files.append(f"100644 blob {version}\t{layout.VERSION_FILE}\n")
    git(flat, "update-index", "--index-info", stdin="\n".join(files).encode())
    identity = ("-c", "user.name=Stress", "-c", "user.email=stress@example.invalid")
    commit = git(flat, *identity, "commit-tree", "-m", "Record", git(flat, "write-tree"))
    git(flat, "update-ref", BRANCH, commit)
    (flat / "index").unlink()
    git(flat, "repack", "-adq")
    alternates.unlink()


def _writes(spec: Spec) -> Iterator[Write]:
    roster = build_roster({"members": [{"role": role} for role in role_names(spec.roles)]})
    extra = {
        layout.VERSION_FILE: _version(layout.FLAT_VERSION),
        layout.ROSTER_FILE: roster.encode(),
    }
    has_volumes = False
    for write in Traffic(spec.shape, spec.messages, spec.roles):
        if not has_volumes and next(iter(write.files)).startswith("volumes/"):
            has_volumes, extra = True, {layout.VERSION_FILE: _version(layout.VOLUMES_VERSION)}
        yield write._replace(files=write.files | extra)
        extra = {}


def _version(name: str) -> bytes:
    return f"{name}\n".encode()


def _commit(write: Write) -> bytes:
    who = f"{write.author} <{write.author}@pibmo-relay.invalid>"
    head = f"commit {BRANCH}\ncommitter {who} {int(write.date.timestamp())} +0000\n"
    return f"{head}data 7\nRecord\n".encode() + b"".join(
        b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data)
        for path, data in write.files.items()
    )
