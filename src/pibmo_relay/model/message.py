"""A message, and its bytes in the store."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ADDRESS, ID, ROLE, Entry, is_peer, is_random, parse_date

TYPES = ("info", "request", "report", "ack", "ping")
BODILESS = ("ack", "ping")
PRIORITIES = ("low", "normal", "high", "urgent")
_URGENCY = {priority: rank for rank, priority in enumerate(reversed(PRIORITIES))}

# Seconds for which `ask` and `wait` wait for mail.
DEFAULT_WAIT = 600.0

MAX_BODY = 1 << 20
MAX_SUBJECT = 998
MAX_HEADER = 1 << 18
MAX_FILE = MAX_BODY + MAX_HEADER
MAX_ORIGINAL = 16 << 20
# For all of one message's attachments together.
MAX_ATTACHED = 10 << 20
MAX_ATTACHMENTS = 100
MAX_ATTACHMENT_NAME = 255

KEYS = frozenset(
    ("id", "from", "to", "cc", "subject", "type", "priority", "thread", "in_reply_to", "date")
)

_FRAME = re.compile(r"---\r?\n(.*?)\r?\n---(?:\r?\n|\Z)", re.DOTALL)
# What `encode_header` writes for most mail. Indexing a large store is mostly parsing this.
_WHO = f"(?:{ROLE}|{ADDRESS})"
_USUAL = (
    rf"---\nid: ({ID})\nfrom: ({_WHO})\nto: ({_WHO}(?:, {_WHO})*)\n(?:cc: ({_WHO}(?:, {_WHO})*)\n)?"
    r"subject: ([^\n\r\0]*)\ntype: ([a-z]+)\npriority: ([a-z]+)\n(?:expects: (each|any)\n)?"
    rf"thread: ({ID})\n(?:in_reply_to: ({ID})\n)?date: ([0-9T:.Z-]+)\n---\n"
)
_NOT_IN_A_NAME = "[\x00-\x1f\x7f\ud800-\udfff]"
_is_id = re.compile(ID).fullmatch
_is_address = re.compile(f"{ROLE}|{ADDRESS}").fullmatch


class Attachment(NamedTuple):
    """A file that comes with a message. `name` is the sender's text, and never a path to use."""

    name: str
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Header:
    """All of a message but its body. `headers` holds the lines that the format does not name.

    `expects` says who must answer a request: `each` recipient, or `any` one, which makes it a task.
    """

    id: str
    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...] = ()
    subject: str
    type: str = "info"
    priority: str = "normal"
    thread: str
    in_reply_to: str | None = None
    date: datetime
    headers: tuple[tuple[str, str], ...] = ()
    attachments: tuple[Attachment, ...] = ()
    expects: str | None = None

    @property
    def recipients(self) -> tuple[str, ...]:
        """Everyone in `to` and `cc`, once each."""
        return tuple(dict.fromkeys(self.to + self.cc))

    def as_json(self) -> dict[str, Any]:
        """The documented JSON form. It never includes the body."""
        return {
            "id": self.id,
            "thread": self.thread,
            "in_reply_to": self.in_reply_to,
            "from": self.sender,
            "to": list(self.to),
            "cc": list(self.cc),
            "subject": self.subject,
            "type": self.type,
            "priority": self.priority,
            "date": format_date(self.date),
            **({"headers": dict(self.headers)} if self.headers else {}),
            **({"attachments": _listed(self.attachments)} if self.attachments else {}),
            **({"task": True} if (self.type, self.expects) == ("request", "any") else {}),
        }


@dataclass(frozen=True, kw_only=True, slots=True)
class Message(Header):
    """A whole message. The body is exactly what the sender gave."""

    body: str

    def as_json_with_body(self) -> dict[str, Any]:
        return {**self.as_json(), "body": self.body}


def is_repeat(one: Message, other: Message) -> bool:
    """Whether two copies with one id are the same message, though made on different clones."""

    def essence(message: Message) -> Message:
        message = replace(message, date=one.date, expects=None)
        if is_random(message.id):
            return message
        # A keyed id names a group and not its members of the day, and sorts the headers.
        return replace(message, to=(), cc=(), headers=tuple(sorted(message.headers)))

    return one == other or essence(one) == essence(other)


