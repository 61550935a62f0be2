"""Faults of the remote repository."""

import os
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from stress.faults.stage import Stage
from stress.git import BRANCH, REWOUND, read_tip
from stress.history import Rewind


@asynccontextmanager
async def hook(stage: Stage, name: str, script: str) -> AsyncIterator[None]:
    """Give the remote a hook for a while. The script calls `hit` when it takes effect."""
    remote = stage.cluster.remote
    folder = Path(tempfile.mkdtemp(prefix=f"hooks-{stage.label}-", dir=remote.bare))
    tally = folder / "hits"
    tally.touch()
    for path in (folder, tally):
        os.chown(path, remote.bare.stat().st_uid, -1)
    # Written by a child: if we held it open while another thread forked, it could not be run.
    text = f"#!/bin/sh\nhit() {{ echo >> {shlex.quote(str(tally))}; }}\n{script}\nexit 0\n"
    write = ["sh", "-c", 'cat > "$0" && chmod 755 "$0"', str(folder / name)]
    await trio.run_process(write, stdin=text.encode())
    await remote.git("config", "core.hooksPath", str(folder))
    yield
    await stage.linger()
    await remote.git("config", "--unset", "core.hooksPath")
    stage.hit(f"{name} hook", tally.stat().st_size)


async def drop_reply(stage: Stage) -> None:
    """The server dies after it has moved the branch and before it has said so."""
    script = f'if grep -q " {BRANCH}$" && [ "$1" = committed ]; then hit; kill -9 $PPID; fi'
    async with hook(stage, "reference-transaction", script):
        await stage.try_to_deliver()


async def decline(stage: Stage) -> None:
    """A hook declines every push, or else every other one."""
    script = "hit; echo 'Pushes are frozen.' >&2; exit 1"
    if stage.rng.random() < 0.5:
        script = f'rmdir "$0.turn" 2>/dev/null || {{ mkdir "$0.turn"; {script}; }}'
    async with hook(stage, "pre-receive", script):
        await stage.try_to_deliver()


async def refuse_custom_refs(stage: Stage) -> None:
    """The host accepts branches only, so nothing can be parked."""
    await _refuse(stage, 'case "$1" in refs/heads/*) ;; *) hit; exit 1 ;; esac')


async def refuse_deletions(stage: Stage) -> None:
    """The host deletes no ref, so parked ones pile up."""
    await _refuse(stage, 'case "$3" in *[!0]*) ;; *) hit; exit 1 ;; esac')


async def _refuse(stage: Stage, script: str) -> None:
    async with hook(stage, "update", script):
        await stage.command(stage.losing_a_race())
        await stage.try_to_deliver()


async def plant_lock(path: Path) -> None:
    """Make git's lock file `path` as a crash would leave it, once no live git holds it."""
    while True:
        try:
            await trio.Path(path.parent).mkdir(parents=True, exist_ok=True)
            return await trio.Path(path).touch(exist_ok=False)
        except FileExistsError, FileNotFoundError:
            await trio.sleep(0.01)


async def lock_branch(stage: Stage) -> None:
    """A crash on the host left the branch locked. Only its owner may remove that file."""
    lock = stage.cluster.remote.bare / f"{BRANCH}.lock"
    await plant_lock(lock)
    if not await stage.try_to_deliver():
        stage.hit(lock.name)
    stage.require(lock.exists(), "lock-broken", "a member removed the remote's lock")
    lock.unlink(missing_ok=True)


async def collect_remote(stage: Stage) -> None:
    """`git gc` on the remote, beside pushes."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stage.perform, stage.message())
        if await stage.cluster.remote.git("-c", "pack.threads=1", "gc", "--quiet") is not None:
            stage.hit("gc")


async def rewind(stage: Stage) -> None:
    """Move the branch back by up to ten commits, as a restored backup or a forced push would."""
    remote, history = stage.cluster.remote, stage.cluster.history
    await stage.perform(stage.message())
    for _ in range(20):
        tip = read_tip(remote.bare)
        commits = (await remote.git("rev-list", "--max-count=11", tip) or "").split()
        if len(commits) < 2:
            return
        steps = stage.rng.randrange(1, len(commits))
        record = Rewind(history.now(), tip)
        moves = f"update {BRANCH} {commits[steps]} {tip}\nupdate {REWOUND}/{tip} {tip}\n"
        if await remote.git("update-ref", "--stdin", stdin=moves.encode()) is not None:
            history.rewinds.append(record)
            stage.hit(f"{steps} commits")
            return
