"""Writing a message as an `.eml` file. The same message always gives the same bytes."""

import base64
import hashlib
import quopri
import re
from collections.abc import Sequence
from email.charset import Charset
from email.utils import format_datetime
from itertools import repeat
from urllib.parse import quote

from pibmo_relay.model.message import Message
from pibmo_relay.model.message_ids import DOMAIN, message_id
from pibmo_relay.model.requests import CANCEL

TYPE_HEADER = "X-Relay-Type"
KIND_HEADER = "X-EmailFS-Kind"
PRIORITY_HEADER = "X-EmailFS-Priority"

_KINDS = {"request": "task", "report": "debrief"}
_MAX_LINE = 998


def render(
    message: Message,
    sender: str,
    to: Sequence[str],
    cc: Sequence[str],
    references: Sequence[str],
    attached: Sequence[bytes] = (),
) -> bytes:
    """`message` from the address `sender`. `references` are Message-IDs, the parent's last.

    `attached` holds the bytes of its attachments.
    A reader gets the body back exactly. Lines end in LF, like the files already in vaults.
    """
    content, body = _content(message, attached)
    kind = (
        "reply"
        if references and message.type != CANCEL
        else _KINDS.get(message.type, "notification")
    )
    given = [(name, value) for name, value in message.headers if re.fullmatch(r"[Xx]-[\w-]+", name)]
    defaults = {KIND_HEADER: kind, PRIORITY_HEADER: message.priority, TYPE_HEADER: message.type}
    taken = {name.lower() for name, _ in given}
    extra = [field for field in defaults.items() if field[0].lower() not in taken] + given
    fields = [
        ("From", _mailboxes([sender])),
        ("To", _mailboxes(to)),
        ("Cc", _mailboxes(cc)),
        ("Date", format_datetime(message.date)),
        ("Subject", _encode_text(message.subject)),
        ("Message-ID", message_id(message)),
        ("In-Reply-To", references[-1] if references else ""),
        ("References", "\n ".join(references)),
        ("MIME-Version", "1.0"),
        *content,
        *((name, _encode_text(value)) for name, value in extra),
    ]
    return _part(fields, body)


def _content(message: Message, attached: Sequence[bytes]) -> tuple[list[tuple[str, str]], bytes]:
    encoding, body = _encode_body(message.body.encode())
    text = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Transfer-Encoding", encoding)]
    if not attached:
        return text, body
    parts = [_part(text, body)]
    for attachment, data in zip(message.attachments, attached, strict=True):
        fields = [
            # Guessing a type would give other bytes on a machine with other MIME tables.
            ("Content-Type", "application/octet-stream"),
            ("Content-Disposition", f"attachment;\n {_filename(attachment.name)}"),
            ("Content-Transfer-Encoding", "base64"),
        ]
        parts.append(_part(fields, base64.encodebytes(data)))
    # No body can hold its own hash, and base64 has no underscore.
    boundary = f"part_{hashlib.sha256(body).hexdigest()[:40]}"
    line = f"--{boundary}".encode()
    body = b"".join(b"%b\n%b\n" % (line, part) for part in parts) + line + b"--\n"
    return [("Content-Type", f'multipart/mixed; boundary="{boundary}"')], body


def _filename(name: str) -> str:
    if re.fullmatch(r"[\w.-]+", name, re.ASCII):
        return f'filename="{name}"'
    # RFC 2231, in pieces that keep each line short.
    first, *rest = (quote(name[at : at + 40], safe="") for at in range(0, len(name), 40))
    pieces = enumerate([f"utf-8''{first}", *rest])
    return ";\n ".join(f"filename*{number}*={piece}" for number, piece in pieces)


def _part(fields: Sequence[tuple[str, str]], body: bytes) -> bytes:
    head = "".join(f"{name}: {value}\n" for name, value in fields if value)
    return f"{head}\n".encode() + body


def _mailboxes(addresses: Sequence[str]) -> str:
    return ",\n ".join(f"{address} <{address}@{DOMAIN}>" for address in addresses)


def _encode_text(value: str) -> str:
    # EmailMessage would decode a value that only looks like an encoded word, line breaks and all.
    if value.isascii() and value.isprintable() and "=?" not in value and len(value) < 900:
        return value
    words = Charset("utf-8").header_encode_lines(value, repeat(60))
    return "\n ".join(filter(None, words))


def _encode_body(body: bytes) -> tuple[str, bytes]:
    """The most readable encoding that is exact, since peers read mail with `cat`."""
    if b"\r" in body or b"\0" in body:
        return "base64", base64.encodebytes(body)
    if max(map(len, body.split(b"\n"))) > _MAX_LINE:
        return "quoted-printable", quopri.encodestring(body)
    return "8bit", body
