"""What members do: a seeded stream of requests, released in stages."""

import random
from dataclasses import replace

import trio

from stress.history import Kind, Request
from stress.lease_workload import LeaseWorkload
from stress.plan import Plan
from stress.team import Actor, Team

_TASKS_PER_MEMBER = 2
_RECENT = 20
_WEIGHTS = {
    "send": 30,
    "repeat": 4,
    "invalid": 1,
    "broadcast": 4,
    "reply": 10,
    "list": 20,
    "read": 14,
    "read-all": 6,
    "archive": 10,
    "purge": 1,
    "regret": 1,
    "roster": 1.5,
    "retire": 1,
    "flush": 2.5,
}
# Text that a careless reader or writer of the format would change.
_AWKWARD = ("", "\n", "\r\nCRLF\r\n", "\n---\nid: forged\n---\n", " naïve ☃ 郵便 ", "\n\n\ttab  ")
_FILE_NAMES = ("fix.diff", "screen shot.png", "記録.log", 'a "quoted" name')


def new_message(rng: random.Random, role: str, roles: tuple[str, ...], label: str) -> Request:
    """A send whose body starts with `label`, which no other message may have."""
    chosen = rng.sample(roles, min(len(roles), rng.choice((1, 1, 1, 2, 3))))
    split = rng.randint(1, len(chosen))
    filler = rng.randbytes(30_000 if rng.random() < 0.005 else rng.randrange(200)).hex()
    names = rng.sample(_FILE_NAMES, rng.randint(1, 3)) if rng.random() < 0.08 else []
    return Request(
        "send",
        role,
        to=tuple(chosen[:split]),
        cc=tuple(chosen[split:]),
        subject=f"About {label}: déjà vu",
        body=f"{label} {filler}{rng.choice(_AWKWARD)}",
        type=rng.choice(("info", "request", "report")),
        priority=rng.choice(("normal", "normal", "low", "urgent")),
        key=label if rng.random() < 0.2 else None,
        attachments=tuple((name, rng.choice((0, 1, 300, 20_000))) for name in names),
    )


class Workload:
    """Each member's tasks take turns at the operations that have been released so far."""

    def __init__(self, team: Team, plan: Plan) -> None:
        self._team = team
        self._plan = plan
        self._released, self._numbers = trio.open_memory_channel[int](0)
        self._next = 0
        self._leases = LeaseWorkload(team)
        self._known: dict[str, list[str]] = {role: [] for role in plan.roles}
        self._guests: dict[str, list[str]] = {role: [] for role in plan.roles}
        self._keyed: list[Request] = []

    async def run(self) -> None:
        """Work until `close` has been called and every operation has ended."""
        async with trio.open_nursery() as nursery:
            for member in [*self._team.members] * _TASKS_PER_MEMBER:
                nursery.start_soon(self._work, member)

    async def advance(self, total: int) -> None:
        """Release operations until `total` have begun."""
        while self._next < total:
            await self._released.send(self._next)
            self._next += 1

    def close(self) -> None:
        self._released.close()

    async def finish(self) -> None:
        """Once `run` has returned and the faults are over, get every task done."""
        if self._plan.leases:
            await self._leases.drain()

    async def _work(self, member: Actor) -> None:
        async for number in self._numbers:
            rng = random.Random(f"{self._plan.seed}/{number}")
            if rng.random() < self._plan.leases:
                offline = rng.random() < self._plan.offline
                message = new_message(rng, member.role, self._plan.roles, f"op{number}")
                await self._leases.act(rng, member, replace(message, offline=offline))
                continue
            (action,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
            request = self._request(rng, action, member.role, number)
            outcome = await self._team.perform(member.client, request)
            # Only what this member has been shown, or has made, is sure to be in its clone.
            known = self._known[member.role]
            known[:] = list(dict.fromkeys([*outcome.seen[:_RECENT], *known]))[:_RECENT]
            if request.kind == "roster" and outcome.status == "ok":
                self._guests[member.role].append(request.target)
            if action == "regret" and outcome.id:
                purge = Request("purge", member.role, target=outcome.id, offline=rng.random() < 0.5)
                await self._team.perform(member.client, purge)

    def _request(self, rng: random.Random, action: str, role: str, number: int) -> Request:
        offline = rng.random() < self._plan.offline
        send = replace(new_message(rng, role, self._plan.roles, f"op{number}"), offline=offline)
        known, guests = self._known[role], self._guests[role]

        def plain(kind: Kind, target: str = "") -> Request:
            return Request(kind, role, target=target, offline=offline)

        match action:
            case "repeat" if self._keyed:
                # Most likely from another clone, and perhaps while the first is still under way.
                return replace(rng.choice(self._keyed[-_RECENT:]), offline=offline, via=role)
            case "invalid" if rng.random() < 0.5:
                return replace(send, cc=(*send.cc, "stranger"), invalid=True)
            case "invalid":
                return replace(send, subject="two\nlines", invalid=True)
            case "broadcast" if self._plan.members > 1:
                key = f"op{number}" if rng.random() < 0.5 else None
                send = replace(send, kind="broadcast", to=(), cc=(), key=key)
            case "regret":
                send = replace(send, offline=rng.random() < 0.7)
            case "reply" if known:
                reply = replace(send, kind="reply", to=(), cc=(), subject="", key=None)
                return replace(reply, target=rng.choice(known), reply_all=rng.random() < 0.3)
            case "read" | "archive" | "purge" if known:
                return plain(action, rng.choice(known))
            case "list" if role in self._team.history.agents and not offline and rng.random() < 0.4:
                return plain("hook", rng.choice(("start", "start", "prompt", "tool", "stop")))
            case "list" | "read-all":
                return plain(action)
            case "retire" if guests:
                return plain("retire", guests.pop(0))
            case "roster" | "retire":
                return plain("roster", f"guest{number}")
            case "flush":
                return Request("flush", role)
        if send.key:
            self._keyed.append(send)
        return send
