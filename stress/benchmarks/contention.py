"""Members who all send at once: our engine beside its baselines, with one remote and load."""

import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from pibmo_relay import Policy
from stress.benchmarks.bench import Bench
from stress.benchmarks.scoreboard import Cell, Runs, score
from stress.benchmarks.teams import BODY, ROUND_TRIP, connections, set_delay
from stress.checker import operations, store
from stress.checker.branch import Branch
from stress.clients import OpenClient
from stress.clients.apart import open_apart
from stress.clients.library import open_library
from stress.clients.reference import ReferenceLoop
from stress.cluster import Cluster, Member, open_cluster
from stress.git import HarnessError, workspace
from stress.history import Request
from stress.measure import latencies
from stress.options import say
from stress.plan import Plan
from stress.remotes import Transport

OURS = partial(open_library, policy=Policy())
_NO_PARKING = partial(open_library, policy=Policy(parking=False, rounds=None, timeout=3600))
ENGINES: dict[str, OpenClient] = {
    "ours": partial(open_apart, OURS),
    "no-parking": partial(open_apart, _NO_PARKING),
    "reference": ReferenceLoop.open,
}


SENDS = 3
SHARING_TASKS = 64


def compare(bench: Bench, cells: Sequence[Cell], engines: Sequence[str]) -> None:
    """Run each cell with each engine in turn, so that the machine's moods fall on all of them."""
    found: dict[Cell, Runs] = {}
    for _ in range(bench.runs):
        for cell in (replace(cell, engine=engine) for cell in cells for engine in engines):
            done = measure(cell)
            found[cell] = found[cell] + done if cell in found else done
            say(f"{cell.team}, {cell.engine}: {done.on_branch} messages in {done.seconds:.1f} s")
    score(bench.results, found)
    if bench.out and len({cell.members for cell in cells}) > 1:
        from stress.benchmarks.charts import chart_bench

        chart_bench(found, bench.out / f"{bench.results.part}.svg")
    if errors := [error for runs in found.values() for error in runs.errors]:
        raise HarnessError(f"{len(errors)} errors, such as: {errors[0]}")


def against_the_loop(bench: Bench, transports: Sequence[Transport], sizes: Sequence[int]) -> None:
    """A member who is alone sends more, since there is only one to take samples from."""
    cells = [
        Cell(transport, ROUND_TRIP, size, SENDS if size > 1 else bench.repeats)
        for transport in transports
        for size in sizes
    ]
    compare(bench, cells, ("ours", "reference"))


@asynccontextmanager
async def ready_team(root: Path, cell: Cell, engine: OpenClient) -> AsyncIterator[Cluster]:
    """A team whose members have each been in touch with the remote once, as any has in use."""
    plan = Plan(members=cell.members, transport=cell.transport)
    async with open_cluster(root, plan, engine) as cluster:
        cluster.hangs_after = math.inf
        await catch_up(cluster)
        yield cluster


async def catch_up(cluster: Cluster) -> None:
    async with trio.open_nursery() as nursery:
        for member in cluster.members:
            nursery.start_soon(member.client.perform, Request("flush", member.role))


def start_clock(cluster: Cluster, delay: int) -> None:
    set_delay(cluster, delay)
    # The first fsync would otherwise pay for writing out all the new clones.
    os.sync()
    cluster.history.restart_clock()


def measure(cell: Cell) -> Runs:
    """One run of a cell: every member, in a clone of its own, sends its messages one by one."""

    async def load(root: Path) -> tuple[Cluster, Branch]:
        async with ready_team(root, cell, ENGINES[cell.engine]) as cluster:
            start_clock(cluster, cell.delay)
            await send_together(cluster, cluster.members, cell.sends)
        # With no flush, so that mail which was given up on does not count.
        return cluster, Branch(cluster.remote.bare, root / "fresh.git")

    with workspace() as root:
        cluster, branch = trio.run(load, root)
        violations = [*store.well_formed(branch), *operations.pushes(branch, cluster.history)]
    entries = cluster.history.entries
    failed = (entry.outcome for entry in entries if entry.outcome.status != "ok")
    return Runs(
        seconds=max(entry.end for entry in entries),
        on_branch=len({mail.body for mail in branch.mail} & {e.request.body for e in entries}),
        gave_up=sum(entry.outcome.delivery != "pushed" for entry in entries),
        latencies=latencies(entries),
        rounds=[entry.outcome.rounds or 0 for entry in entries],
        errors=[f"{v.rule}: {v.detail}" for v in violations]
        + [str(outcome.defect or outcome.reason) for outcome in failed],
    )


async def send_together(cluster: Cluster, senders: Sequence[Member], each: int) -> None:
    """Start a task for each of `senders` at the same moment, and have it send `each` messages."""
    roles = cluster.history.roles

    async def send(task: int, member: Member) -> None:
        for number in range(each):
            to = (roles[(task + number + 1) % len(roles)],)
            body = f"{task}.{number} {BODY}"
            await cluster.perform(
                member.client, Request("send", member.role, to, (), "Ready", body)
            )

    async with trio.open_nursery() as nursery:
        for task, member in enumerate(senders):
            nursery.start_soon(send, task, member)


def calls(bench: Bench) -> None:
    """What sends from one clone cost. Over `git://`, the link sees every request."""

    async def load(root: Path) -> None:
        async with ready_team(root, Cell(Transport.DAEMON, 0, 1, 1), OURS) as cluster:
            for tasks, bound, name in (
                (1, 1, "an uncontended send"),
                (SHARING_TASKS, 4, f"{SHARING_TASKS} sends at once on one clone"),
            ):
                before = connections(cluster)
                await send_together(cluster, [*cluster.members] * tasks, 1)
                made = connections(cluster) - before
                bench.results.at_most(bound, f"Requests for {name}", "", made)
        if len(Branch(cluster.remote.bare, root / "fresh.git").mail) != 1 + SHARING_TASKS:
            raise HarnessError("not every message reached the branch")

    with workspace() as root:
        trio.run(load, root)
