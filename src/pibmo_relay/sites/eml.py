"""Reading an `.eml` file from another site. Nothing in it is trusted."""

import codecs
import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from email import message_from_bytes
from email.errors import MessageError, MissingHeaderBodySeparatorDefect
from email.headerregistry import HeaderRegistry
from email.message import Message as Part
from email.utils import getaddresses, parsedate_to_datetime
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ADDRESS, parse_date
from pibmo_relay.model.message import MAX_ORIGINAL, MAX_SUBJECT
from pibmo_relay.model.text import inert

MAX_HEADERS = 64 << 10

# Part of the format: with another namespace, a second import would make a second message.
_IMPORTED = uuid.UUID("b0a7e4c2-8d15-4f63-a2c9-5e31d7f04b88")

# The typed header classes reject what real vaults hold: ISO dates, bare names and encoded
# Message-IDs. So every header is decoded as free text and interpreted here.
_as_text = HeaderRegistry(use_default_map=False)
_is_address = re.compile(ADDRESS).fullmatch

# Stands in for the team of a sender that names none, since a name with no dot would be a role's.
NO_TEAM = ".no-team"


class HiddenPart(NamedTuple):
    """A MIME part that is not the body. `name` is the sender's text, and may be empty.

    `is_file` is false for another form of the body, and for bytes that reading may have changed.
    """

    name: str
    content_type: str
    data: bytes
    is_file: bool


@dataclass(frozen=True, kw_only=True)
class Letter:
    """A parsed `.eml`. Every text field but `body` is one line, and addresses have a dot.

    `references` runs from the oldest ancestor to the parent. `hidden` holds the parts that
    `body` does not show. `id` is the same for every copy of one letter, whatever its Date.
    With a `stray_line` among the headers, that line and all after it are in `body`.
    """

    id: str
    sender: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    subject: str
    date: datetime | None
    message_id: str | None
    references: tuple[str, ...]
    headers: tuple[tuple[str, str], ...]
    body: str
    multipart: bool
    stray_line: bool
    hidden: tuple[HiddenPart, ...]
    original: bytes

    def header(self, name: str) -> str:
        """The value of one of the `X-` headers, in lower case, or an empty string."""
        return next((v.lower() for k, v in self.headers if k.lower() == name.lower()), "")


def parse(data: bytes) -> Letter:
    """Raises RelayError (`bad_eml`), with a reason, for what cannot be taken as a message."""
    if len(data) > MAX_ORIGINAL:
        raise _refusal("it is over the limit of 16 MiB")
    source = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").lstrip(b"\n")
    if len(source.partition(b"\n\n")[0]) > MAX_HEADERS:
        raise _refusal("its headers are over the limit of 64 KiB")
    try:
        return _letter(message_from_bytes(source), data)
    except MessageError, ValueError, LookupError, TypeError, RecursionError:
        raise _refusal("its headers or its MIME structure are malformed") from None


def _letter(root: Part, original: bytes) -> Letter:
    fields = [(name, _one_line(value)) for name, value in root.raw_items()]

    def every(name: str) -> list[str]:
        return [value for key, value in fields if key.lower() == name]

    def first(name: str) -> str:
        return next(iter(every(name)), "")

    if len(every("from")) != 1:
        raise _refusal("it needs exactly one From header, in UTF-8 or ASCII, above a blank line")
    # Decoded, a name may hold a comma that was not there to separate addresses.
    spellings = (every("from"), _mended(every("from")), [_valid(str(root["From"]))])
    senders = next((found for found in map(_senders, spellings) if len(found) == 1), ())
    if not senders:
        raise _refusal("its From is not one address like 'role.team'")

    leaves = list(_leaves(root))
    shown = _shown(leaves)
    hidden = tuple(_hidden(part) for part in leaves if part is not shown)
    body = "" if shown is None else _text(shown)
    # The id is part of the format, so it takes no account of what mending finds.
    to, cc = _addresses(every("to")), _addresses(every("cc"))
    subject = first("subject")[:MAX_SUBJECT]
    message_id = next(iter(_message_ids(first("message-id"))), None)
    parents = _message_ids(first("in-reply-to"))[:1]
    ancestors = [i for i in _message_ids(first("references")) if i not in parents]
    digests = [hashlib.sha256(part.data).hexdigest() for part in hidden]
    identity = [senders[0], message_id or first("date"), to, cc, subject, body, digests]
    return Letter(
        id=str(uuid.uuid5(_IMPORTED, json.dumps(identity))),
        sender=senders[0],
        to=to or _addresses(_mended(every("to"))),
        cc=cc or _addresses(_mended(every("cc"))),
        subject=subject,
        date=_date(first("date")),
        message_id=message_id,
        references=(*ancestors, *parents),
        headers=tuple(f for f in fields if re.fullmatch(r"[Xx]-[A-Za-z0-9-]{1,76}", f[0])),
        body=body,
        multipart=root.get_content_maintype() in ("multipart", "message"),
        stray_line=any(isinstance(d, MissingHeaderBodySeparatorDefect) for d in root.defects),
        hidden=hidden,
        original=original,
    )


