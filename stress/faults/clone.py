"""Faults of one member's machine."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path

import trio

from stress.faults.remote import plant_lock
from stress.faults.stage import Stage
from stress.git import BRANCH, try_git

_REF_LOCKS = ("refs/relay/local", "refs/relay/base", "refs/relay/head", BRANCH)
_MANY_PACKS = 40
_SKEWS = (timedelta(seconds=90), timedelta(hours=13), timedelta(days=4000))
_HABITS = (
    ("status", "log -3", "fetch --prune"),
    ("pull --ff-only",),
    ("pull --no-rebase --no-edit", "merge --abort"),
    ("pull --rebase --autostash", "rebase --abort"),
    ("reset --hard HEAD~2",),
    ("checkout --detach HEAD~1",),
    ("checkout -B experiment",),
    ("commit -am Edit",),
    ("stash",),
    ("rm -rqf mail", "commit -m Tidy"),
)


async def leave_locks(stage: Stage) -> None:
    """Lock files that a dead git left in a clone: on two of its refs, and on its index."""
    git_dir = stage.victim.store / ".git"
    index = git_dir / "index.lock"
    for name in stage.rng.sample(_REF_LOCKS, 2):
        # One that an earlier injection left may still be there, which does as well.
        with trio.move_on_after(0.5), suppress(FileNotFoundError):
            await plant_lock(git_dir / f"{name}.lock")
            os.utime(git_dir / f"{name}.lock", (0, 0))
        stage.hit(name)
    with trio.move_on_after(0.5) as waiting:
        await plant_lock(index)
    outcome = await stage.command()
    stage.require(outcome.status == "ok", "no-recovery", str(outcome.reason))
    if not waiting.cancelled_caught:
        index.unlink(missing_ok=True)


async def collect_clone(stage: Stage) -> None:
    """`git gc` or `git repack -ad` in a clone, beside its writers."""
    command = stage.rng.choice(("gc -q", "gc -q", "repack -adq"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stage.perform, stage.message())
        if await try_git(stage.victim.store, "-c", "pack.threads=1", *command.split()) is not None:
            stage.hit(command)


async def provoke_repack(stage: Stage) -> None:
    """Give a clone so many packs that the product repacks it, and write until it has."""
    store = stage.victim.store
    blobs = (f"{stage.label} {number}" for number in range(_MANY_PACKS))
    stream = "".join(f"blob\ndata {len(blob)}\n{blob}\ncheckpoint\n" for blob in blobs)
    await try_git(store, "-c", "fastimport.unpackLimit=0", "fast-import", stdin=stream.encode())

    outcomes = [await stage.command()]
    for _ in range(100):
        if len([*store.glob(".git/objects/pack/*.idx")]) < _MANY_PACKS:
            stage.hit(f"beside {len(outcomes)} writes")
            break
        outcomes.append(await stage.perform(replace(stage.message(), offline=True)))
        await trio.sleep(0.05)
    for outcome in outcomes:
        stage.require(outcome.status == "ok", "no-recovery", str(outcome.reason))


async def skew_clock(stage: Stage) -> None:
    """Set a member's clock wrong by minutes, hours or years, for the rest of the run."""
    stage.victim.clock.skew = skew = stage.rng.choice(_SKEWS) * stage.rng.choice((-1, 1))
    await stage.perform(stage.message())
    stage.hit(str(skew))


async def truncate_object(stage: Stage) -> None:
    """Cut a loose object short, as a power cut does. It is one that the remote also has."""
    store, remote = stage.victim.store, stage.cluster.remote
    await stage.perform(stage.message())
    base = await try_git(store, "rev-parse", "refs/relay/base")
    if not base or await remote.git("merge-base", "--is-ancestor", base, BRANCH) is None:
        return
    listed = await remote.git("rev-list", "--objects", base, "--not", f"{base}^@") or ""
    objects = [line.partition(" ") for line in listed.splitlines()]
    stage.rng.shuffle(objects)
    if stage.rng.random() < 0.6:  # The commit and its root tree, which every command needs.
        objects.sort(key=lambda found: bool(found[2]))
    for oid, _, name in objects:
        path = store / ".git/objects" / oid[:2] / oid[2:]
        with suppress(FileNotFoundError):
            whole = path.read_bytes()
            torn = whole[: stage.rng.choice((0, len(whole) // 2))]
            _put(path, torn)
            stage.hit(f"{name or 'commit or root tree'} to {len(torn)} bytes")
            break
    else:
        return
    outcome = await stage.command(request=replace(stage.message(), key=None))
    stage.require(outcome.status == "ok", "no-recovery", str(outcome.reason))
    # Damage that nobody has needed to read is `doctor`'s to find, so it is not left for fsck.
    with suppress(FileNotFoundError):
        if path.read_bytes() == torn:
            _put(path, whole)
            stage.notes.append("never read")


def _put(path: Path, data: bytes) -> None:
    scratch = path.with_name("tmp_obj_stress")
    scratch.write_bytes(data)
    scratch.replace(path)


async def meddle(stage: Stage) -> None:
    """A person edits a message in a store, and pulls, resets, commits or switches branch there."""
    store = stage.victim.store
    stage.cluster.history.handled.add(store)
    notes = store / f"notes-{stage.label}.txt"
    notes.write_text("Mine.\n")
    for habit in stage.rng.sample(_HABITS, 4):
        if message := next(chain(store.glob("mail/*"), store.glob("volumes/*/mail/*")), None):
            with suppress(FileNotFoundError), message.open("r+") as file:
                file.write("An edit by hand.\n")
        for command in habit:
            if await try_git(store, *command.split()) is not None:
                stage.hit(command)
        await stage.perform(stage.message())
    await stage.command()
    await try_git(store, "checkout", "--force", "main")
    stage.require(notes.exists(), "stray-lost", "a person's own file was removed")
