"""A remote, its clones and their members, with every operation recorded."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from stress.clients import Client, Clock, OpenClient
from stress.clients.library import Library
from stress.git import read_tip
from stress.history import Entry, History, Outcome, Request, Violation
from stress.plan import Plan
from stress.remotes import Remote, open_remote
from stress.remotes.link import Link

_FINAL_FLUSH = 60.0


@dataclass(frozen=True)
class Member:
    role: str
    store: Path
    link: Link
    clock: Clock
    client: Client


@dataclass
class Cluster:
    remote: Remote
    members: list[Member]
    history: History
    hangs_after: float = 180.0
    """Seconds, well past every deadline that the product sets itself."""

    @property
    def stores(self) -> list[Path]:
        return sorted({member.store for member in self.members})

    async def perform(self, client: Client, request: Request, fault: str | None = None) -> Outcome:
        """Do one operation and record it."""
        start = self.history.now()
        outcome = Outcome("unknown", defect=f"no answer in {self.hangs_after:g} s")
        with trio.move_on_after(self.hangs_after):
            outcome = await client.perform(request)
        tip = read_tip(self.remote.bare)
        self.history.entries.append(Entry(request, outcome, start, self.history.now(), tip, fault))
        return outcome

    async def settle(self) -> None:
        """Flush every clone until the branch stands still, then note what each member sees."""
        for link in self.remote.links:
            link.round_trip = 0
        one_each = {member.store: member for member in self.members}.values()
        # One pass delivers, the next spreads, and a git that outlived its parent may cost a third.
        for _ in range(4):
            before, stuck = read_tip(self.remote.bare), []
            for member in one_each:
                flush = Request("flush", member.role, timeout=_FINAL_FLUSH)
                outcome = await member.client.perform(flush)
                if outcome.delivery != "pushed" or outcome.pending:
                    stuck.append(f"{member.role}: {outcome.defect or outcome.reason}")
            if read_tip(self.remote.bare) == before:
                break
        else:
            stuck.append("flushing never stopped moving the branch")
        self.history.violations += [Violation("stuck", detail) for detail in stuck]
        for member in self.members:
            if isinstance(member.client, Library):
                self.history.views[member.role] = await member.client.view()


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
        root, plan.transport, plan.roles, delay_ms=plan.delay, messages=plan.backlog
    ) as remote:
        await remote.clone(stores)
        async with trio.open_nursery() as nursery:
            for number in range(plan.members):
                nursery.start_soon(keep_open, number)
            members = sorted([await ready.receive() for _ in plan.roles], key=lambda m: m.role)
            record.restart_clock()
            yield Cluster(remote, members, record)
            closing.set()
