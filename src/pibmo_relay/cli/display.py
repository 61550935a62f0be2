"""Mail as lines of text. Everything that came from a message is made inert on the way."""

import os
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import typer

from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.requests import is_task
from pibmo_relay.model.text import byte_size, count, inert, inert_block
lazy from pibmo_relay.app.offline import Listing, Page

# A body of this many bytes has its size shown in lists.
_LARGE = 8000


def styled(text: str, **style: Any) -> str:
    return typer.style(text, **style) if os.isatty(1) and not os.environ.get("NO_COLOR") else text


def short_id(message_id: str) -> str:
    """A prefix for a person to type, and the whole id for a program."""
    return message_id[:8] if os.isatty(1) else message_id


def when(date: datetime) -> str:
    return date.strftime("%Y-%m-%d %H:%MZ")


def names(addresses: Sequence[str], most: int = 3) -> str:
    more = f" +{len(addresses) - most}" if len(addresses) > most else ""
    return ",".join(addresses[:most]) + more


def kind(message: Header) -> str:
    priority = "" if message.priority == "normal" else f", {inert(message.priority, 12)}"
    return f"[{'task' if is_task(message) else inert(message.type, 12)}{priority}]"


def columns(rows: Sequence[Sequence[str]], gap: int = 2) -> list[str]:
    """One line for each row, with every column but the last padded to line up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(" " * gap).join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]


def summary(message: Header, *, most: int = 3) -> list[str]:
    """The cells of a message's line in a list."""
    route = f"{message.sender} -> {names(message.to, most)}"
    return [
        short_id(message.id),
        when(message.date),
        route,
        kind(message),
        inert(message.subject, 120),
    ]


def listing(found: Listing, empty: str) -> str:
    """One line for each message, with a star on unread ones, and a count of those left out."""
    lines = []
    rows = columns([summary(item.message) for item in found.messages])
    for item, cells in zip(found.messages, rows, strict=True):
        notes = [byte_size(item.size)] if item.size >= _LARGE else []
        if files := item.message.attachments:
            notes.append(count(len(files), "attachment"))
        row = f"{cells}  ({', '.join(notes)})" if notes else cells
        lines.append(f"  {row}" if item.read else styled(f"* {row}", bold=True))
        if item.snippet:
            lines.append(styled(f"      {inert(item.snippet)}", dim=True))
    if left := found.total - len(found.messages):
        lines.append(f"... and {left:,} more. `--limit 0` shows all {found.total:,}.")
    return "\n".join(lines) or empty


def rest(page: Page) -> str:
    """What a page of unread mail left out."""
    lines = [f"{count(page.remaining, 'unread message')} left."]
    if page.remaining > len(page.too_long) and page.messages:
        lines[0] += " `read` again for the next."
    if page.too_long:
        lines.append("Too long to show here, so `read ID` each, or redirect it to a file:")
    lines += [
        f"  {message.id}  {message.sender}  {kind(message)}  {byte_size(item.size)}  "
        + inert(message.subject, 60)
        for item in page.too_long
        for message in [item.message]
    ]
    return "\n".join(lines)


def whole(message: Message, *, quoted: bool = False) -> str:
    """Headers, a blank line and the body. `quoted` keeps a body from passing for a next message."""
    fields = {
        "id": message.id,
        "from": message.sender,
        "to": ", ".join(message.to),
        "cc": ", ".join(message.cc),
        "date": message.date.strftime("%Y-%m-%d %H:%M:%SZ"),
        "type": "request (a task, for one taker)" if is_task(message) else message.type,
        "priority": "" if message.priority == "normal" else message.priority,
        "thread": "" if message.thread == message.id else message.thread,
        "reply to": message.in_reply_to,
        "subject": message.subject,
    }
    files = [("attached", f"{name} ({byte_size(size)})") for name, size in message.attachments]
    lines = [
        styled(f"{inert(name, 80)}:".ljust(9), dim=True) + f" {inert(value)}"
        for name, value in (*fields.items(), *files, *message.headers)
        if value
    ]
    body = inert_block(message.body).removesuffix("\n")
    if quoted:
        body = "    " + body.replace("\n", "\n    ")
    return "\n".join([*lines, "", body] if message.body else lines)
