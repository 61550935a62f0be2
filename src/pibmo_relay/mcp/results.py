"""Fitting mail into a tool result that no host will cut short."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from pibmo_relay.app.offline import Listing, Tracked
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import MAX_SUBJECT, Header, Message
from pibmo_relay.model.text import inert

Json = dict[str, Any]

# Claude Code takes 25,000 tokens, and a token is at least a byte. The rest is for notices.
BUDGET = 20_000
_MAX_NAMES = 20


def encode(value: object) -> str:
    """Compact JSON, in which no character can break a line or reorder the text around it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda m: f"\\u{ord(m[0]):04x}", text)


def size(value: object) -> int:
    return len(encode(value).encode())


def fitting(items: Iterable[Json], budget: int = BUDGET) -> list[Json]:
    """As many of the first `items` as fit in `budget` bytes."""
    kept = []
    for item in items:
        budget -= size(item) + 1
        if budget < 0:
            break
        kept.append(item)
    return kept


def heading(message: Header, subject_limit: int = 200) -> Json:
    """A message's JSON with every field bounded: one committed by hand can hold anything."""
    shown = message.as_json() | {
        "subject": inert(message.subject, subject_limit),
        "type": inert(message.type, 20),
        "priority": inert(message.priority, 20),
    }
    for key, names in (("to", message.to), ("cc", message.cc)):
        if len(names) > _MAX_NAMES:
            shown |= {key: names[:_MAX_NAMES], f"{key}_total": len(names)}
    if message.headers:
        shown["headers"] = {inert(k, 40): inert(v, 100) for k, v in message.headers[:8]}
    return shown


def listed(listing: Listing) -> Json:
    rows = (item.as_json() | heading(item.message) for item in listing.messages)
    return {"messages": fitting(rows), "total": listing.total}


def tracked(item: Tracked) -> Json:
    receipts = fitting((receipt.as_json() for receipt in item.receipts), BUDGET // 2)
    return heading(item.message) | {"recipients": receipts, "recipients_total": len(item.receipts)}


def page(message: Message, offset: int = 0) -> Json:
    """The message with its body from `offset` on. `next_offset` is there if more remains."""
    length = len(message.body)
    if offset > length:
        raise RelayError("bad_offset", f"The body has only {length:,} characters.")
    head, rest = heading(message, MAX_SUBJECT), message.body[offset : offset + BUDGET]
    room = BUDGET - size(head) - 100
    if size(rest) > room:
        rest = rest[: bisect_right(range(len(rest)), room, key=lambda n: size(rest[: n + 1]))]
    end = offset + len(rest)
    return head | {"body": rest} | ({"next_offset": end, "length": length} if end < length else {})


class PageFullError(Exception):
    """Raised from `show`, which keeps the relay from marking what was not shown in full."""


class Pages:
    """Collects messages for one result. Pass `show` to the relay."""

    def __init__(self, offset: int = 0) -> None:
        self.messages: list[Json] = []
        self._offset = offset
        self._room = BUDGET

    def show(self, message: Message) -> None:
        shown = page(message, self._offset)
        self._room -= size(shown) + 1
        if self.messages and self._room < 0:
            raise PageFullError
        self.messages.append(shown)
        if "next_offset" in shown:
            raise PageFullError
