"""A member as an agent's host runs it: a real MCP server on stdio, and a process for each hook."""

import json
import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import trio

from pibmo_relay import Policy, RelayError
from stress.clients import Clock, saved_intact, write_attachments
from stress.clients.library import Library, open_library, outcome_of, unless_purged
from stress.git import git
from stress.history import ID, Outcome, Request, View

if TYPE_CHECKING:
    import mcp

_EVENTS = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "tool": "PostToolUse",
    "stop": "Stop",
}
_TOOLS = ("send", "broadcast", "reply", "list", "read", "read-all", "archive", "take", "reserve")


class Agent:
    """What MCP has no tool for goes through `shell`, a relay beside the server in its clone."""

    def __init__(
        self, server: mcp.Client, shell: Library, command: list[str], checkout: Path
    ) -> None:
        self._server = server
        self._shell = shell
        self._command = command
        self._checkout = checkout

    async def perform(self, request: Request) -> Outcome:
        if request.kind == "hook":
            return await self._hook(request)
        unusual = request.offline or request.timeout or request.via not in ("", request.role)
        if unusual or request.kind not in _TOOLS:
            return await self._shell.perform(request)
        return await outcome_of(self._use_tool(request))

    async def view(self) -> View:
        return await self._shell.view()

    async def _use_tool(self, request: Request) -> Outcome:
        match request.kind:
            case "list":
                answer = await self._call("list", unread=True, limit=100)
                seen = tuple(message["id"] for message in answer["messages"])
                unlisted = answer["total"] - len(seen)
                return Outcome("ok", seen=seen, unlisted=unlisted, fresh=not answer.get("stale"))
            case "read":
                answer = await self._call("read", id=request.target)
                body = answer["body"]
                while offset := answer.get("next_offset"):
                    answer = await self._call("read", id=request.target, offset=offset)
                    body += answer["body"]
                intact = not answer.get("attachments") or await self._save(answer["id"], body)
                return Outcome("ok", answer["id"], body=body, intact=intact)
            case "read-all":
                answer = await self._call("read")
                seen = tuple(m["id"] for m in answer["messages"] if "next_offset" not in m)
                return Outcome("ok", seen=seen, fresh=not (answer["more"] or answer.get("stale")))
            case "take":
                answer = await self._call("take", id=request.target, duration=f"{request.seconds}s")
                return Outcome("ok", answer["id"], generation=answer["lease"]["generation"])
            case "reserve":
                duration = f"{request.seconds}s"
                answer = await self._call("reserve", paths=request.paths, duration=duration)
                return Outcome("ok", generation=answer["lease"]["generation"])
            case "archive":
                answer = await self._call("archive", ids=[request.target])
            case _:
                with TemporaryDirectory(dir=self._checkout) as folder:
                    answer = await self._send(request, write_attachments(request, Path(folder)))
        warned = bool(answer.get("notices") or answer.get("stale"))
        return Outcome(
            "ok", answer.get("id"), answer["delivery"], reason=answer.get("reason"), warned=warned
        )

    async def _save(self, message_id: str, body: str) -> bool:
        with TemporaryDirectory(dir=self._checkout) as folder, unless_purged():
            saved = await self._call("read", id=message_id, save_to=folder)
            return saved_intact(body, saved["files"])
        return True

    async def _send(self, request: Request, files: list[str]) -> dict[str, Any]:
        content: dict[str, object] = {
            "body": request.body,
            "type": request.type,
            "priority": request.priority,
            "key": request.key or "",
            "attach": files,
        }
        if request.kind == "reply":
            return await self._call("reply", id=request.target, all=request.reply_all, **content)
        content |= {"subject": request.subject, "broadcast": request.kind == "broadcast"}
        return await self._call("send", to=request.to, cc=request.cc, **content)

    async def _call(self, tool: str, **arguments: object) -> dict[str, Any]:
        result = await self._server.call_tool(tool, arguments)
        answer: dict[str, Any] = json.loads(result.model_dump()["content"][0]["text"])
        if result.is_error:
            raise RelayError(answer["error"]["code"], answer["error"]["message"])
        return answer

    async def _hook(self, request: Request) -> Outcome:
        event = {"hook_event_name": _EVENTS[request.target], "session_id": request.role}
        done = await trio.run_process(
            [*self._command, "hook"],
            stdin=json.dumps(event).encode(),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
        if done.returncode or done.stderr:
            return Outcome("unknown", defect=f"a hook exited {done.returncode}: {done.stderr!r}")
        answer = json.loads(done.stdout or "{}")
        context = answer.get("hookSpecificOutput", {}).get("additionalContext", "")
        banner = context.partition("Open work (")[0]
        seen = tuple(re.findall(rf"^  ({ID})  ", banner, re.MULTILINE))
        total = re.search(r"([\d,]+) unread message", banner)
        return Outcome(
            "ok",
            seen=seen,
            unlisted=int(total[1].replace(",", "")) - len(seen) if total else 0,
            # Only a session's start tells of all unread mail.
            fresh=request.target == "start" and "systemMessage" not in answer,
            reason=answer.get("systemMessage"),
        )


@asynccontextmanager
async def open_agent(
    store: Path, role: str, clock: Clock, notify: Callable[[str], None], *, policy: Policy
) -> AsyncIterator[Agent]:
    import mcp  # It takes a second to load, which a run with no agents need not wait for.

    command = [sys.executable, "-Pm", "pibmo_relay", "--store", str(store), "--role", role]
    checkout = store.with_name(f"checkout-{role}")
    git(store, "init", "--quiet", checkout)
    server = mcp.StdioServerParameters(
        command=command[0], args=[*command[1:], "mcp"], env=dict(os.environ), cwd=checkout
    )
    with checkout.with_suffix(".log").open("w") as log:
        async with (
            open_library(store, role, clock, notify, policy=policy) as shell,
            mcp.Client(mcp.stdio_client(server, log)) as client,
        ):
            yield Agent(client, shell, command, checkout)
