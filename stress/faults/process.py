"""Faults of one real process: killed, paused, or out of room."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from stress.clients.process import AtStep
from stress.faults.stage import Stage
from stress.history import Request
from stress.remotes import Transport

QUIET_STEPS = (
    "commit.locked",
    "commit.written",
    "commit.published",
    "round.started",
    "push.started",
    "push.finished",
    "rebase.published",
    "checkout.updated",
    "checkout.moved",
)
"""The engine's events during a send from a clone that is current."""
RACE_STEPS = (
    "round.lost",
    "fetch.started",
    "fetch.finished",
    "rebase.written",
    "park.finished",
    "round.won",
)
"""Those to stop at after a push has been refused."""

_AIMED_KILLS = 3
_PLENTY = 1 << 30


async def kill_at_each_step(stage: Stage) -> None:
    """`kill -9` at each step of a write."""
    for step in QUIET_STEPS + RACE_STEPS:
        kill = partial(_kill_at, step)
        await _kill(stage, stage.losing_a_race(kill) if step in RACE_STEPS else kill, step)


async def kill_a_taker(stage: Stage) -> None:
    """`kill -9` a `take` whose claim is about to be pushed, and one whose claim just has been."""
    role = stage.victim.role
    asker = stage.rng.choice([member for member in stage.cluster.members if member.role != role])
    for step in ("push.started", "push.finished"):
        task = replace(stage.message(), kind="task", type="request", to=(role,), cc=(), key=None)
        if posted := (await stage.perform(task, asker)).id:
            take = Request("take", role, target=posted, seconds=600)
            if (await stage.command(partial(_kill_at, step), take)).status == "unknown":
                stage.hit(step)


async def _kill_at(step: str, now: str, process: trio.Process) -> None:
    if now == step:
        process.kill()
        await process.wait()


async def kill_at_random(stage: Stage) -> None:
    """`kill -9` a few milliseconds into some step, inside libgit2 or with git still running.

    Half of the time that git dies too, as when a container is stopped.
    """
    # On a path the server is a child too, and a lock that it leaves is the `remote-lock` fault.
    has_server = stage.cluster.remote.transport is not Transport.PATH

    async def kill_soon(process: trio.Process) -> None:
        await trio.sleep(stage.rng.uniform(0, 0.02))
        if has_server and stage.rng.random() < 0.5 and process.poll() is None:
            _kill_tree(process.pid)
        process.kill()

    async with trio.open_nursery() as nursery:
        for step in stage.rng.choices(QUIET_STEPS[:-2] + RACE_STEPS, k=_AIMED_KILLS):

            async def aim(now: str, process: trio.Process, step: str = step) -> None:
                if now == step:
                    nursery.start_soon(kill_soon, process)

            await _kill(
                stage, stage.losing_a_race(aim) if step in RACE_STEPS else aim, f"after {step}"
            )


def _kill_tree(pid: int) -> None:
    """Kill a child of ours and, where Linux's /proc lists them, all that it has started."""
    with suppress(ProcessLookupError, FileNotFoundError):
        # Once stopped it reaps nobody, so its children's ids cannot pass to other processes.
        os.kill(pid, signal.SIGSTOP)
        try:
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                for child in listing.read_text().split():
                    _kill_tree(int(child))
        finally:
            os.kill(pid, signal.SIGKILL)


async def _kill(stage: Stage, at_step: AtStep, note: str) -> None:
    request = stage.message()
    if (await stage.command(at_step, request)).status == "unknown":
        stage.hit(note)
        # What an agent would do next: repeat a keyed send, or else go on to another.
        again = await stage.perform(
            replace(request if request.key else stage.message(), offline=True)
        )
        stage.require(again.status == "ok", "no-recovery", f"{note}: {again.reason}")


async def pause(stage: Stage) -> None:
    """SIGSTOP a process that holds a lock, or is about to push what will soon be out of date."""
    for step in stage.rng.sample(("commit.written", "push.started", "push.finished"), 2):
        paused = False

        async def stop(now: str, process: trio.Process, step: str = step) -> None:
            nonlocal paused
            if now == step and not paused:
                paused = True
                process.send_signal(signal.SIGSTOP)
                try:
                    await trio.sleep(stage.rng.uniform(0.3, 2.5))
                finally:
                    process.send_signal(signal.SIGCONT)
                stage.hit(step)

        await stage.command(stop)


async def fill_disk(stage: Stage) -> None:
    """From some step of a write on, no file can grow: once before the commit, and twice after."""
    for step in ("commit.locked", *stage.rng.sample(QUIET_STEPS[1:-1], 2)):
        room = stage.rng.choice((0, 20, 100) if step == "commit.locked" else (0, 20, 100, 4096))
        filled = False

        async def fill(now: str, _: trio.Process, step: str = step, room: int = room) -> int | None:
            nonlocal filled
            filled = filled or now == step
            # Someone frees space while it waits to try again.
            return {step: room, "round.waiting": _PLENTY}.get(now)

        outcome = await stage.command(fill)
        if filled:
            stage.hit(f"{step}, {room} bytes: {outcome.delivery or outcome.status}")
