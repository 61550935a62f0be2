"""The store's files, parsed from the format's description and with none of the product's code."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from stress.history import ID

_PATH = re.compile(
    rf"(?P<volume>volumes/\d{{4,}}/)?(?:mail/(?P<mail>{ID})\.md"
    rf"|roles/(?P<role>[\w-]+)/(?:(?P<box>inbox|sent)/(?P<pointer>{ID})\.ref"
    rf"|flags/(?P<marker>{ID})/(?P<flag>[\w-]+)\.\d{{8}}T\d{{6}}Z))|purged/(?P<purged>{ID})"
)
_ATTACHMENT = re.compile(rf"attachments/(\d{{4,}})/({ID})\.(0|[1-9]\d*)")
_BOUND = re.compile(r"bound/(\d{4,})(?:\.[1-9]\d*)?\.jsonl")
_MAX_BOUND = 8 << 20
MALFORMED = (ValueError, TypeError, KeyError, AttributeError)
MARKERS = ("read", "archived")
POINTERS = ("inbox", "sent")


class Fact(NamedTuple):
    """What a file says, whichever volume it is in and whenever it was stamped.

    `what` is `mail`, a pointer, a marker or `purged`; or from the roster, `member` or `retired`.
    For an `attachment`, `role` is its number.
    """

    what: str
    id: str = ""
    role: str = ""


class File(NamedTuple):
    """One entry, under the path that it has or would have as a loose file."""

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
    def is_task(self) -> bool:
        return self.headers.get("expects") == "any"

    @property
    def attachments(self) -> list[tuple[str, int]]:
        """The name and size of each, as the header lists them."""
        try:
            listed = json.loads(self.headers.get("attachments", "[]"))
            return [(attachment["name"], attachment["size"]) for attachment in listed]
        except MALFORMED:
            return []

    @property
    def pointers(self) -> set[Fact]:
        """Those that must come with it."""
        sent = {Fact("sent", self.id, role) for role in self.addresses("from")}
        return sent | {Fact("inbox", self.id, role) for role in self.addresses("to", "cc")}


def parse_file(path: str, data: bytes) -> list[File] | None:
    """The entries in one file of the tree. None if it is malformed or of no known kind."""
    if match := _ATTACHMENT.fullmatch(path):
        return [File(Fact("attachment", match[2], match[3]), path, _folder(match[1]), data)]
    if match := _BOUND.fullmatch(path):
        try:
            return _unbind(_folder(match[1]), data)
        except MALFORMED:
            return None
    match = _PATH.fullmatch(path)
    if match is None:
        return None
    part = match.groupdict("")
    what = part["box"] or part["flag"] or ("purged" if part["purged"] else "mail")
    message_id = part["mail"] or part["pointer"] or part["marker"] or part["purged"]
    return [File(Fact(what, message_id, part["role"]), path, part["volume"], data)]


def _folder(volume: str) -> str:
    return f"volumes/{volume}/" if int(volume) else ""


def _unbind(volume: str, data: bytes) -> list[File]:
    """The loose files that a bound one stands for. It must be in the one form that is allowed."""
    lines = [json.loads(line) for line in data.split(b"\n")[:-1]]
    files, canonical = [], b""
    for line in sorted(lines, key=lambda line: str(line["id"])):
        message_id, text = line["id"], line["text"]
        lists = {name: sorted(set(line[name])) for name in ("pointers", "markers")}
        again = {"id": message_id, **lists, "text": text}
        canonical += json.dumps(again, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
        mail = File(Fact("mail", message_id), "", volume, text.encode())
        pointer = f"{message_id}\n{parse_mail(mail).headers['date']}\n".encode()
        loose = {f"mail/{message_id}.md": mail.data}
        loose |= {f"roles/{box}/{message_id}.ref": pointer for box in lists["pointers"]}
        for role, marker in (marker.split("/") for marker in lists["markers"]):
            loose[f"roles/{role}/flags/{message_id}/{marker}"] = b""
        for path, content in loose.items():
            if (parsed := parse_file(volume + path, content)) is None:
                raise ValueError(path)
            files += parsed
    if canonical != data or not 0 < len(data) <= _MAX_BOUND:
        raise ValueError("not in order, not compact, empty or too large")
    return files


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
    except MALFORMED:
        return None
    retired = {Fact("retired", role=m["role"]) for m in members if m.get("status") == "retired"}
    return frozenset(joined | retired)
