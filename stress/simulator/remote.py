"""What git's server does with a push: a quarantine, hooks, and a compare-and-swap for each ref."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2 import Oid
from pygit2.enums import ObjectType

from pibmo_relay.sync.transport import Update
from stress.git import BRANCH, REWOUND

Objects = dict[bytes, tuple[ObjectType, bytes]]
"""The kind and content of git objects, by their raw ids."""
Hook = Callable[[Sequence[Update]], str | None]
"""Returns what it says to the client if it declines."""

_TREE_ENTRY = re.compile(rb"[0-7]+ [^\0]+\0(.{20})", re.DOTALL)
_COMMIT_LINK = re.compile(rb"^(?:tree|parent) ([0-9a-f]{40})$", re.MULTILINE)


class Reply(NamedTuple):
    """Git's reason for each ref that it `rejected`, and what else it `said`."""

    rejected: dict[str, str]
    said: str = ""


class Server:
    """A bare repository. Its objects are on disk, and its refs in memory until `save`."""

    def __init__(self, bare: Path) -> None:
        self.bare = bare
        self.repo = pygit2.Repository(str(bare))
        self.refs = {ref.name: ref.peel().id for ref in self.repo.references.objects}
        self.pre_receive: list[Hook] = []
        """Each sees a whole push, and can decline all of it."""
        self.update: list[Hook] = []
        """Each sees one ref at a time."""
        self.max_bytes = 0
        self.locked: set[str] = set()
        self.received = 0
        """The bytes in all the pushes that were stored."""
        self._odb = self.repo.odb
        self.stored = {oid.raw for oid in self._odb}
        self._published: set[bytes] = set()
        self._quarantine: Objects = {}

    def tip(self) -> str:
        return str(self.refs[BRANCH])

    def advertise(self) -> dict[str, Oid]:
        return {ref: oid for ref, oid in sorted(self.refs.items()) if not ref.startswith(REWOUND)}

    def lacks(self, source: pygit2.Odb, updates: Sequence[Update]) -> Objects:
        """The objects that a client must send with `updates`."""
        wanted = [update.new.raw for update in updates if update.new]
        return _walk(wanted, self.stored, lambda raw: source.read(Oid(raw=raw)))

    def receive(self, updates: Sequence[Update], objects: Objects, *, atomic: bool) -> Reply:
        """Each update's `old` is what the client saw advertised."""
        refs = [update.ref for update in updates]
        if self.max_bytes and size_of(objects) > self.max_bytes:
            said = "fatal: pack exceeds maximum allowed size"
            return Reply(dict.fromkeys(refs, "unpacker error"), said)
        self._quarantine = objects
        if words := _first(hook(updates) for hook in self.pre_receive):
            return Reply(dict.fromkeys(refs, "pre-receive hook declined"), words)
        self.received += size_of(objects)
        for raw, (kind, data) in objects.items():
            if raw not in self.stored:
                self.stored.add(raw)
                self._odb.write(kind, data)

        rejected, said = {}, ""
        for update in updates:
            if words := _first(hook([update]) for hook in self.update):
                rejected[update.ref], said = "hook declined", words
        if atomic and rejected:
            return Reply(dict.fromkeys(refs, "atomic push failure") | rejected, said)
        for update in updates:
            if update.ref not in rejected and not self._can_swap(update):
                rejected[update.ref] = "failed to update ref" if update.new else "failed to delete"
                said += f"\nerror: cannot lock ref '{update.ref}'"
        if atomic and rejected:
            return Reply(dict.fromkeys(refs, "atomic transaction failed"), said)
        for ref, new, _ in updates:
            if ref not in rejected:
                self._move(ref, new)
        return Reply(rejected, said)

    def new_files(self, commit: Oid) -> list[bytes]:
        """For a hook: the files that `commit` has, and that the branch has never had."""
        self._published.update(_walk([self.refs[BRANCH].raw], self._published, self._read))
        found = _walk([commit.raw], self._published, self._read)
        return [data for kind, data in found.values() if kind == ObjectType.BLOB]

    def ancestors(self, commit: Oid, most: int) -> list[Oid]:
        """`commit` and its first parents, newest first."""
        line = [commit]
        while len(line) < most and (parents := self.repo[line[-1]].peel(pygit2.Commit).parent_ids):
            line.append(parents[0])
        return line

    def reachable(self) -> Objects:
        return _walk([oid.raw for oid in self.refs.values()], set(), self._read)

    def save(self) -> None:
        for ref, oid in self.refs.items():
            self.repo.references.create(ref, oid, force=True)

    def _can_swap(self, update: Update) -> bool:
        unconditional = update.new is None and update.old is None
        matches = unconditional or self.refs.get(update.ref) == update.old
        return matches and update.ref not in self.locked

    def _move(self, ref: str, new: Oid | None) -> None:
        if new:
            self.refs[ref] = new
        else:
            self.refs.pop(ref, None)

    def _read(self, raw: bytes) -> tuple[ObjectType, bytes]:
        return self._quarantine.get(raw) or self._odb.read(Oid(raw=raw))


def size_of(objects: Objects) -> int:
    return sum(len(data) for _, data in objects.values())


def _first(words: Iterator[str | None]) -> str | None:
    return next(filter(None, words), None)


def _walk(
    wanted: list[bytes], known: set[bytes], read: Callable[[bytes], tuple[ObjectType, bytes]]
) -> Objects:
    """All that `wanted` leads to, short of what is `known`."""
    found: Objects = {}
    while wanted:
        raw = wanted.pop()
        if raw not in known and raw not in found:
            kind, data = found[raw] = read(raw)
            if kind == ObjectType.TREE:
                wanted += [entry for entry in _TREE_ENTRY.findall(data) if entry not in known]
            elif kind == ObjectType.COMMIT:
                links = _COMMIT_LINK.findall(data.partition(b"\n\n")[0])
                wanted += [bytes.fromhex(link.decode()) for link in links]
    return found
