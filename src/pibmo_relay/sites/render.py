"""Writing a message as an `.eml` file. The same message always gives the same bytes."""

import base64
import quopri
import re
from collections.abc import Sequence
from email.charset import Charset
from email.utils import format_datetime
from itertools import repeat

from pibmo_relay.model.message import Message
from pibmo_relay.model.message_ids import DOMAIN, message_id

TYPE_HEADER = "X-Relay-Type"
KIND_HEADER = "X-EmailFS-Kind"
PRIORITY_HEADER = "X-EmailFS-Priority"

_KINDS = {"request": "task", "report": "debrief"}
_MAX_LINE = 998


def render(
    message: Message, sender: str, to: Sequence[str], cc: Sequence[str], references: Sequence[str]
) -> bytes:
    """`message` from the address `sender`. `references` are Message-IDs, the parent's last.

    A reader gets the body back exactly. Lines end in LF, like the files already in vaults.
    """
    encoding, body = _encode_body(message.body.encode())
    kind = "reply" if references else _KINDS.get(message.type, "notification")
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
        ("Content-Type", "text/plain; charset=utf-8"),
        ("Content-Transfer-Encoding", encoding),
        *((name, _encode_text(value)) for name, value in extra),
    ]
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
