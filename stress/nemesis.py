"""When each fault strikes: in a seeded order, spread over the workload."""

import random
from itertools import zip_longest

import trio

from stress.cluster import Cluster
from stress.faults import ALONE, FAULTS, LIMITS, OF_A_MEMBER, OF_THE_REMOTE
from stress.faults.stage import Stage
from stress.history import Injection, Violation
from stress.plan import Plan
from stress.workload import Workload

_RETRIES = 4


def schedule(plan: Plan) -> list[list[str]]:
    """The faults in the order that they strike. Those in one list strike together."""
    rng = random.Random(f"{plan.seed}/faults")
    names = rng.sample(plan.faults, len(plan.faults))
    local, remote = ([n for n in names if n in kind] for kind in (OF_A_MEMBER, OF_THE_REMOTE))
    acts = [[name for name in pair if name] for pair in zip_longest(local, remote)]
    acts += [[name] for name in names if name in ALONE]
    rng.shuffle(acts)
    return acts


async def run_faults(cluster: Cluster, plan: Plan, workload: Workload) -> None:
    """Release the whole workload, with each fault striking at the start of its share."""
    acts, history = schedule(plan), cluster.history
    shares = len(acts) + 1
    await workload.advance(plan.operations // shares)
    for number, act in enumerate(acts, 2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(workload.advance, plan.operations * number // shares)
            for position, name in enumerate(act):
                nursery.start_soon(_inject, cluster, plan, name, f"{name}{number}-{position}")

    # One fault can shield the victim from another. A run proves nothing about a fault that missed.
    for name in plan.faults:
        for attempt in range(_RETRIES + 1):
            if any(done.hits for done in history.injections if done.fault == name):
                break
            if attempt == _RETRIES:
                history.violations.append(Violation("fault-missed", f"{name} never took effect"))
            else:
                await _inject(cluster, plan, name, f"{name}-again{attempt}")


async def _inject(cluster: Cluster, plan: Plan, name: str, label: str) -> None:
    rng, history = random.Random(f"{plan.seed}/{label}"), cluster.history
    stage = Stage(name, label, plan, cluster, rng, rng.choice(cluster.members))
    start = history.now()
    await FAULTS[name](stage)
    if name in LIMITS:
        # A clone keeps to a host's limits for an hour, which would be the rest of the run.
        for store in cluster.stores:
            (store / ".git/relay/contact.json").unlink(missing_ok=True)
    detail = f"{stage.victim.role}: {'; '.join(stage.notes)}"
    history.injections.append(Injection(name, start, history.now(), stage.hits, detail))
