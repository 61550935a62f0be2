"""Many seeds, by default each with every fault that its transport can have."""

import multiprocessing
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

from stress.faults import FAULTS, choose_faults
from stress.format import VOLUME_SIZE
from stress.plan import Plan, Topology
from stress.remotes import Transport
from stress.run import run

# Five, so that every transport meets every topology.
_TOPOLOGIES = (*Topology, Topology.PER_MEMBER, Topology.MIXED)
# A volume's size and a backlog. The last is at the real size, and about to bind its first volume.
_STORES = ((5, 0), (25, 100), (25, 100), (VOLUME_SIZE, 2 * VOLUME_SIZE - 20))


def plan_for(
    seed: int, operations: int, transports: Sequence[Transport], faults: str = "all"
) -> Plan:
    """The seed alone picks the team, so a soak can be split between machines or sittings."""
    rng, transport = random.Random(f"{seed}/soak"), transports[seed % len(transports)]
    volume, backlog = rng.choice(_STORES)
    members = rng.choice((3, 4, 6, 8))
    return Plan(
        seed=seed,
        members=members,
        operations=operations,
        topology=_TOPOLOGIES[seed % len(_TOPOLOGIES)],
        transport=transport,
        delay=0 if transport is Transport.PATH else rng.choice((0, 0, 10)),
        agents=rng.choice((0, 1, 2)),
        leases=rng.choice((0, 0.2, 0.5)),
        backlog=backlog,
        volume=volume,
        faults=choose_faults(faults, transport, members),
    )


def soak(plans: Sequence[Plan], jobs: int) -> Iterator[dict[str, Any]]:
    """Each plan's result as it ends. `jobs` of them run at once, in processes of their own."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(jobs, context, max_tasks_per_child=1)
    try:
        for future in as_completed([pool.submit(_run, plan) for plan in plans]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _run(plan: Plan) -> dict[str, Any]:
    return run(plan).as_json()


def totals(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def added(key: str) -> dict[str, int]:
        return dict(sum((Counter(result[key]) for result in results), Counter()))

    hits = added("fault_hits")
    return {
        "passed": all(result["passed"] for result in results),
        "seeds": len(results),
        "failed_seeds": sorted(
            result["plan"]["seed"] for result in results if not result["passed"]
        ),
        "operations": sum(result["operations"] for result in results),
        "outcomes": added("outcomes"),
        "fault_hits": hits,
        "faults_not_run": [name for name in FAULTS if name not in hits],
    }
