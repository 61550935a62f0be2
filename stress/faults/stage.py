"""What a fault has to work with."""

import random
from dataclasses import dataclass, field, replace

import trio

from stress.clients.process import AtStep, Process, carry_on
from stress.cluster import Cluster, Member
from stress.history import Outcome, Request, Violation
from stress.workload import new_message


@dataclass
class Stage:
    """One injection of one fault. It aims operations of its own at `victim`, so that it takes
    effect whatever the workload happens to be doing."""

    name: str
    label: str
    cluster: Cluster
    rng: random.Random
    victim: Member
    hits: int = 0
    notes: list[str] = field(default_factory=list)
    _made: int = 0

    def message(self) -> Request:
        self._made += 1
        label = f"{self.label}.{self._made}"
        return new_message(self.rng, self.victim.role, self.cluster.history.roles, label)

    async def perform(self, request: Request) -> Outcome:
        return await self.cluster.perform(self.victim.client, request, self.name)

    async def command(self, at_step: AtStep = carry_on, request: Request | None = None) -> Outcome:
        """Send from a real process in the victim's clone."""
        process = Process(self.victim.store, at_step)
        return await self.cluster.perform(process, request or self.message(), self.name)

    async def try_to_deliver(self) -> bool:
        """Send a message, and give it a second or two to reach the branch."""
        await self.perform(replace(self.message(), offline=True))
        flush = Request("flush", self.victim.role, timeout=self.rng.uniform(1, 2))
        return (await self.perform(flush)).delivery == "pushed"

    def losing_a_race(self, then: AtStep = carry_on) -> AtStep:
        """Have someone else win between the process's first fetch and its push."""
        overtaken = False

        async def at_step(step: str, process: trio.Process) -> int | None:
            nonlocal overtaken
            if step == "fetch.finished" and not overtaken:
                overtaken = True
                await self.cluster.remote.overtake()
            return await then(step, process)

        return at_step

    async def linger(self) -> None:
        """Leave the fault in place for the workload to meet."""
        await trio.sleep(self.rng.uniform(0.2, 0.6))

    def hit(self, note: str, times: int = 1) -> None:
        self.hits += times
        self.notes.append(note)

    def require(self, condition: object, rule: str, detail: str) -> None:
        if not condition:
            self.cluster.history.violations.append(Violation(rule, f"{self.name}: {detail}"))
