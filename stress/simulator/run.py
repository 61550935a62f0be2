"""One simulated run, judged by the same checker as a real one."""

import gc
import hashlib
import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any
from unittest import mock

import trio
from trio._core import _run as scheduler
from trio.testing import MockClock

from pibmo_relay import log_to
from stress.checker import check
from stress.checker.branch import Branch
from stress.format import create_store
from stress.git import workspace
from stress.history import Violation
from stress.measure import tally
from stress.run import harness_error
from stress.simulator.machine import EPOCH
from stress.simulator.memory import objects_in_memory, write_pack
from stress.simulator.plans import Objects, SimulatedPlan, command
from stress.simulator.processes import pwrite
from stress.simulator.remote import Server
from stress.simulator.world import World

Record = dict[str, Any]

_TMPFS = "/dev/shm"


def simulate(plan: SimulatedPlan, *, keep: bool = False) -> Record:
    """Carry `plan` out. With `keep`, its repositories, history and trace stay. Raises HarnessError.

    The result is the same in every process that has the same PYTHONHASHSEED.
    """
    gc.collect()  # The last run's repositories hold files open until then.
    with _on_tmpfs(), workspace() as root:
        began, bare = _cpu_seconds(), root / "remote.git"
        create_store(bare, plan.roles, messages=plan.backlog, volume=plan.volume)
        in_memory = plan.objects is Objects.MEMORY
        with objects_in_memory(bare) if in_memory else nullcontext():
            world = World(plan, root, Server(bare))
            violations = _live(world)
            lived = _cpu_seconds()
            world.server.save()
            if in_memory:
                write_pack(bare, world.server.reachable().values())
        branch, stores = Branch(bare), [machine.store for machine in world.with_checkouts]
        violations = violations or check(branch, world.history, stores)

        history, entries = world.history, world.history.entries
        trace = "".join(f"{when:.6f} {what} {more}\n" for when, what, more in world.trace)
        story = f"{entries}{trace}{world.server.refs}".replace(str(root), "")
        if keep:
            (root / "keep").touch()
            history.save(root / "history.jsonl")
            (root / "trace.log").write_text(trace)
        return {
            "passed": not violations,
            "digest": hashlib.sha256(story.encode()).hexdigest(),
            "plan": asdict(plan),
            "command": command(plan),
            "operations": len(entries),
            "online": sum(not entry.request.offline for entry in entries),
            "simulated_seconds": round(max((entry.end for entry in entries), default=0), 1),
            "cpu_seconds": round(lived - began, 2),
            "checker_cpu_seconds": round(_cpu_seconds() - lived, 2),
            "outcomes": tally(entry.outcome.status for entry in entries),
            "kinds": tally(entry.request.kind for entry in entries),
            "bound_files": len(branch.bound),
            "leases_granted": sum(bool(entry.outcome.generation) for entry in entries),
            "fault_hits": dict(sorted(world.hits.items())),
            "engine_events": dict(sorted(world.events.items())),
            "violations": [asdict(violation) for violation in violations],
            "kept": str(root) if keep else None,
        }


def _live(world: World) -> list[Violation]:
    """Run the world to its end. An error outside any operation is a finding too."""
    # Trio has no public way to seed its scheduler. Its own pytest plugin uses these two.
    scheduler._r.seed(world.plan.seed)
    date = EPOCH.isoformat()
    log_to(world)
    try:
        with (
            mock.patch.object(scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
            mock.patch.object(trio.to_thread, "run_sync", _inline),
            mock.patch.object(os, "pwrite", pwrite),
            # After a decline the engine has the git program make its commits, as the user.
            mock.patch.dict(os.environ, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date),
        ):
            trio.run(world.run, clock=MockClock(autojump_threshold=0))
    except Exception as error:  # noqa: BLE001
        if cause := harness_error(error):
            raise cause from None
        return [Violation("defect", traceback.format_exc())]
    finally:
        log_to(None)
    return []


async def _inline(work: Any, *arguments: Any, **_: Any) -> Any:
    """A real thread would race the mock clock."""
    await trio.lowlevel.checkpoint()
    return work(*arguments)


@contextmanager
def _on_tmpfs() -> Iterator[None]:
    """Put temporary folders on a memory file system, if there is one and TMPDIR names no other."""
    usable = "TMPDIR" not in os.environ and os.access(_TMPFS, os.W_OK)
    with mock.patch.object(tempfile, "tempdir", _TMPFS if usable else tempfile.tempdir):
        yield


def _cpu_seconds() -> float:
    return sum(os.times()[:4])
