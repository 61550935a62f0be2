"""Running git against a remote under trio, so that cancelling really stops it."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.git import GIT, NO_GIT, git_environment
from pibmo_relay.sync.failures import TransientError
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.transport import Flow

# A remote on a path that gets TERM removes its locks, and one that gets KILL does not.
_GRACE = 2.0
_OUTPUT_LIMIT = 1 << 20


class Finished(NamedTuple):
    """`packets` is git's trace of what it and the remote said to each other."""

    status: int
    stdout: str
    stderr: str
    packets: str


async def run_remote_git(
    folder: Path, args: Sequence[str], flow: Flow, environment: Mapping[str, str] | None = None
) -> Finished:
    """Run git in `folder`, with no terminal. If cancelled, end it and everything it started.

    git's traces tell `flow` that the remote has answered, and how much of a download has come.
    """
    stdout, stderr, packets = bytearray(), bytearray(), bytearray()

    def keep(buffer: bytearray, data: bytes) -> None:
        buffer += data
        del buffer[:-_OUTPUT_LIMIT]

    def on_stderr(data: bytes) -> None:
        keep(stderr, data)
        if flow.answered:
            flow.heard()
        if flow.on_percent and (steps := re.findall(rb"Receiving objects: +(\d+)%", data)):
            flow.on_percent(int(steps[-1]))

    def on_packets(data: bytes) -> None:
        keep(packets, data)
        if b"< " in data:
            flow.heard()

    listeners: tuple[Callable[[bytes], None], ...] = (
        lambda data: keep(stdout, data),
        on_stderr,
        on_packets,
        lambda data: flow.heard(len(data)),
    )
    with ExitStack() as ours:
        with ExitStack() as theirs:
            try:
                pipes = [_pipe(ours, theirs) for _ in listeners]
                out, err, trace, pack = (end for _, end in pipes)
                traces = {
                    "GIT_TRACE_PACKET": f"/dev/fd/{trace}",
                    "GIT_TRACE_PACKFILE": f"/dev/fd/{pack}",
                }
                # Starting it takes less than handing that to a thread would.
                process = subprocess.Popen(  # noqa: ASYNC220
                    [*GIT, "-C", str(folder), *args],
                    env=git_environment({**traces, **(environment or {})}),
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    pass_fds=(trace, pack),
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise RelayError("no_git", NO_GIT) from None
            except OSError as error:
                raise TransientError("no_process", f"Cannot start git: {error.strerror}.") from None
        try:
            async with plain_nursery() as readers:
                for (fd, _), listener in zip(pipes, listeners, strict=True):
                    readers.start_soon(_listen, fd, listener)
                await _exit_of(process)
                # An SSH master that git started keeps the pipes open, so their end may never come.
                readers.cancel_scope.cancel()
        finally:
            if process.poll() is None:
                await _end(process)
        for (fd, _), listener in zip(pipes, listeners, strict=True):
            while data := _read(fd):
                listener(data)
    return Finished(
        process.returncode, *(b.decode(errors="replace") for b in (stdout, stderr, packets))
    )


def _pipe(ours: ExitStack, theirs: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    ours.callback(os.close, reading)
    theirs.callback(os.close, writing)
    os.set_blocking(reading, False)
    return reading, writing


async def _listen(fd: int, listener: Callable[[bytes], None]) -> None:
    while True:
        await trio.lowlevel.wait_readable(fd)
        if (data := _read(fd)) == b"":
            return
        if data:
            listener(data)


def _read(fd: int) -> bytes | None:
    """None if nothing is there yet, and no bytes at the end of the pipe."""
    try:
        return os.read(fd, 1 << 16)
    except BlockingIOError:
        return None


async def _exit_of(process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        try:
            handle = os.pidfd_open(process.pid)
        except AttributeError, OSError:  # Only Linux can wait for a process as for a pipe.
            await trio.sleep(0.002)
            continue
        try:
            await trio.lowlevel.wait_readable(handle)
        finally:
            os.close(handle)


async def _end(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with trio.move_on_after(_GRACE, shield=True):
            await _exit_of(process)
            return