def _refusal(reason: str) -> RelayError:
    return RelayError("bad_eml", reason)


def _one_line(raw: str) -> str:
    # An encoded word can hold a line break, which would start a header of its own in the store.
    decoded = str(_as_text("header", raw.replace("\n", "")))
    return _valid(re.sub("[\r\n\0]+", " ", decoded)).strip()


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _addresses(values: list[str]) -> tuple[str, ...]:
    """The protocol's name is the display name. The part before the `@` stands in for it."""
    found = []
    for name, mailbox in getaddresses(values):
        spellings = (name.lower(), mailbox.partition("@")[0].lower())
        found += list(filter(_is_address, spellings))[:1]
    return tuple(dict.fromkeys(found))


def _mended(values: list[str]) -> list[str]:
    """The mailboxes that parse, if need be without their names.

    The standard library drops a whole list for a stray comma or a name like `@Ops` or `CI [bot]`.
    """
    found = []
    for piece in re.split("[,;]", ",".join(values)):
        spellings = (piece, *re.findall(r"<[^<>]*>", piece)[-1:])
        found += [one for one in spellings if getaddresses([one])[0][1]][:1]
    return found


def _senders(values: list[str]) -> tuple[str, ...]:
    if addresses := _addresses(values):
        return addresses
    names = [mailbox.partition("@")[0].lower() for _, mailbox in getaddresses(values)]
    if len(names) != 1 or not re.fullmatch(r"[a-z0-9][a-z0-9_.+-]{0,63}", names[0]):
        return ()
    return (re.sub("[.+]", "-", names[0]) + NO_TEAM,)


def _message_ids(value: str) -> list[str]:
    ids = re.findall(r"<([^<>]*)>", value) or value.split()
    return [f"<{found}>" for found in ids if re.fullmatch(r"[!-;=?-~]{1,900}", found)]


def _date(value: str) -> datetime | None:
    try:
        is_iso = re.match(r"\d{4}-", value)
        return parse_date(value if is_iso else parsedate_to_datetime(value).isoformat())
    except ValueError, OverflowError:
        return None


def _leaves(part: Part) -> Iterator[Part]:
    """The parts in order. An attached message counts as one."""
    if part.is_multipart() and part.get_content_maintype() == "multipart":
        for child in part.get_payload():
            assert isinstance(child, Part)
            yield from _leaves(child)
    else:
        yield part


def _shown(leaves: list[Part]) -> Part | None:
    inline = [part for part in leaves if part.get_content_disposition() != "attachment"]
    plain = [part for part in inline if part.get_content_type() == "text/plain"]
    text = [part for part in inline if part.get_content_maintype() == "text"]
    return next(iter(plain + text), None)


def _content(part: Part) -> bytes:
    # With a space after its name, the standard library would leave the encoding in place.
    if encoding := part.get("Content-Transfer-Encoding"):
        part.replace_header("Content-Transfer-Encoding", str(encoding).strip())
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else part.as_bytes()


def _text(part: Part) -> str:
    charset = part.get_content_charset("utf-8").replace("us-ascii", "utf-8")
    try:
        return _valid(_content(part).decode(charset, errors="replace"))
    except LookupError, ValueError:
        raise _refusal(f"its charset '{inert(charset, 40)}' is unknown") from None


def _hidden(part: Part) -> HiddenPart:
    name, data = _one_line(part.get_filename("")), _content(part)
    is_text = part.get_content_maintype() == "text"
    attached = bool(name) or part.get_content_disposition() == "attachment" or not is_text
    # Line ends were made uniform before parsing, which only text survives without an encoding.
    encoded = str(part.get("Content-Transfer-Encoding")).lower() in ("base64", "quoted-printable")
    exact = encoded or is_text or part.get_content_maintype() == "message"
    return HiddenPart(name, part.get_content_type(), data, attached and exact)
