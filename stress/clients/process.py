"""A member as a real process of the command line, for the faults that need one."""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import trio

from stress.clients import write_attachments
from stress.history import Outcome, Request

AtStep = Callable[[str, trio.Process], Awaitable[int | None]]
"""Called while the process waits at an event. It may return the room left on its disk, in bytes."""

_STEPPER = str(Path(__file__).with_name("stepper.py"))


async def carry_on(step: str, process: trio.Process) -> None:
    """Leave the process alone."""


@dataclass(frozen=True)
class Process:
    """Runs one command for each request, behind the words of `prefix`."""

    store: Path
    at_step: AtStep = carry_on
    prefix: tuple[str, ...] = ()

    async def perform(self, request: Request) -> Outcome:
        with TemporaryDirectory() as folder:
            return await self._run(request, write_attachments(request, Path(folder)))

    async def _run(self, request: Request, files: list[str]) -> Outcome:
        ours, theirs = socket.socketpair()
        command = [
            *(*self.prefix, sys.executable, "-P", _STEPPER, str(theirs.fileno())),
            *("--store", str(self.store), "--role", request.role, "--json"),
            *_arguments(request),
            *(f"--attach={path}" for path in files),
        ]
        output = bytearray(), bytearray()
        steps = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        async with steps, trio.open_nursery() as nursery:
            with theirs, TemporaryFile() as body:
                body.write(request.body.encode())
                body.seek(0)
                start = partial(
                    trio.run_process,
                    command,
                    check=False,
                    stdin=body.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    # The kernel ends a stopped group whose parent has gone.
                    process_group=0,
                )
                process = await nursery.start(start)
            nursery.start_soon(_collect, process.stdout, output[0])
            nursery.start_soon(_collect, process.stderr, output[1])
            await self._follow(steps, process)
        return _outcome(process.returncode, *(part.decode(errors="replace") for part in output))

    async def _follow(self, steps: trio.SocketStream, process: trio.Process) -> None:
        with suppress(trio.BrokenResourceError):
            async for step in steps:
                room = await self.at_step(step.decode(), process)
                await steps.send_all(b"\n" if room is None else b"%d\n" % room)


def _arguments(request: Request) -> list[str]:
    if request.kind == "flush":
        return ["flush"]
    if request.kind == "take":
        return ["take", request.target, f"--for={request.seconds}s"]
    assert request.kind == "send"
    return [
        "send",
        *(f"--to={role}" for role in request.to),
        *(f"--cc={role}" for role in request.cc),
        *("--subject", request.subject, "--body-file", "-"),
        *("--type", request.type, "--priority", request.priority),
        *(["--key", request.key] if request.key else []),
        *(["--queue"] if request.offline else []),
    ]


async def _collect(stream: trio.abc.ReceiveStream, into: bytearray) -> None:
    async with stream:
        async for data in stream:
            into += data


def _outcome(status: int, stdout: str, stderr: str) -> Outcome:
    if status == -signal.SIGKILL:
        return Outcome("unknown", reason="killed")
    if "Traceback" not in stderr:
        with suppress(ValueError, KeyError):
            answer = json.loads(stdout)
            if status and "error" in answer:
                return Outcome("failed", reason="{code}: {message}".format(**answer["error"]))
            if "lease" in answer:
                return Outcome("ok", answer["id"], generation=answer["lease"]["generation"])
            # A flush that leaves mail queued exits 75.
            if status == 0 or answer["pending"]:
                delivery, reason = answer["delivery"], answer.get("reason")
                return Outcome("ok", answer.get("id"), delivery, reason=reason)
    return Outcome("unknown", defect=f"the command exited {status}: {stdout}{stderr}")
