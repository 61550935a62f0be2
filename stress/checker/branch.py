"""A fresh clone of the remote, read with the git program and nothing of the product's."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stress.git import BRANCH, git, run_tool
from stress.remotes import REWOUND

_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PATH = re.compile(
    rf"(volumes/\d{{4,}}/)?(?:mail/({_ID})\.md"
    rf"|roles/([\w-]+)/(?:(inbox|sent)/({_ID})\.ref|flags/({_ID})/(\w+)\.\d{{8}}T\d{{6}}Z))"
)


class Fact(NamedTuple):
    """What a file says, whichever volume it is in and whenever it was stamped.

    `what` is `mail`, `inbox`, `sent`, `read`, `archived`, or `member` for a line of the roster.
    """

    what: str
    id: str = ""
    role: str = ""


class File(NamedTuple):
    path: str
    volume: str
    data: bytes


@dataclass(frozen=True)
class Mail:
    """A message. One whose file cannot be parsed has no headers."""

    id: str
    volume: str
    headers: dict[str, str]
    body: str

    def addresses(self, *names: str) -> tuple[str, ...]:
        return tuple(" ".join(self.headers.get(n, "") for n in names).replace(",", " ").split())

    @property
    def pointers(self) -> set[Fact]:
        """Those that must come with it."""
        sent = {Fact("sent", self.id, role) for role in self.addresses("from")}
        return sent | {Fact("inbox", self.id, role) for role in self.addresses("to", "cc")}


class Branch:
    """The files at the branch's tip, and which commit brought each of them.

    The history includes what a fault rewound.
    """

    def __init__(self, bare: Path, copy: Path) -> None:
        show_all = f"git -c 'transfer.hideRefs=!{REWOUND}' upload-pack"
        git(copy.parent, "clone", "-q", "--mirror", "--no-local", "-u", show_all, bare, copy)
        self.origin = bare
        self.path = copy
        self.tree = git(copy, "rev-parse", f"{BRANCH}^{{tree}}")
        self.files: dict[Fact, list[File]] = defaultdict(list)
        self.others: dict[str, bytes] = {}
        self.edits: list[str] = []
        self.added_by: dict[Fact, set[str]] = defaultdict(set)
        self._ancestors: dict[str, int] = {}
        self._bit: dict[str, int] = {}
        self._read_tip()
        self._read_history()
        self.mail = [
            _parse_mail(fact.id, file)
            for fact, files in self.files.items()
            if fact.what == "mail"
            for file in files
        ]

    def has(self, fact: Fact) -> bool:
        if fact.what == "member":
            return fact.role in _roles(self.others.get("team.json", b""))
        return fact in self.files

    def knows(self, commit: str) -> bool:
        return commit in self._bit

    def had(self, fact: Fact, tip: str) -> bool:
        """Whether `fact` had been added by the commit `tip`."""
        ancestors = self._ancestors.get(tip, 0)
        return any(ancestors & self._bit[commit] for commit in self.added_by.get(fact, ()))

    def _read_tip(self) -> None:
        rows = [row.split(None, 3) for row in git(self.path, "ls-tree", "-r", BRANCH).splitlines()]
        blobs = self._blobs({oid for _, _, oid, _ in rows})
        for _, _, oid, path in rows:
            if parsed := _parse_path(path):
                self.files[parsed[0]].append(File(path, parsed[1], blobs[oid]))
            else:
                self.others[path] = blobs[oid]

    def _read_history(self) -> None:
        log = git(
            self.path,
            *("log", "--reverse", "--topo-order", "--raw", "--no-abbrev", "--no-renames", "-m"),
            *("--format=%H %P", BRANCH, f"--glob={REWOUND}/*"),
        )
        commit, rosters = "", {}
        for line in filter(None, log.splitlines()):
            if not line.startswith(":"):
                commit, *parents = line.split()
                self._ancestors[commit] = self._bit.setdefault(commit, 1 << len(self._bit))
                for parent in parents:
                    self._ancestors[commit] |= self._ancestors[parent]
                continue
            *_, blob, status, path = line.split(None, 5)
            if path in ("team.json", ".relay-version") and status != "D":
                if path == "team.json":
                    rosters[commit] = blob
            elif status != "A":
                self.edits.append(f"{commit[:10]} {'deletes' if status == 'D' else 'edits'} {path}")
            elif parsed := _parse_path(path):
                self.added_by[parsed[0]].add(commit)
        blobs = self._blobs(rosters.values())
        for commit, blob in rosters.items():
            for role in _roles(blobs[blob]):
                self.added_by[Fact("member", role=role)].add(commit)

    def _blobs(self, oids: Iterable[str]) -> dict[str, bytes]:
        asked = "".join(f"{oid}\n" for oid in oids).encode()
        stream = io.BytesIO(run_tool(self.path, "git", "cat-file", "--batch", stdin=asked))
        blobs = {}
        while header := stream.readline().split():
            blobs[header[0].decode()] = stream.read(int(header[2]) + 1)[:-1]
        return blobs


def _parse_path(path: str) -> tuple[Fact, str] | None:
    match = _PATH.fullmatch(path)
    if match is None:
        return None
    volume, mail, role, box, pointer, marker, flag = match.groups("")
    return Fact(box or flag or "mail", mail or pointer or marker, role), volume


def _parse_mail(message_id: str, file: File) -> Mail:
    text = file.data.decode(errors="replace")
    head, closed, body = text.removeprefix("---\n").partition("\n---\n")
    lines = head.split("\n") if closed and text.startswith("---\n") else []
    return Mail(message_id, file.volume, dict(line.partition(": ")[::2] for line in lines), body)


def _roles(roster: bytes) -> set[str]:
    try:
        return {member["role"] for member in json.loads(roster)["members"]}
    except (ValueError, KeyError):
        return set()
