"""A crowd draining tasks, against the same crowd sending as many messages."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from pibmo_relay import Draft, open_relay
from pibmo_relay.model.leases import DEFAULT_SECONDS
from stress.benchmarks import contention
from stress.benchmarks.bench import Bench
from stress.benchmarks.scoreboard import Cell
from stress.benchmarks.teams import BODY, ROUND_TRIP, connections
from stress.checker.branch import Branch
from stress.cluster import Cluster, Member
from stress.format import ELDER
from stress.git import HarnessError, workspace
from stress.history import Request
from stress.remotes import Transport

_NOTHING_FREE = "nothing_free"


def drain(bench: Bench) -> None:
    cell, results = Cell(Transport.DAEMON, ROUND_TRIP, bench.crowd, contention.SENDS), bench.results
    tasks, sends = cell.members * cell.sends, contention.measure(cell)
    if sends.errors:
        raise HarnessError(f"the plain sends failed: {sends.errors[0]}")
    results.note("Plain sends", cell.team, (sends.throughput, "/s"))
    for name, answer in (("taken", False), ("taken and answered", True)):
        with workspace() as root:
            seconds, gave_up = trio.run(_drain, root, cell, answer)
        results.note(f"Tasks {name}", cell.team, (tasks / seconds, "/s"))
        measure = f"{tasks} tasks {name}, each once, against plain sends"
        results.at_least(0.5, measure, "/s", tasks / seconds, sends.throughput)
        results.at_most(0, f"Give-ups while tasks were {name}", "", gave_up)
    with workspace() as root:
        made = trio.run(_take_alone, root, replace(cell, members=1, sends=1))
    results.at_most(2, "Requests for an uncontended `take`", "", made)


async def _drain(root: Path, cell: Cell, answer: bool) -> tuple[float, int]:
    """The seconds until the last task was done, and how many calls gave up."""

    async def work(member: Member) -> None:
        while task := (await cluster.perform(member.client, _take(member))).id:
            if answer:
                done = Request("reply", member.role, body=task, type="report", target=task)
                await cluster.perform(member.client, done)

    async with contention.ready_team(root, cell, contention.ENGINES["ours"]) as cluster:
        tasks = await _post_tasks(cluster, cell.members * cell.sends)
        await contention.catch_up(cluster)
        contention.start_clock(cluster, cell.delay)
        async with trio.open_nursery() as nursery:
            for member in cluster.members:
                nursery.start_soon(work, member)
    entries = cluster.history.entries
    taken = sorted(filter(None, (e.outcome.id for e in entries if e.request.kind == "take")))
    if taken != tasks:
        why = {entry.outcome.defect or entry.outcome.reason for entry in entries} - {None}
        raise HarnessError(f"{len(taken)} takes got {len({*taken})} of {len(tasks)} tasks: {why}")
    answers = {mail.body for mail in Branch(cluster.remote.bare, root / "fresh.git").mail}
    if answer and not answers >= {*tasks}:
        raise HarnessError(f"{len({*tasks} - answers)} answers did not reach the branch")
    gave_up = sum(
        entry.outcome.delivery == "queued"
        or not (entry.outcome.id or str(entry.outcome.reason).startswith(_NOTHING_FREE))
        for entry in entries
    )
    return max(entry.end for entry in entries if entry.outcome.id), gave_up


def _take(member: Member) -> Request:
    return Request("take", member.role, seconds=DEFAULT_SECONDS)


async def _take_alone(root: Path, cell: Cell) -> int:
    async with contention.ready_team(root, cell, contention.OURS) as cluster:
        (member,) = cluster.members
        await _post_tasks(cluster, 1)
        before = connections(cluster)
        if not (outcome := await member.client.perform(_take(member))).id:
            raise HarnessError(f"the task was not taken: {outcome.defect or outcome.reason}")
        return connections(cluster) - before


async def _post_tasks(cluster: Cluster, count: int) -> list[str]:
    """From a clone of its own, so that no worker starts ahead. Returns their ids, sorted."""
    store = cluster.stores[0].parent.with_name("poster") / "clone"
    await cluster.remote.clone([store])
    task = partial(Draft, to=cluster.history.roles, body=BODY, type="request", any=True)
    async with open_relay(store, ELDER) as relay:
        sent = await relay.send_batch([task(subject=f"Task {n}") for n in range(count)])
    return sorted(sent.ids)
