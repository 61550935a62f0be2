"""One run: load, faults, healing, a final flush, and the checker's verdict."""

import fcntl
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import trio

from pibmo_relay import Policy, log_to
from stress.checker import check
from stress.checker.branch import Branch
from stress.clients import Client, Clock
from stress.clients.agent import open_agent
from stress.clients.library import open_library
from stress.cluster import open_cluster
from stress.git import HarnessError, workspace
from stress.history import History, Violation
from stress.measure import latencies, online_sends, spread, tally
from stress.nemesis import run_faults
from stress.plan import Plan
from stress.workload import Workload

Watch = Callable[[History], None]
"""Called a few times a second while a run goes on."""

# Shorter than the product's own deadlines, so that a silent connection idles a member less.
_IMPATIENT = Policy(timeout=12, read_timeout=3)
_IMPATIENT_UP_TO = 16


@dataclass(frozen=True)
class Result:
    plan: Plan
    history: History
    violations: list[Violation]
    events: Counter[str]
    """How often the simulated members' engines logged each event."""
    kept: Path | None
    bound: int
    """The bound files on the branch at the end."""

    def as_json(self) -> dict[str, Any]:
        entries, sends = self.history.entries, online_sends(self.history.entries)
        seconds = max((entry.end for entry in entries), default=0)
        hits: Counter[str] = Counter()
        for injection in self.history.injections:
            hits[injection.fault] += injection.hits
        rounds = [entry.outcome.rounds for entry in sends if entry.outcome.rounds is not None]
        return {
            "passed": not self.violations,
            "plan": asdict(self.plan),
            "command": self.plan.command,
            "operations": len(entries),
            "seconds": round(seconds, 2),
            "operations_per_second": round(len(entries) / seconds, 1) if seconds else 0,
            "outcomes": tally(entry.outcome.status for entry in entries),
            "kinds": tally(entry.request.kind for entry in entries),
            "deliveries": tally(entry.outcome.delivery for entry in sends),
            "latency": {"all": spread(latencies(entries)), "sends": spread(latencies(sends))},
            "rounds_per_send": spread(rounds),
            "bound_files": self.bound,
            "leases_granted": sum(bool(entry.outcome.generation) for entry in entries),
            "fault_hits": dict(sorted(hits.items())),
            "engine_events": dict(sorted(self.events.items())),
            "violations": [asdict(violation) for violation in self.violations],
            "kept": self.kept and str(self.kept),
        }


class _EventCounter(Counter[str]):
    def info(self, event: str, /, **fields: object) -> None:
        self[event] += 1


def run(plan: Plan, watch: Watch | None = None, *, keep: bool = False) -> Result:
    """Carry `plan` out. The repositories stay if it fails. Raises `HarnessError`."""
    history, events = History(plan.roles, plan.backlog, agents=plan.agent_roles), _EventCounter()
    with workspace() as root:
        log_to(events)
        try:
            bare, stores = trio.run(_load, root, plan, history, watch)
            branch = Branch(bare, root / "fresh.git")
            violations, bound = check(branch, history, stores), len(branch.bound)
        except Exception as error:  # noqa: BLE001 - A crash in a background task is a finding.
            if cause := harness_error(error):
                raise cause from None
            violations, bound = [Violation("defect", traceback.format_exc())], 0
        finally:
            log_to(None)
        if violations or keep:
            (root / "keep").touch()
            history.save(root / "history.jsonl")
            return Result(plan, history, violations, events, root, bound)
    return Result(plan, history, violations, events, None, bound)


def harness_error(error: BaseException) -> HarnessError | None:
    """The `HarnessError` that `error` is, or that trio's nurseries have wrapped in it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(harness_error, error.exceptions)), None)
    return error if isinstance(error, HarnessError) else None


async def _load(
    root: Path, plan: Plan, history: History, watch: Watch | None
) -> tuple[Path, list[Path]]:
    policy = _IMPATIENT if plan.faults and plan.members <= _IMPATIENT_UP_TO else Policy()

    def open_client(
        store: Path, role: str, clock: Clock, notify: Callable[[str], None]
    ) -> AbstractAsyncContextManager[Client]:
        opener = open_agent if role in history.agents else open_library
        return opener(store, role, clock, notify, policy=policy)

    async with open_cluster(root, plan, open_client, history) as cluster:
        workload = Workload(cluster, plan)
        async with trio.open_nursery() as nursery:
            if watch:
                nursery.start_soon(_report, watch, history)
            async with trio.open_nursery() as load:
                load.start_soon(workload.run)
                await run_faults(cluster, plan, workload)
                workload.close()
            nursery.cancel_scope.cancel()
        await workload.finish()
        await cluster.settle()
    await trio.to_thread.run_sync(_outlast_background_work, cluster.stores)
    return cluster.remote.bare, cluster.stores


def _outlast_background_work(stores: list[Path]) -> None:
    """A sync or a repack that a command left running would otherwise move files under git fsck."""
    for store in stores:
        for name in ("background-poll", "background-push", "packing"):
            with (store / f".git/relay/{name}.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)


async def _report(watch: Watch, history: History) -> None:
    while True:
        watch(history)
        await trio.sleep(0.25)
