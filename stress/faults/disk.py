"""A file system that is really full: a small tmpfs, in a namespace that only this fault enters."""

import errno
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path

import trio

from stress.clients.process import AtStep, Process, carry_on
from stress.faults.process import QUIET_STEPS
from stress.faults.stage import Stage
from stress.git import run_tool
from stress.history import Outcome, Request

_SPARE_BYTES = 4 << 20
_SPARE_INODES = 300
# The namespace ends when the shell's input closes, which happens even if the harness is killed.
_MOUNT = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && echo && exec cat')


@cache
def obstacle() -> str | None:
    """Why this machine cannot have the fault, if it cannot."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            for command in ((*_MOUNT, folder), ("nsenter", "--version")):
                subprocess.run(command, input=b"", capture_output=True, check=True)
        except FileNotFoundError as error:
            return f"{error.filename} is not installed"
        except subprocess.CalledProcessError as error:
            return f"a private mount is not allowed: {error.stderr.decode().strip()}"
    return None


@asynccontextmanager
async def _tmpfs(folder: Path) -> AsyncIterator[int]:
    """Yields the id of a process in whose namespace `folder` is a tmpfs."""
    await trio.Path(folder).mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    async with trio.open_nursery() as nursery:
        holder = await nursery.start(partial(trio.run_process, [*_MOUNT, folder], **pipes))
        async with holder.stdin, holder.stdout:
            await holder.stdout.receive_some()
            yield holder.pid


async def fill_file_system(stage: Stage) -> None:
    """A new clone of the victim's runs out of space, and then of inodes, during a send."""
    folder = stage.victim.store.parent / stage.label
    store, remote = folder / "store", stage.cluster.remote
    async with _tmpfs(folder) as pid:
        enter = ("nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials")
        filler = Path(f"/proc/{pid}/root{folder}/filler")

        async def inside(*command: str | Path) -> bytes:
            return await trio.to_thread.run_sync(run_tool, folder, *enter, *command)

        async def perform(request: Request, at_step: AtStep = carry_on) -> Outcome:
            return await stage.cluster.perform(Process(store, at_step, enter), request, stage.name)

        await inside(*remote.clone_command(stage.victim.link.url, store))
        await trio.Path(filler).mkdir()
        await perform(stage.message())
        for resource in ("space", "inodes"):
            step = stage.rng.choice(QUIET_STEPS[:-1])
            await inside("mount", "-o", _limits(filler), folder)

            async def fill(
                now: str, _: trio.Process, step: str = step, resource: str = resource
            ) -> None:
                if now == step:
                    _fill(filler, resource)
                    stage.hit(f"no {resource} from {step} on")
                elif now == "round.waiting":  # Someone frees space while it waits to try again.
                    _empty(filler)

            await perform(stage.message(), fill)
            _empty(filler)
            await inside("mount", "-o", "remount,size=1g,nr_inodes=1m", folder)
            again = await perform(stage.message())
            stage.require(again.status == "ok", "no-recovery", f"{step}: {again.reason}")

        async def flushes() -> bool:
            return (await perform(Request("flush", stage.victim.role))).delivery == "pushed"

        await stage.insist("the queue did not drain once there was room", flushes)
        dirt = await inside("git", "-C", store, "status", "--porcelain")
        stage.require(not dirt, "checkout", f"git status: {dirt[:300]!r}")


def _limits(inside: Path) -> str:
    """Mount options that leave a little room, so that filling it is quick."""
    now = os.statvfs(inside)
    size = (now.f_blocks - now.f_bfree) * now.f_frsize + _SPARE_BYTES
    return f"remount,size={size},nr_inodes={now.f_files - now.f_ffree + _SPARE_INODES}"


def _fill(folder: Path, resource: str) -> None:
    try:
        for number in count():
            (folder / str(number)).write_bytes(bytes(1 << 20) if resource == "space" else b"")
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()
