"""The team that a seed stands for, and the command that repeats a run."""

from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random
from typing import Any

from stress.plan import Plan, Topology
from stress.simulator.faults import FAULTS

MAX_MEMBERS = 64
OPTIONS = ("members", "topology", "volume", "leases", "objects", "faults")

# Most races need only a few members, and each one more has every message to index.
_TEAMS = {2: 20, 3: 30, 4: 24, 6: 13, 8: 7, 16: 4, 32: 1, 64: 1}
_TOPOLOGIES = {Topology.PER_MEMBER: 6, Topology.MIXED: 3, Topology.SHARED: 1}


class Objects(StrEnum):
    """Where git's objects are. Only on disk are there packs, a checkout and commits by `git`."""

    MEMORY = "memory"
    DISK = "disk"


@dataclass(frozen=True, kw_only=True)
class SimulatedPlan(Plan):
    objects: Objects


def plan_for(seed: int, operations: int, **chosen: Any) -> SimulatedPlan:
    """The seed picks whatever is not `chosen`."""
    rng = Random(f"{seed}/plan")
    volume = rng.choice((3, 5, 10, 25))
    plan = SimulatedPlan(
        seed=seed,
        operations=operations,
        members=rng.choices([*_TEAMS], [*_TEAMS.values()])[0],
        topology=rng.choices([*_TOPOLOGIES], [*_TOPOLOGIES.values()])[0],
        offline=rng.choice((0.1, 0.25, 0.4)),
        volume=volume,
        backlog=rng.choice((0, 0, 4)) * volume,
        leases=rng.choice((0, 0.15, 0.4)),
        # Leaving some out lets the others go deeper than any mix of all would.
        faults=tuple(name for name in FAULTS if rng.random() < 0.7),
        objects=Objects.DISK if seed % 10 == 0 else Objects.MEMORY,
    )
    plan = replace(plan, **chosen)
    return replace(plan, agents=int(plan.members * rng.choice((0, 0, 0.5))))


def command(plan: SimulatedPlan) -> str:
    usual = plan_for(plan.seed, plan.operations)
    words = [f"python -m stress simulate --seed {plan.seed} --operations {plan.operations}"]
    for name in OPTIONS:
        if (value := getattr(plan, name)) != getattr(usual, name):
            words.append(f"--{name} {','.join(value) or 'none' if name == 'faults' else value}")
    return " ".join(words)
