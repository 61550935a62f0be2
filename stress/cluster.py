"""A remote, its clones and their members, with every operation recorded."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from stress.clients import Client, Clock, OpenClient
from stress.git import read_tip
from stress.history import History
from stress.plan import Plan
from stress.remotes import Remote, open_remote
from stress.remotes.link import Link
from stress.team import Team


@dataclass(frozen=True)
class Member:
    role: str
    store: Path
    link: Link
    clock: Clock
    client: Client


class Cluster(Team):
    """A team whose remote is a real repository, reached over links."""

    members: Sequence[Member]

    def __init__(self, remote: Remote, members: Sequence[Member], history: History) -> None:
        super().__init__(members, history, partial(read_tip, remote.bare))
        self.remote = remote

    async def flush(self) -> None:
        for link in self.remote.links:
            link.round_trip = 0
        await super().flush()


@asynccontextmanager
async def open_cluster(
    root: Path, plan: Plan, open_client: OpenClient, history: History | None = None
) -> AsyncIterator[Cluster]:
    """Set `plan`'s team up in a `workspace`. Leaving closes every client and server."""
    # Members stand for separate machines, so they must not queue for trio's 40 threads.
    trio.to_thread.current_default_thread_limiter().total_tokens = math.inf
    record, closing = history or History(plan.roles, plan.backlog), trio.Event()
    opened, ready = trio.open_memory_channel[Member](0)

    async def keep_open(number: int) -> None:
        role, clone, clock = plan.roles[number], plan.clone_of(number), Clock()

        def notify(line: str) -> None:
            with (root / "notices.log").open("a") as log:
                print(f"{record.now():.3f} {role}: {line}", file=log)

        async with open_client(stores[clone], role, clock, notify) as client:
            link = remote.links[clone % len(remote.links)]
            await opened.send(Member(role, stores[clone], link, clock, client))
            await closing.wait()

    stores = [root / "clones" / f"{n:03d}" for n in range(plan.clone_of(plan.members - 1) + 1)]
    async with open_remote(
        root,
        plan.transport,
        plan.roles,
        delay_ms=plan.delay,
        messages=plan.backlog,
        volume=plan.volume,
    ) as remote:
        await remote.clone(stores)
        async with trio.open_nursery() as nursery:
            for number in range(plan.members):
                nursery.start_soon(keep_open, number)
            members = sorted([await ready.receive() for _ in plan.roles], key=lambda m: m.role)
            yield Cluster(remote, members, record)
            closing.set()
