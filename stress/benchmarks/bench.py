"""The benchmark: our engine beside two baselines, on the same remote and the same load."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio

from pibmo_relay import Policy
from stress.checker import operations, store
from stress.checker.branch import Branch
from stress.clients import OpenClient
from stress.clients.apart import open_apart
from stress.clients.library import Library, open_library
from stress.clients.reference import ReferenceLoop
from stress.cluster import Cluster, Member, open_cluster
from stress.git import workspace
from stress.history import Request
from stress.measure import latencies
from stress.plan import Plan
from stress.remotes import Transport

_OURS = partial(open_library, policy=Policy())
_NO_PARKING = partial(open_library, policy=Policy(parking=False, rounds=None, timeout=3600))
ENGINES: dict[str, OpenClient] = {
    "ours": partial(open_apart, _OURS),
    "no-parking": partial(open_apart, _NO_PARKING),
    "reference": ReferenceLoop.open,
}


@dataclass(frozen=True)
class Cell:
    """One point of the grid."""

    transport: Transport
    delay: int
    members: int
    sends: int
    engine: str


def grid(
    transports: Sequence[Transport],
    delays: Sequence[int],
    members: Sequence[int],
    sends: int,
    engines: Sequence[str],
) -> Iterator[Cell]:
    """A path has no round trip, so it appears once whatever `delays` says."""
    for transport in transports:
        for delay in [0] if transport is Transport.PATH else delays:
            for size in members:
                yield from (Cell(transport, delay, size, sends, engine) for engine in engines)


def measure(cell: Cell) -> dict[str, Any]:
    """One run of a cell: every member, in a clone of its own, sends its messages one by one."""
    plan = Plan(members=cell.members, transport=cell.transport, delay=cell.delay)

    async def load(root: Path) -> tuple[Cluster, Branch, float]:
        async with open_cluster(root, plan, ENGINES[cell.engine]) as cluster:
            cluster.hangs_after = math.inf
            # The first fsync would otherwise pay for writing out all the new clones.
            os.sync()
            cluster.history.restart_clock()
            before = time.process_time()
            await send_together(cluster, cluster.members, cell.sends)
            overhead = time.process_time() - before
        # With no flush, so that mail which was given up on does not count.
        return cluster, Branch(cluster.remote.bare, root / "fresh.git"), overhead

    with workspace() as root:
        cluster, branch, overhead = trio.run(load, root)
    entries = cluster.history.entries
    violations = [*store.well_formed(branch), *operations.pushes(branch, cluster.history)]
    errors = [e.outcome.defect or e.outcome.reason for e in entries if e.outcome.status != "ok"]
    return asdict(cell) | {
        "seconds": round(max(entry.end for entry in entries), 4),
        "harness_cpu_seconds": round(overhead, 2),
        "connections": sum(link.connections for link in cluster.remote.links),
        "on_branch": len({mail.body for mail in branch.mail} & {e.request.body for e in entries}),
        "gave_up": sum(entry.outcome.delivery != "pushed" for entry in entries),
        "latencies": [round(seconds, 4) for seconds in latencies(entries)],
        "rounds": [entry.outcome.rounds or 0 for entry in entries],
        "errors": [f"{v.rule}: {v.detail}" for v in violations] + errors,
        "when": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }


async def send_together(cluster: Cluster, senders: Sequence[Member], each: int) -> None:
    """Start a task for each of `senders` at the same moment, and have it send `each` messages."""
    roles = cluster.history.roles

    async def send(task: int, member: Member) -> None:
        for number in range(each):
            to = (roles[(task + number + 1) % len(roles)],)
            body = f"{task}.{number} " + "The tests pass, and the branch is ready for review. " * 8
            await cluster.perform(
                member.client, Request("send", member.role, to, (), "Ready", body)
            )

    async with trio.open_nursery() as nursery:
        for task, member in enumerate(senders):
            nursery.start_soon(send, task, member)


def count_calls(tasks: int) -> dict[str, int]:
    """What `tasks` simultaneous sends from one clone cost. The link counts connections too."""

    async def load(root: Path) -> dict[str, int]:
        plan = Plan(members=1, transport=Transport.DAEMON)
        async with open_cluster(root, plan, _OURS) as cluster:
            (member,) = cluster.members
            assert isinstance(member.client, Library)
            before = member.link.connections
            await send_together(cluster, [member] * tasks, 1)
            stats = member.client.relay.stats
        return {
            "fetches": stats.fetches,
            "pushes": stats.pushes,
            "connections": member.link.connections - before,
            "on_branch": len(Branch(cluster.remote.bare, root / "fresh.git").mail),
        }

    with workspace() as root:
        return trio.run(load, root)
