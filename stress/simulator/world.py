"""A simulated team's whole life: calm spells and storms, and then a bound on its recovery."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import trio

from pibmo_relay.store.bundles import keys_of
from pibmo_relay.store.held_back import held_back
from stress.checker.leases import refusal
from stress.clients.library import Library
from stress.history import History, Injection, Request, Violation
from stress.simulator.faults import FAULTS, WEIGHTS, Target
from stress.simulator.machine import Machine, Member
from stress.simulator.network import Link, make_clone
from stress.simulator.plans import Objects, SimulatedPlan
from stress.simulator.processes import step
from stress.simulator.remote import Server
from stress.team import Team
from stress.workload import Workload

LANDS_WITHIN = 120.0
"""Seconds from the last fault until a clone where someone waits has pushed all that it can."""
_WAITS = 0.03
_NEVER_EXCUSED = ("damaged", "io", "locked", "ref_moved", "not_a_store", "other_store")


class World:
    """It is also the engine's logger, so that each event is a step at which a process can die."""

    def __init__(self, plan: SimulatedPlan, root: Path, server: Server) -> None:
        self.plan, self.root, self.server = plan, root, server
        self.history = History(plan.roles, plan.backlog, trio.current_time, agents=plan.agent_roles)
        self.hits: Counter[str] = Counter()
        self.events: Counter[str] = Counter()
        self.trace: list[tuple[float, str, object]] = []
        """Every event and notice, in order."""
        self.machines: list[Machine] = []
        self.with_checkouts: list[Machine] = []
        self._members: list[Member] = []
        self._rng = Random(f"{plan.seed}/world")
        self._round_trip = self._rng.choice((0.005, 0.05, 0.05, 0.2))
        self._number = 0

    def info(self, event: str, /, **fields: object) -> None:
        step(event)
        self.events[event] += 1
        self.trace.append((trio.current_time(), event, fields))

    async def run(self) -> None:
        async with trio.open_nursery() as processes:
            team = self._set_up(processes)
            workload = Workload(team, self.plan)
            async with trio.open_nursery() as load:
                load.start_soon(workload.run)
                await self._weather(team, workload, load)
                workload.close()
            async with trio.open_nursery() as nursery:
                for member in {member.store: member for member in self._members}.values():
                    nursery.start_soon(member.call, partial(self._await_landing, member), None)
            await workload.finish()
            # A push that was given up on, or a background sync, would move the branch later.
            await self._close(processes)
            await team.settle()
            for machine in self.with_checkouts:
                machine.checkouts = 1
            await self._close(processes)
        self._blame_faults()

    def _set_up(self, processes: trio.Nursery) -> Team:
        plan, tip = self.plan, self.server.tip()
        for number in range(plan.clone_of(plan.members - 1) + 1):
            path, rng = self.root / "clones" / f"{number:03d}", Random(f"{plan.seed}/m{number}")
            make_clone(self.server, path, f"[relay]\nvolumeSize = {plan.volume}\n")
            (path / ".git/refs/remotes/origin/main").write_text(f"{tip}\n")
            link = Link(self.server, path, rng, processes, self.hits, self._round_trip)
            self.machines.append(Machine(link, processes, rng))
        if plan.objects is Objects.DISK:
            self.with_checkouts.append(self.machines[0])
            self.machines[0].checkouts = 0.05
        for number, role in enumerate(plan.roles):
            machine = self.machines[plan.clone_of(number)]
            self._members.append(Member(role, machine, partial(self._notice, role)))
        return Team(self._members, self.history, self.server.tip)

    def _notice(self, role: str, line: str) -> None:
        self.trace.append((trio.current_time(), role, line))

    async def _weather(self, team: Team, workload: Workload, load: trio.Nursery) -> None:
        """Release the workload, in spells. A shorter plan is the start of a longer one."""
        plan, history, spell = self.plan, self.history, 0
        while self._number < plan.operations:
            rng, spell = Random(f"{plan.seed}/spell{spell}"), spell + 1
            # Weighted sampling by a key for each, so that leaving one out changes few storms.
            keys = {name: rng.random() ** (1 / weight) for name, weight in WEIGHTS.items()}
            most = rng.randint(1, 3) if spell % 3 != 1 else 0
            names = sorted(plan.faults, key=keys.__getitem__, reverse=True)[:most]
            # A long storm leaves a clone that is cut off many volumes behind.
            length = rng.choice((10, 20, 20, 40, 100) if most else (15, 30))
            gap = self._round_trip * rng.choice((0.2, 2, 6, 6, 20))
            start, before = history.now(), self.hits.copy()
            with ExitStack() as storm:
                for name in names:
                    luck = Random(f"{plan.seed}/{name}{spell}")
                    target = Target(
                        self.server, self.machines, history, self.hits, luck, self._number
                    )
                    storm.enter_context(FAULTS[name](target))
                self.trace.append((start, "storm" if names else "calm", names))
                for _ in range(min(length, plan.operations - self._number)):
                    self._number += 1
                    await trio.sleep(rng.expovariate(1 / gap))
                    await workload.advance(self._number)
                    if rng.random() < _WAITS:
                        member = rng.choice(self._members)
                        wait = Request("wait", member.role, timeout=rng.uniform(0.5, 3))
                        load.start_soon(team.perform, member, wait)
                await trio.sleep(gap)
            for name in names:
                hits = self.hits[name] - before[name]
                history.injections.append(Injection(name, start, history.now(), hits, ""))

    async def _await_landing(self, member: Member, library: Library) -> None:
        """With nobody flushing, a clone's watcher must get its queue onto the branch."""
        replica = library.relay.replica

        def deliverable() -> set[str]:
            return keys_of(replica.store.queued()) - {one.key for one in held_back(replica.store)}

        with trio.move_on_after(LANDS_WITHIN):
            async with replica.watching():
                while await replica.call(deliverable):  # noqa: ASYNC110 - Nothing signals this.
                    await trio.sleep(1)
            return
        left = sorted(await replica.call(deliverable))
        detail = f"{member.role} had {left[:3]} queued {LANDS_WITHIN:g} s after the last fault"
        self.history.violations.append(Violation("stalled", detail))

    async def _close(self, processes: trio.Nursery) -> None:
        for member in self._members:
            await member.close()
        with trio.move_on_after(LANDS_WITHIN):
            while processes.child_tasks:  # noqa: ASYNC110 - A nursery cannot be waited for twice.
                await trio.sleep(0.5)
            return
        self.history.violations.append(Violation("defect", "a background sync never ended"))
        processes.cancel_scope.cancel()

    def _blame_faults(self) -> None:
        """An operation that met a storm may fail, though not in a way that no fault explains."""
        history = self.history
        for number, entry in enumerate(history.entries):
            if refusal(entry) in _NEVER_EXCUSED:
                detail = f"{entry.request.kind} at {entry.start:.3f} s: {entry.outcome.reason}"
                history.violations.append(Violation("defect", detail))
            elif entry.outcome.status != "ok" and not history.calm(entry.start, entry.end):
                history.entries[number] = replace(entry, fault="storm")
