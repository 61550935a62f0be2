"""The store's files, parsed from the format's description and with none of the product's code."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from stress.history import ID

_PATH = re.compile(
    rf"(?P<volume>volumes/\d{{4,}}/)?(?:mail/(?P<mail>{ID})\.md"
    rf"|roles/(?P<role>[\w-]+)/(?:(?P<box>inbox|sent)/(?P<pointer>{ID})\.ref"
    rf"|flags/(?P<marker>{ID})/(?P<flag>\w+)\.\d{{8}}T\d{{6}}Z))|purged/(?P<purged>{ID})"
)
MARKERS = ("read", "archived")
POINTERS = ("inbox", "sent")


class Fact(NamedTuple):
    """What a file says, whichever volume it is in and whenever it was stamped.

    `what` is `mail`, a pointer, a marker or `purged`; or from the roster, `member` or `retired`.
    """

    what: str
    id: str = ""
    role: str = ""


class File(NamedTuple):
    fact: Fact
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


def parse_file(path: str, data: bytes) -> list[File] | None:
    """The entries in one file of the tree. None if it is of no known kind."""
    match = _PATH.fullmatch(path)
    if match is None:
        return None
    part = match.groupdict("")
    what = part["box"] or part["flag"] or ("purged" if part["purged"] else "mail")
    message_id = part["mail"] or part["pointer"] or part["marker"] or part["purged"]
    return [File(Fact(what, message_id, part["role"]), path, part["volume"], data)]


def parse_mail(file: File) -> Mail:
    text = file.data.decode(errors="replace")
    head, closed, body = text.removeprefix("---\n").partition("\n---\n")
    lines = head.split("\n") if closed and text.startswith("---\n") else []
    return Mail(file.fact.id, file.volume, dict(line.partition(": ")[::2] for line in lines), body)


def parse_roster(data: bytes) -> frozenset[Fact] | None:
    """Who has joined, and who of them has retired. None if it is broken."""
    try:
        members = json.loads(data)["members"]
        joined = {Fact("member", role=member["role"]) for member in members}
    except (ValueError, KeyError, TypeError):
        return None
    retired = {Fact("retired", role=m["role"]) for m in members if m.get("status") == "retired"}
    return frozenset(joined | retired)
