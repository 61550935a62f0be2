"""The part of the workload in which members compete for tasks and paths."""

import random
from dataclasses import replace
from itertools import count

import trio

from stress.history import Request
from stress.team import Actor, Team

_WEIGHTS = {"task": 5, "take": 7, "reserve": 4, "finish": 4, "release": 4, "cancel": 0.5}
# Few, and inside one another, so that most reservations have rivals.
_PATHS = (
    "src",
    "src/a.py",
    "src/b.py",
    "src/ab.py",
    "src/deep/c.py",
    "docs",
    "docs/x.md",
    "LICENSE",
)
# The short ones expire, and are taken over, while their holders think they have them.
_SECONDS = (1, 2, 5, 600, 600)
_RECENT = 5
_PATIENCE = 5


class LeaseWorkload:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._tasks: list[tuple[Request, str]] = []
        self._held: dict[str, list[Request]] = {member.role: [] for member in team.members}
        """For each grant that a member was told of, the request that would release it."""

    async def act(self, rng: random.Random, member: Actor, message: Request) -> None:
        """Do one operation. `message` is the content for one that sends mail."""
        request = self._request(rng, member.role, replace(message, cc=(), key=None))
        outcome = await self._team.perform(member.client, request)
        if request.kind == "task" and outcome.id:
            self._tasks.append((request, outcome.id))
        if outcome.generation:
            held = replace(request, kind="release", target=outcome.id or "", seconds=0)
            self._held[member.role].append(replace(held, generation=outcome.generation))

    async def drain(self) -> None:
        """Have everyone give back what it holds, and then take and answer until nothing is free."""
        await self._team.flush()
        for step in (self._release_all, self._work_until_idle):
            async with trio.open_nursery() as nursery:
                for member in self._team.members:
                    nursery.start_soon(step, member)
        self._team.history.drained = True

    async def _release_all(self, member: Actor) -> None:
        for release in self._held[member.role]:
            await self._team.perform(member.client, release)

    async def _work_until_idle(self, member: Actor) -> None:
        take, undecided = Request("take", member.role, seconds=600), count(1)
        # Bounded, so that a product which grants a task again and again is caught and not awaited.
        for number in range(len(self._team.history.entries)):
            taken = await self._team.perform(member.client, take)
            if taken.id:
                body = f"last-{member.role}-{number} Done."
                answer = Request("reply", member.role, body=body, type="report", target=taken.id)
                await self._team.perform(member.client, answer)
            elif not (taken.reason or "").startswith("no_verdict") or next(undecided) == _PATIENCE:
                return

    def _request(self, rng: random.Random, role: str, message: Request) -> Request:
        (action,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        held, seconds = self._held[role], rng.choice(_SECONDS)
        others = [other for other in self._team.history.roles if other != role]
        recent = self._tasks[-_RECENT:]
        answer = replace(message, to=(), subject="", attachments=())
        match action:
            case "task" if others:
                to = rng.sample(others, rng.randint(1, min(len(others), 8)))
                return replace(message, kind="task", to=tuple(to), type="request")
            case "take":
                # By id, only one that is on the branch: this member can know of no other.
                mine = [id for task, id in recent if role in task.to and not task.offline]
                target = rng.choice(mine) if mine and rng.random() < 0.4 else ""
                return Request("take", role, target=target, seconds=seconds)
            case "cancel" if own := [id for task, id in recent if task.role == role]:
                return replace(answer, kind="cancel", target=rng.choice(own), type="cancel")
            case "finish" | "release" if held:
                release = held.pop(rng.randrange(len(held)))
                if action == "release" or release.paths:
                    return release
                return replace(answer, kind="reply", target=release.target, type="report")
        paths = tuple(rng.sample(_PATHS, rng.randint(1, 2)))
        return Request("reserve", role, paths=paths, seconds=seconds)