def urgency_of(priority: str) -> int:
    """0 for the most urgent. A priority that this release does not know counts as normal."""
    return _URGENCY.get(priority, _URGENCY["normal"])


def format_date(date: datetime) -> str:
    """UTC with microseconds, in a form that sorts by time."""
    return date.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def check_attachments(attachments: Sequence[Attachment]) -> None:
    """Raise RelayError unless one message may carry all of these."""
    if len(attachments) > MAX_ATTACHMENTS:
        raise RelayError(
            "too_large",
            f"There are {len(attachments):,} attachments; the limit is {MAX_ATTACHMENTS}.",
        )
    if (size := sum(attachment.size for attachment in attachments)) > MAX_ATTACHED:
        raise RelayError(
            "too_large", f"The attachments are {size:,} bytes; the limit is 10 MiB a message."
        )
    for name, _ in attachments:
        if not 0 < len(name) <= MAX_ATTACHMENT_NAME or re.search(_NOT_IN_A_NAME, name):
            raise RelayError(
                "bad_attachment",
                f"The attachment name {name[:60]!r} must be 1 to {MAX_ATTACHMENT_NAME} characters "
                "of UTF-8 text, with no control character.",
            )


def _listed(attachments: Sequence[Attachment]) -> list[dict[str, Any]]:
    return [attachment._asdict() for attachment in attachments]


def _encode_attachments(attachments: Sequence[Attachment]) -> str | None:
    check_attachments(attachments)
    return json.dumps(_listed(attachments), ensure_ascii=False) if attachments else None


def _parse_attachments(value: str) -> tuple[Attachment, ...]:
    """Nothing for any other value: before format 4, this was a header like any unknown one."""
    try:
        found = tuple(Attachment(**item) for item in json.loads(value))
        check_attachments(found)
    except ValueError, TypeError, RecursionError, RelayError:
        return ()
    typed = all(type(name) is str and type(size) is int and size >= 0 for name, size in found)
    return found if typed else ()


def encode_header(header: Header) -> str:
    """The framed header lines. Raises RelayError if a value could start a line of its own."""
    fields = [
        ("id", header.id),
        ("from", header.sender),
        ("to", ", ".join(header.to)),
        ("cc", ", ".join(header.cc) or None),
        ("subject", header.subject),
        ("type", header.type),
        ("priority", header.priority),
        ("expects", header.expects),
        ("thread", header.thread),
        ("in_reply_to", header.in_reply_to),
        ("date", format_date(header.date)),
        ("attachments", _encode_attachments(header.attachments)),
        *header.headers,
    ]
    lines = ["---"]
    for key, value in fields:
        if value is not None:
            line = f"{key}: {value}"
            if "\n" in line or "\r" in line or "\0" in line:
                raise RelayError(
                    "bad_header", f"The {key!r} header must be one line, with no newline or NUL."
                )
            lines.append(line)
    return "\n".join(lines) + "\n---\n"


def encode(message: Message) -> bytes:
    """The message's file. Raises RelayError for one that readers would have to refuse."""
    try:
        head, body = encode_header(message).encode(), message.body.encode()
    except UnicodeEncodeError:
        raise RelayError("not_utf8", "The message is not valid UTF-8 text.") from None
    if len(body) > MAX_BODY:
        raise RelayError("too_large", f"The body is {len(body):,} bytes; the limit is 1 MiB.")
    if len(head) > MAX_HEADER:
        raise RelayError("too_large", f"The headers are {len(head):,} bytes; the limit is 256 KiB.")
    return head + body


def decode(text: str) -> Message:
    """Parse a message's file. Raises ValueError, saying what is wrong with it."""
    fields, body_start = parse_header(text)
    return Message(**fields, body=text[body_start:])


def decode_header(text: str) -> Header:
    """Parse what `encode_header` wrote."""
    return Header(**parse_header(text)[0])


