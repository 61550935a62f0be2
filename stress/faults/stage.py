"""What a fault has to work with."""

import base64
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import trio

from stress.clients.process import AtStep, Process, carry_on
from stress.cluster import Cluster, Member
from stress.history import Outcome, Request, Violation
from stress.plan import Plan
from stress.workload import new_message

_TRIES = 4


@dataclass
class Stage:
    """One injection of one fault. It aims operations of its own at `victim`, so that it takes
    effect whatever the workload happens to be doing."""

    name: str
    label: str
    plan: Plan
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

    def large_message(self, size: int) -> Request:
        """One that takes about `size` bytes to transfer."""
        message = self.message()
        noise = base64.b85encode(self.rng.randbytes(size)).decode()
        return replace(message, body=f"{message.body} {noise}")

    def bystander(self) -> Member:
        """A member of another clone than the victim's, if there is one."""
        others = [member for member in self.cluster.members if member.store != self.victim.store]
        return self.rng.choice(others or [self.victim])

    async def perform(self, request: Request, member: Member | None = None) -> Outcome:
        """Have the victim do something, or another `member` do it as itself."""
        member = member or self.victim
        return await self.cluster.perform(
            member.client, replace(request, role=member.role), self.name
        )

    async def insist(
        self, what: str, attempt: Callable[[], Awaitable[bool]], tries: int = _TRIES
    ) -> None:
        """Require that something works while the fault is in force. Another may get in its way."""
        for _ in range(tries):
            if await attempt():
                return
        self.require(False, "stalled", what)

    async def flushes(self, member: Member | None = None) -> bool:
        return (await self.perform(Request("flush", ""), member)).delivery == "pushed"

    async def command(self, at_step: AtStep = carry_on, request: Request | None = None) -> Outcome:
        """Send from a real process in the victim's clone."""
        process = Process(self.victim.store, at_step)
        return await self.cluster.perform(process, request or self.message(), self.name)

    async def try_to_deliver(self) -> bool:
        """Send a message, and give it a second or two to reach the branch. So for a claim, too."""
        await self.perform(replace(self.message(), offline=True))
        flush = Request("flush", self.victim.role, timeout=self.rng.uniform(1, 2))
        async with trio.open_nursery() as nursery:
            if self.plan.leases:
                claim = replace(flush, kind="reserve", paths=(self.message().body.split()[0],))
                nursery.start_soon(self.perform, replace(claim, seconds=600))
            outcome = await self.perform(flush)
        return outcome.delivery == "pushed"

    def losing_a_race(self, then: AtStep = carry_on) -> AtStep:
        """Have someone else win just before each of the process's first two pushes.

        The first refusal only tells it that it was behind. The second makes it park.
        """
        pushes = 0

        async def at_step(step: str, process: trio.Process) -> int | None:
            nonlocal pushes
            pushes += step == "push.started"
            if step == "push.started" and pushes <= 2:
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
