"""Running git against a remote under trio, so that cancelling really stops it."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.git import GIT, NO_GIT, git_environment
from pibmo_relay.sync.failures import TransientError

# A remote on a path that gets TERM removes its locks, and one that gets KILL does not.
_GRACE = 2.0
_OUTPUT_LIMIT = 1 << 20


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str


async def run_remote_git(
    folder: Path, *args: str, environment: Mapping[str, str] | None = None
) -> Finished:
    """Run git in `folder`, with no terminal. If cancelled, end it and everything it started."""
    try:
        process = await trio.lowlevel.open_process(
            [*GIT, "-C", str(folder), *args],
            env={**git_environment(), **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise RelayError("no_git", NO_GIT) from None
    except OSError as error:
        raise TransientError("no_process", f"Cannot start git: {error.strerror}.") from None
    stdout, stderr = process.stdout, process.stderr
    assert isinstance(stdout, trio.lowlevel.FdStream)
    assert isinstance(stderr, trio.lowlevel.FdStream)
    output = {stdout: bytearray(), stderr: bytearray()}
    try:
        async with trio.open_nursery() as readers:
            for stream, buffer in output.items():
                readers.start_soon(_collect, stream, buffer)
            status = await process.wait()
            # An SSH master that git started keeps the pipes open, so their end may never come.
            readers.cancel_scope.cancel()
        for stream, buffer in output.items():
            _drain(stream, buffer)
    finally:
        if process.returncode is None:
            await _end(process)
        stdout.close()
        stderr.close()
    return Finished(status, *(buffer.decode(errors="replace") for buffer in output.values()))


async def _collect(stream: trio.lowlevel.FdStream, buffer: bytearray) -> None:
    async for chunk in stream:
        buffer += chunk
        del buffer[:-_OUTPUT_LIMIT]


def _drain(stream: trio.lowlevel.FdStream, buffer: bytearray) -> None:
    with suppress(BlockingIOError):
        buffer += os.read(stream.fileno(), _OUTPUT_LIMIT)


async def _end(process: trio.Process) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with trio.move_on_after(_GRACE, shield=True):
            await process.wait()
            return
