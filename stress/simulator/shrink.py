"""Cutting a failing plan down to a short one that breaks the same rule."""

from collections.abc import Callable, Iterator
from typing import Any

from stress.plan import Topology
from stress.simulator.plans import OPTIONS, SimulatedPlan, plan_for

TRIES = 60


def shrink(plan: SimulatedPlan, fails: Callable[[SimulatedPlan], bool]) -> SimulatedPlan:
    """The smallest plan that `fails`, of those found in `TRIES` runs."""
    tried = {plan}
    while True:
        for smaller in _smaller(plan):
            if len(tried) > TRIES:
                return plan
            if smaller not in tried:
                tried.add(smaller)
                if fails(smaller):
                    plan = smaller
                    break
        else:
            return plan


def _smaller(plan: SimulatedPlan) -> Iterator[SimulatedPlan]:
    """The boldest cuts first. Fewer operations are the start of the same run, and so go first."""

    def changed(operations: int = plan.operations, **changes: Any) -> SimulatedPlan:
        return plan_for(plan.seed, operations, **{n: getattr(plan, n) for n in OPTIONS} | changes)

    for part in (2, 4, 10):
        yield changed(plan.operations - plan.operations // part)
    for members in (2, max(2, plan.members // 2)):
        yield changed(members=min(members, plan.members))
    size = len(plan.faults)
    while size:
        for start in range(0, len(plan.faults), size):
            yield changed(faults=plan.faults[:start] + plan.faults[start + size :])
        size //= 2
    yield changed(leases=0)
    yield changed(topology=Topology.PER_MEMBER)