def decode_headers(texts: Sequence[str]) -> list[Header]:
    """`decode_header` of each, by whichever parser is quicker for so many."""
    parse = parse_usual_header if len(texts) > 200 else parse_header
    return [Header(**parse(text)[0]) for text in texts]


def parse_usual_header(text: str) -> tuple[Mapping[str, Any], int]:
    """As `parse_header`: several times as quick after a few milliseconds for its pattern."""
    usual = _usual_pattern().match(text)
    if usual is None:
        return parse_header(text)
    one, sender, to, cc, subject, kind, priority, expects, thread, parent, date = usual.groups()
    fields = {
        "id": one,
        "sender": sender,
        "to": tuple(to.split(", ")),
        "cc": tuple(cc.split(", ")) if cc else (),
        "subject": subject,
        "type": kind,
        "priority": priority,
        "thread": thread,
        "in_reply_to": parent,
        "date": parse_date(date),
        "headers": (),
        "attachments": (),
        "expects": expects,
    }
    return fields, usual.end()


@cache
def _usual_pattern() -> re.Pattern[str]:
    return re.compile(_USUAL)


def parse_header(text: str) -> tuple[Mapping[str, Any], int]:
    """The fields of a `Header`, and where the body starts. Raises ValueError."""
    frame = _FRAME.match(text)
    if frame is None:
        raise ValueError("it has no header between two '---' lines")
    return _parse_fields(frame[1]), frame.end()


# One delivery reads a header to queue it, to replay it, to index it and to show it.
@lru_cache(maxsize=512)
def _parse_fields(lines: str) -> Mapping[str, Any]:
    block = lines.replace("\r\n", "\n")
    if "\r" in block or "\0" in block:
        raise ValueError("its header holds a stray carriage return or NUL")
    known: dict[str, str] = {}
    extra = []
    expects = None
    attachments: tuple[Attachment, ...] = ()
    for line in block.split("\n"):
        key, colon, value = line.partition(":")
        if not colon or key in known:
            raise ValueError(f"the header line {line[:40]!r} is malformed or repeated")
        if key in KEYS:
            known[key] = value.removeprefix(" ")
        elif key == "attachments" and not attachments and (listed := _parse_attachments(value)):
            attachments = listed
        elif key == "expects" and not expects and value in (" each", " any"):
            expects = value[1:]
        else:
            extra.append((key, value.removeprefix(" ")))
    try:
        message_id, sender = known["id"], known["from"]
        to = tuple(known["to"].replace(",", " ").split())
        subject, date = known["subject"], parse_date(known["date"])
    except KeyError as missing:
        raise ValueError(f"it has no {missing} header") from None
    cc = tuple(known.get("cc", "").replace(",", " ").split())
    thread, parent = known.get("thread", message_id), known.get("in_reply_to") or None
    if not all(map(_is_id, (message_id, thread, parent or thread))):
        raise ValueError("an id in its header is not a uuid")
    if not to or not all(map(_is_address, (sender, *to, *cc))):
        raise ValueError("an address in its header is malformed")
    return frozendict(
        id=message_id,
        sender=sender,
        to=to,
        cc=cc,
        subject=subject,
        type=known.get("type", "info"),
        priority=known.get("priority", "normal"),
        thread=thread,
        in_reply_to=parent,
        date=date,
        headers=tuple(extra),
        attachments=attachments,
        expects=expects,
    )


def pointers(header: Header, volume: int) -> Iterator[Entry]:
    """The pointers that deliver this message. Peers at other sites get none."""
    if not is_peer(header.sender):
        yield Entry("pointer", volume, header.id, header.sender, "sent")
    for recipient in header.recipients:
        if not is_peer(recipient):
            yield Entry("pointer", volume, header.id, recipient, "inbox")


def attachment_entries(header: Header, volume: int) -> list[Entry]:
    """Where this message's attachments are, in their order."""
    indexes = range(len(header.attachments))
    return [Entry("attachment", volume, header.id, name=str(index)) for index in indexes]


def encode_pointer(header: Header) -> bytes:
    """The file that each of this message's pointers holds."""
    return f"{header.id}\n{format_date(header.date)}\n".encode()
