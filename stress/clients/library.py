"""A simulated member: one open relay, called from trio tasks."""

import json
import math
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from pibmo_relay import Message, Policy, Relay, RelayError, open_relay, parse_roster
from pibmo_relay.app.relay import Content
from pibmo_relay.mailbox.results import Sent, Written
from pibmo_relay.sync.runtime import Runtime
from stress.clients import Clock, saved_intact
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
            case "send" | "broadcast" | "reply" | "task":
                sent = await self._send(request)
                return _written(sent, sent.id)
            case "list":
                listing = await relay.list(unread=True, limit=0, offline=offline)
                seen = tuple(item.message.id for item in listing.messages)
                return Outcome("ok", seen=seen, fresh=not (offline or listing.stale))
            case "read":
                message = await relay.read(request.target, offline=offline)
                intact = not message.attachments or await self._save(message)
                return Outcome("ok", message.id, body=message.body, intact=intact)
            case "read-all":
                messages = await relay.read_all(offline=offline)
                seen = tuple(message.id for message in messages)
                return Outcome("ok", seen=seen, fresh=not (offline or messages.stale))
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
            case "cancel":
                return await self._cancel(request)
            case "take" | "reserve" | "release":
                with trio.move_on_after(request.timeout or math.inf):
                    return await self._claim(request)
                return Outcome("failed", reason="cancelled: its caller stopped waiting")
        raise HarnessError(f"the library cannot {request.kind}")

    async def _claim(self, request: Request) -> Outcome:
        relay, root = self.relay, self.relay.replica.store.path
        if request.kind == "take":
            taken = await relay.take(request.target or None, duration=request.seconds)
            return Outcome("ok", taken.id, generation=taken.lease.generation)
        if request.kind == "reserve":
            lease = await relay.reserve(request.paths, duration=request.seconds, root=root)
            return Outcome("ok", generation=lease.generation)
        held = request.paths or request.target
        await relay.release(held, root=root, generation=request.generation)
        return Outcome("ok")

    async def _cancel(self, request: Request) -> Outcome:
        done = await self.relay.cancel(request.target, body=request.body, queue=request.offline)
        with unless_purged():
            for message in await self.relay.thread(request.target, offline=True):
                if message.body == request.body:
                    return _written(done, message.id)
            return Outcome("failed", reason="closed: the task had ended")
        return Outcome("unknown", reason="the task was purged")

    async def _save(self, message: Message) -> bool:
        with TemporaryDirectory() as folder, unless_purged():
            saved = await self.relay.save(message.id, folder, offline=True)
            return saved_intact(message.body, saved.as_json()["files"])
        return True

    async def _send(self, request: Request) -> Sent:
        relay, body, queue = self.relay, request.body, request.offline
        content = Content(
            sender=request.role, type=request.type, priority=request.priority, key=request.key
        )
        if request.attachments:
            names = (name for name, _ in request.attachments)
            content["attach"] = [*zip(names, request.attached(), strict=True)]
        if request.kind == "task":
            content["any"] = True
        if request.kind == "reply":
            to_all = request.reply_all
            return await relay.reply(request.target, body=body, all=to_all, queue=queue, **content)
        if request.kind == "broadcast":
            return await relay.broadcast(subject=request.subject, body=body, queue=queue, **content)
        content["cc"] = request.cc
        return await relay.send(
            to=request.to, subject=request.subject, body=body, queue=queue, **content
        )


@contextmanager
def unless_purged() -> Iterator[None]:
    """For a second look at a message, which someone may have purged since the first."""
    try:
        yield
    except RelayError as error:
        if error.code not in ("not_found", "purged"):
            raise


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
        "ok",
        message_id,
        result.delivery,
        result.rounds,
        pending=pending,
        reason=result.reason,
        warned=bool(result.stale or result.notices),
    )


@asynccontextmanager
async def open_library(
    store: Path, role: str, clock: Clock, notify: Callable[[str], None], *, policy: Policy
) -> AsyncIterator[Library]:
    runtime = Runtime(clock=clock)
    async with open_relay(store, role, policy=policy, runtime=runtime, on_notice=notify) as relay:
        yield Library(relay)
