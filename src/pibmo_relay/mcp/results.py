"""Fitting mail into a tool result that no host will cut short."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from pibmo_relay.app.offline import Listing, Tracked
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import MAX_SUBJECT, Header, Message
from pibmo_relay.model.results import Noted
from pibmo_relay.model.text import inert

type Json = dict[str, Any]

# Claude Code takes 25,000 tokens, and a token is at least a byte. The rest is for notices.
BUDGET = 20_000
_MARGIN = 100
_MAX_NAMES = 20
_NOTICE_BUDGET = 3000


def encode(value: object) -> str:
    """Compact JSON, in which no character can break a line or reorder the text around it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda m: f"\\u{ord(m[0]):04x}", text)


def size(value: object) -> int:
    return len(encode(value).encode())


def fitting[T](items: Iterable[T], budget: int = BUDGET) -> list[T]:
    """As many of the first `items` as fit in `budget` bytes."""
    kept = []
    for item in items:
        budget -= size(item) + 1
        if budget < 0:
            break
        kept.append(item)
    return kept


def counted[T](key: str, kept: list[T], total: int) -> Json:
    """`kept` under `key`, and the `total` beside it only if some were cut."""
    return {key: kept} | ({f"{key}_total": total} if total > len(kept) else {})


def notes(call: Noted) -> Json:
    """A call's `stale` and `notices`, bounded."""
    lines = [inert(line, 400) for line in call.notices]
    kept = fitting(lines, _NOTICE_BUDGET)
    if left := len(lines) - len(kept):
        kept.append(f"... and {left:,} more.")
    stale = {"stale": inert(call.stale, 300)} if call.stale else {}
    return {**stale, **({"notices": kept} if kept else {})}


def heading(message: Header, subject_limit: int = 200) -> Json:
    """A message's JSON with every field bounded: one committed by hand can hold anything."""
    shown = message.as_json() | {
        "subject": inert(message.subject, subject_limit),
        "type": inert(message.type, 20),
        "priority": inert(message.priority, 20),
    }
    for key, names in (("to", message.to), ("cc", message.cc)):
        shown |= counted(key, list(names[:_MAX_NAMES]), len(names))
    if files := shown.get("attachments"):
        shown |= counted("attachments", fitting(files, BUDGET // 10), len(files))
    if message.headers:
        shown["headers"] = {inert(k, 40): inert(v, 100) for k, v in message.headers[:8]}
    return shown


def listed(listing: Listing) -> Json:
    rows = (item.as_json() | heading(item.message) for item in listing.messages)
    return {"messages": fitting(rows), "total": listing.total}


def tracked(item: Tracked) -> Json:
    receipts = [receipt.as_json() for receipt in item.receipts]
    for receipt in receipts:
        if not receipt["message_id"]:
            del receipt["message_id"]
    kept = fitting(receipts, BUDGET // 2)
    state = {"state": item.state} if item.state else {}
    return heading(item.message) | counted("recipients", kept, len(receipts)) | state


def page(message: Message, offset: int = 0) -> Json:
    """The message with its body from `offset` on. `next_offset` is there if more remains."""
    length = len(message.body)
    if offset > length:
        raise RelayError("bad_offset", f"The body has only {length:,} characters.")
    head, rest = heading(message, MAX_SUBJECT), message.body[offset : offset + BUDGET]
    room = BUDGET - size(head) - _MARGIN
    if size(rest) > room:
        rest = rest[: bisect_right(range(len(rest)), room, key=lambda n: size(rest[: n + 1]))]
    end = offset + len(rest)
    return head | {"body": rest} | ({"next_offset": end, "length": length} if end < length else {})


def whole_size(message: Message) -> int:
    """The bytes that all of a message takes in a result, with `page`'s margin."""
    return size(heading(message, MAX_SUBJECT)) + size(message.body) + _MARGIN


class UnfinishedError(Exception):
    """Raised from `show`, which keeps the relay from marking what was not shown to its end."""


class Part:
    """The part of one message that starts at `offset`. Pass `show` to the relay."""

    def __init__(self, offset: int = 0) -> None:
        self.shown: Json = {}
        self._offset = offset

    def show(self, message: Message) -> None:
        self.shown = page(message, self._offset)
        if "next_offset" in self.shown:
            raise UnfinishedError
