"""A simulated member: one open relay, called from trio tasks."""

import json
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from pibmo_relay import Policy, Relay, RelayError, open_relay, parse_roster
from pibmo_relay.app.relay import Content
from pibmo_relay.mailbox.results import Sent, Written
from stress.clients import Clock
from stress.git import HarnessError
from stress.history import Outcome, Request, View


class Library:
    def __init__(self, relay: Relay) -> None:
        self.relay = relay

    async def perform(self, request: Request) -> Outcome:
        return await outcome_of(self._perform(request))

    async def view(self) -> View:
        """This member's folders, without fetching."""

        async def ids(folder: str, unread: bool = False) -> frozenset[str]:
            listing = await self.relay.list(folder, unread=unread, limit=0, offline=True)
            return frozenset(item.message.id for item in listing.messages)

        return View(
            await ids("inbox"), await ids("archive"), await ids("sent"), await ids("inbox", True)
        )

    async def _perform(self, request: Request) -> Outcome:
        relay, offline = self.relay, request.offline
        match request.kind:
            case "send" | "broadcast" | "reply":
                sent = await self._send(request)
                return _written(sent, sent.id)
            case "list":
                listing = await relay.list(unread=True, limit=0, offline=offline)
                seen = tuple(item.message.id for item in listing.messages)
                return Outcome("ok", seen=seen, fresh=not (offline or listing.stale))
            case "read":
                message = await relay.read(request.target, offline=offline)
                return Outcome("ok", message.id, body=message.body)
            case "read-all":
                messages = await relay.read_all(offline=offline)
                return Outcome("ok", seen=tuple(message.id for message in messages))
            case "archive":
                return _written(await relay.archive(request.target, queue=offline))
            case "purge":
                return _written(await relay.purge(request.target, queue=offline))
            case "roster" | "retire":
                base = (await relay.who(offline=True)).roster
                members = [m for m in base.data["members"] if m["role"] != request.target]
                status = {"status": "retired"} if request.kind == "retire" else {}
                members.append({"role": request.target, **status})
                edited = parse_roster(json.dumps(base.data | {"members": members}).encode())
                return _written(await relay.set_roster(edited, base=base, queue=offline))
            case "flush":
                flushed = await relay.flush(timeout=request.timeout)
                return _written(flushed, pending=flushed.pending)
        raise HarnessError(f"the library cannot {request.kind}")

    async def _send(self, request: Request) -> Sent:
        relay, body, queue = self.relay, request.body, request.offline
        content = Content(
            sender=request.role, type=request.type, priority=request.priority, key=request.key
        )
        if request.kind == "reply":
            to_all = request.reply_all
            return await relay.reply(request.target, body=body, all=to_all, queue=queue, **content)
        if request.kind == "broadcast":
            return await relay.broadcast(subject=request.subject, body=body, queue=queue, **content)
        content["cc"] = request.cc
        return await relay.send(
            to=request.to, subject=request.subject, body=body, queue=queue, **content
        )


async def outcome_of(operation: Awaitable[Outcome]) -> Outcome:
    """A refusal is `failed`, and any other error is a defect."""
    try:
        return await operation
    except RelayError as error:
        return Outcome("failed", reason=f"{error.code}: {error.message}")
    except Exception:  # noqa: BLE001 - Any other error is a finding, and the run goes on.
        return Outcome("unknown", defect=traceback.format_exc())


def _written(result: Written, message_id: str | None = None, pending: int | None = None) -> Outcome:
    return Outcome(
        "ok", message_id, result.delivery, result.rounds, pending=pending, reason=result.reason
    )


@asynccontextmanager
async def open_library(
    store: Path, role: str, clock: Clock, notify: Callable[[str], None], *, policy: Policy
) -> AsyncIterator[Library]:
    async with open_relay(store, role, policy=policy, clock=clock, on_notice=notify) as relay:
        yield Library(relay)
