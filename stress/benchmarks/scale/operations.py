"""Every command, as it is spelled on the command line, in the library and over MCP."""

import random
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from pibmo_relay.model.compose import Draft, compose
from pibmo_relay.model.message import Header
from pibmo_relay.model.roster import build_roster
from stress.benchmarks.bench import Clone
from stress.benchmarks.scale.build import append
from stress.benchmarks.scale.traffic import (
    COMMON_WORD,
    RARE_WORD,
    READER,
    THREAD_ID,
    WRITER,
    largest_body,
    prose,
    sending,
)

Values = dict[str, str]
Call = tuple[str, dict[str, Any]]

_RNG = random.Random(0)
_ROSTER = build_roster({"members": [{"role": READER}, {"role": WRITER}]})
_MAIL = {"subject": "Timing", "body": "{body}"}
_SEND: Call = ("send", {"to": [WRITER], **_MAIL})
_READ: tuple[str, Call, Call] = (
    "read {id}",
    ("read", {"message_id": "{id}"}),
    ("read", {"id": "{id}"}),
)

_KEYED: Call = ("send", {**_SEND[1], "key": "{key}"})

WRITES = ("send", "send-keyed", "read", "reply", "archive")
SEND = f"send --to {WRITER} --subject Timing --body-file -"


def small_body(_: Clone) -> Values:
    return {"body": prose(_RNG, 80)}


@cache
def _mebibyte() -> str:
    return largest_body(_RNG)


def _large_body(_: Clone) -> Values:
    return {"body": _mebibyte()}


def _arrive(clone: Clone, body: str = "", parent: Header | None = None) -> Values:
    """A teammate's message lands on the remote, so the command has something to fetch."""
    kind = "report" if parent else "info"
    draft = Draft(to=READER, subject="News", body=body or prose(_RNG, 80), type=kind)
    message = compose(draft, WRITER, _ROSTER, datetime.now(UTC), parent)
    author, date, files = sending(message, clone.spec.newest_volume)
    append(clone.remote, author, date, {entry.path: data for entry, data in files.items()})
    return small_body(clone) | {"id": message.id}


def _arrive_large(clone: Clone) -> Values:
    return _arrive(clone, _mebibyte())


def _keyed(clone: Clone) -> Values:
    return small_body(clone) | {"key": str(uuid.uuid4())}


def _answered_already(clone: Clone) -> Values:
    """A keyed request's id is known beforehand, so its answer can be there with no time to wait."""
    values = _keyed(clone)
    draft = Draft(to=WRITER, subject="Timing", body=values["body"], key=values["key"])
    request = compose(replace(draft, type="request"), READER, _ROSTER, datetime.now(UTC))
    _arrive(clone, parent=request)
    return values


def _one_queued(clone: Clone) -> Values:
    clone.run(*SEND.split(), "--queue", stdin=b"Queued.", expected="queued")
    return {}


class Operation(NamedTuple):
    """`prepare` runs untimed before each call, and gives the values for the `{fields}`.

    On the command line the body goes to stdin. `held` marks what is held to a target, and
    `by_roles` what else is worth timing on a large team. `notice` is what the CLI should say.
    """

    name: str
    cli: str
    library: Call | None = None
    mcp: Call | None = None
    prepare: Callable[[Clone], Values] = lambda _: {}
    held: bool = False
    by_roles: bool = False
    notice: str | None = None


def _alike(name: str, **arguments: Any) -> tuple[Call, Call]:
    return (name, arguments), (name, arguments)


# In this order: what needs unread mail comes before `read-all`.
OPERATIONS = (
    Operation("list", "list", ("list", {}), ("list", {"limit": 50}), held=True),
    Operation("notify", "notify", ("notify", {}), held=True),
    Operation(
        "thread",
        f"thread {THREAD_ID}",
        ("thread", {"message_id": THREAD_ID}),
        ("read", {"id": THREAD_ID, "thread": True}),
        held=True,
    ),
    Operation("search", f"search {RARE_WORD}", *_alike("search", words=RARE_WORD), held=True),
    Operation("send", SEND, _SEND, _SEND, small_body, held=True),
    Operation("send-keyed", SEND + " --key {key}", _KEYED, _KEYED, _keyed, held=True),
    Operation("read", *_READ, _arrive, held=True),
    Operation("list-offline", "list --offline", ("list", {"offline": True})),
    Operation("notify-offline", "notify --offline", ("notify", {"offline": True})),
    Operation("search-common", f"search {COMMON_WORD}", *_alike("search", words=COMMON_WORD)),
    Operation("status", "status", *_alike("status"), by_roles=True),
    Operation(
        "status-id",
        f"status {THREAD_ID}",
        ("track", {"message_id": THREAD_ID}),
        ("status", {"id": THREAD_ID}),
    ),
    Operation("who", "who", ("who", {})),
    Operation("wait", "wait", *_alike("wait"), _arrive),
    Operation(
        "broadcast",
        "broadcast --subject Timing --body-file -",
        ("broadcast", _MAIL),
        ("send", {"broadcast": True, **_MAIL}),
        small_body,
        by_roles=True,
    ),
    Operation(
        "reply",
        "reply {id} --body-file -",
        ("reply", {"message_id": "{id}", "body": "{body}"}),
        ("reply", {"id": "{id}", "body": "{body}"}),
        _arrive,
        held=True,
    ),
    Operation(
        "ask",
        SEND.replace("send", "ask") + " --key {key} --timeout 30",
        ("ask", {**_SEND[1], "key": "{key}", "timeout": 30}),
        ("send", {**_SEND[1], "key": "{key}", "wait": 30}),
        _answered_already,
        notice="Sent",
    ),
    Operation(
        "archive",
        "archive {id}",
        ("archive", {"message_ids": ["{id}"]}),
        ("archive", {"ids": ["{id}"]}),
        _arrive,
        held=True,
    ),
    Operation("read-all", "read --all", ("read_all", {}), ("read", {}), _arrive),
    Operation("flush", "flush", ("flush", {}), None, _one_queued),
    Operation("send-1mib", SEND, _SEND, _SEND, _large_body),
    Operation("read-1mib", *_READ, _arrive_large),
    Operation(
        "purge", "purge {id}", ("purge", {"message_id": "{id}"}), None, _arrive, notice="history"
    ),
)


def fill(template: Any, values: Values) -> Any:
    """`template` with `values` put into each of its strings."""
    if isinstance(template, dict):
        return {name: fill(value, values) for name, value in template.items()}
    if isinstance(template, list):
        return [fill(value, values) for value in template]
    return template.format_map(values) if isinstance(template, str) else template
