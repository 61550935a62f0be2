"""The remote's branch and its whole history, read with the git program."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stress.checker.files import Fact, File, Mail, parse_file, parse_mail, parse_roster
from stress.git import BRANCH, REWOUND, git, run_tool


class Change(NamedTuple):
    """One path in one commit. None is a file that is not there."""

    commit: str
    path: str
    old: bytes | None
    new: bytes | None


class Branch:
    """The files at the tip, and what each commit held, those that a fault rewound included.

    Given a `copy`, it reads a fresh clone made there, which shows that the remote can be cloned.
    """

    def __init__(self, bare: Path, copy: Path | None = None) -> None:
        if copy:
            show_all = f"git -c 'transfer.hideRefs=!{REWOUND}' upload-pack"
            git(copy.parent, "clone", "-q", "--mirror", "--no-local", "-u", show_all, bare, copy)
        self.origin = bare
        self.path = copy or bare
        self.tip, self.tree = git(self.path, "rev-parse", BRANCH, f"{BRANCH}^{{tree}}").split()
        self.files: dict[Fact, list[File]] = defaultdict(list)
        self.others: dict[str, bytes] = {}
        """The files at the tip that hold no entries."""
        self.bound: list[str] = []
        """The bound files at the tip."""
        self.other_changes: list[Change] = []
        self.ever: dict[str, Mail] = {}
        """Every message that any commit held."""
        self.added_by: dict[Fact, set[str]] = defaultdict(set)
        self.removals: list[tuple[str, File]] = []
        """Each entry that a commit dropped or changed. Moving one into another file is neither."""
        self.undone: list[tuple[str, Fact]] = []
        """Each fact that a commit's roster lacks, although the last sound one had it."""
        self.parents: dict[str, str] = {}
        self._bit: dict[str, int] = {}
        self._ancestors: dict[str, int] = {"": 0}
        self._rosters: dict[str, frozenset[Fact]] = {"": frozenset()}
        self._copies: dict[Fact, list[tuple[int, int]]] = defaultdict(list)
        self._parsed: dict[tuple[str, bytes], list[File] | None] = {}
        self._read()
        self.mail = [parse_mail(f) for k, v in self.files.items() if k.what == "mail" for f in v]

    def has(self, fact: Fact) -> bool:
        return self.holds(fact, self.tip)

    def knows(self, commit: str) -> bool:
        return commit in self._bit

    def descends(self, commit: str, ancestor: str) -> bool:
        return bool(self._ancestors.get(commit, 0) & self._bit.get(ancestor, 0))

    def had(self, fact: Fact, commit: str) -> bool:
        """Whether `commit` or one of its ancestors held `fact`."""
        return any(self.descends(commit, adder) for adder in self.added_by.get(fact, ()))

    def arrivals(self, fact: Fact) -> set[str]:
        """The commits that added `fact` and were not rewound."""
        return {adder for adder in self.added_by.get(fact, ()) if self.descends(self.tip, adder)}

    def holds(self, fact: Fact, commit: str) -> bool:
        if not fact.id:
            return fact in self.roster(commit)
        ancestors = self._ancestors.get(commit, 0)
        return sum(more for bit, more in self._copies.get(fact, ()) if ancestors & bit) > 0

    def roster(self, commit: str) -> frozenset[Fact]:
        """The last sound one as of `commit`."""
        return self._rosters.get(commit, frozenset())

    def _read(self) -> None:
        log = git(
            self.path,
            *("log", "--reverse", "--topo-order", "--first-parent", "--raw", "--no-abbrev"),
            *("--no-renames", "--root", "--format=%H %P", BRANCH, f"--glob={REWOUND}/*"),
        )
        rows: dict[str, list[list[str]]] = {}
        for line in filter(None, log.splitlines()):
            if not line.startswith(":"):
                commit, parent, *_ = [*line.split(), ""]
                self.parents[commit], rows[commit] = parent, []
            else:
                rows[commit].append(line.split(None, 5)[2:])
        blobs = self._blobs({oid for each in rows.values() for row in each for oid in row[:2]})
        tree: dict[str, bytes | None] = {}
        changes = {
            commit: [Change(commit, path, blobs.get(a), blobs.get(b)) for a, b, _, path in each]
            for commit, each in rows.items()
        }
        for commit, made in changes.items():
            self._follow(commit, made)
        for commit, made in changes.items():
            if self.descends(self.tip, commit):
                tree |= {change.path: change.new for change in made}
        for path, data in tree.items():
            files = self._parse(path, data)
            if files is None and data is not None:
                self.others[path] = data
            if files and path.startswith("bound/"):
                self.bound.append(path)
            for file in files or ():
                self.files[file.fact].append(file)

    def _follow(self, commit: str, changes: list[Change]) -> None:
        parent, bit = self.parents[commit], 1 << len(self._bit)
        self._bit[commit] = bit
        self._ancestors[commit] = self._ancestors[parent] | bit
        before = roster = self._rosters[parent]
        difference: Counter[File] = Counter()
        for change in changes:
            old, new = self._parse(change.path, change.old), self._parse(change.path, change.new)
            difference.update(new or ())
            difference.subtract(old or ())
            if old is None or new is None:
                self.other_changes.append(change)
            if (
                change.path == "team.json"
                and (sound := parse_roster(change.new or b"")) is not None
            ):
                roster = sound
        self._rosters[commit] = roster
        self.undone += [(commit, fact) for fact in sorted(before - roster)]
        for fact in roster - before:
            self.added_by[fact].add(commit)
        for file, more in difference.items():
            if more:
                self._copies[file.fact].append((bit, more))
            if more < 0:
                self.removals.append((commit, file))
            elif more and not self.holds(file.fact, parent):
                self.added_by[file.fact].add(commit)
                if file.fact.what == "mail":
                    self.ever[file.fact.id] = parse_mail(file)

    def _parse(self, path: str, data: bytes | None) -> list[File] | None:
        if data is None:
            return []
        if (path, data) not in self._parsed:
            self._parsed[path, data] = parse_file(path, data)
        return self._parsed[path, data]

    def _blobs(self, oids: Iterable[str]) -> dict[str, bytes]:
        asked = "".join(f"{oid}\n" for oid in oids if oid.strip("0")).encode()
        stream = io.BytesIO(run_tool(self.path, "git", "cat-file", "--batch", stdin=asked))
        blobs = {}
        while header := stream.readline().split():
            blobs[header[0].decode()] = stream.read(int(header[2]) + 1)[:-1]
        return blobs
