"""`python -m stress simulate`."""

import json
import os
import random
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from stress.options import each, say, span
from stress.plan import Topology
from stress.report import Journal, counts, verdict
from stress.simulator.faults import FAULTS
from stress.simulator.plans import MAX_MEMBERS, Objects, SimulatedPlan, plan_for
from stress.simulator.plans import command as command_for
from stress.simulator.pool import open_pool
from stress.simulator.run import Record, simulate
from stress.simulator.shrink import shrink

_SEEDED = "By default the seed picks it."


def simulate_command(
    seed: Annotated[
        str | None, Option(help="A number, or many such as 1-100,250. Random by default.")
    ] = None,
    operations: Annotated[int, Option(min=1, help="For each seed.")] = 1000,
    members: Annotated[int | None, Option(min=2, max=MAX_MEMBERS, help=_SEEDED)] = None,
    topology: Annotated[Topology | None, Option(help=_SEEDED)] = None,
    volume: Annotated[int | None, Option(min=1, help=f"Messages in a volume. {_SEEDED}")] = None,
    leases: Annotated[
        float | None, Option(min=0, max=1, help=f"The share on tasks and paths. {_SEEDED}")
    ] = None,
    objects: Annotated[
        Objects | None, Option(help="Where git's objects are. On disk for every tenth seed.")
    ] = None,
    faults: Annotated[
        str | None, Option(help=f"all, none, or some of: {', '.join(FAULTS)}. {_SEEDED}")
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="Seeds at once. By default the cores.")] = None,
    shrinking: Annotated[
        bool, Option("--shrink/--no-shrink", help="Cut the first failure down.")
    ] = True,
    keep: Annotated[bool, Option("--keep", help="Keep repositories, history and trace.")] = False,
    out: Annotated[
        Path | None, Option(file_okay=False, help="Keep results here, and resume from them.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Run the real engine on a simulated network and clock. A seed repeats a run exactly."""
    spans = each(seed or str(random.randrange(10**6)), span, "--seed")
    given = {
        "members": members,
        "topology": topology,
        "volume": volume,
        "leases": leases,
        "objects": objects,
    }
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if faults is not None:
        chosen["faults"] = _fault_names(faults)
    seeds = sorted({number for part in spans for number in part})
    plans = [plan_for(number, operations, **chosen) for number in seeds]

    journal = Journal(out and out / "simulate.jsonl")
    results = {record["command"]: record for record in journal.records if record["passed"]}
    with open_pool(jobs or os.cpu_count() or 1) as pool:
        waiting = (plan for plan in plans if command_for(plan) not in results)
        for future in [pool.submit(simulate, plan, keep=keep) for plan in waiting]:
            journal.add(result := future.result())
            results[result["command"]] = result
            if len(plans) > 1:
                team = "Seed {seed} ({members} members, {topology})".format(**result["plan"])
                say(f"{team}: {verdict(result)}")
        ordered = [results[command_for(plan)] for plan in plans]
        summary = _totals(ordered) | (ordered[0] if len(plans) == 1 else {})
        if not as_json:
            print(_describe(summary), flush=True)
        failed = [pair for pair in zip(plans, ordered, strict=True) if not pair[1]["passed"]]
        if failed and shrinking:
            summary["shortest"] = _shortest(pool, *failed[0])
            if not as_json:
                print(f"The shortest found: {summary['shortest']}")
    if as_json:
        print(json.dumps(summary, indent=2))
    raise typer.Exit(1 if failed else 0)


def _fault_names(text: str) -> tuple[str, ...]:
    if text in ("all", "none"):
        return tuple(FAULTS) if text == "all" else ()
    named = each(text, FAULTS.__getitem__, "--faults")
    return tuple(name for name, fault in FAULTS.items() if fault in named)


def _shortest(pool: Executor, plan: SimulatedPlan, result: Record) -> str:
    rule = result["violations"][0]["rule"]

    def fails(smaller: SimulatedPlan) -> bool:
        found = pool.submit(simulate, smaller).result()["violations"]
        if broken := any(violation["rule"] == rule for violation in found):
            say(f"Still {rule}: {command_for(smaller)}")
        return broken

    say("Shrinking...")
    return command_for(shrink(plan, fails))


def _totals(results: Sequence[Record]) -> Record:
    seconds = ("simulated_seconds", "cpu_seconds", "checker_cpu_seconds")
    sums = ("operations", "online", "bound_files", "leases_granted", *seconds)
    total: Record = {key: round(sum(result[key] for result in results), 2) for key in sums}
    for key in ("outcomes", "fault_hits"):
        added = sum((Counter(result[key]) for result in results), Counter[str]())
        total[key] = dict(sorted(added.items()))
    return total | {
        "passed": all(result["passed"] for result in results),
        "seeds": len(results),
        "failed_seeds": [result["plan"]["seed"] for result in results if not result["passed"]],
        "operations_per_cpu_second": round(total["operations"] / max(total["cpu_seconds"], 0.01)),
    }


def _describe(summary: Record) -> str:
    hits = {name: number for name, number in summary["fault_hits"].items() if name in FAULTS}
    steps = sum(name.startswith("crash at") for name in summary["fault_hits"])
    rows = {
        "Operations": "{operations}, {online} of them online".format(**summary)
        + f" ({counts(summary['outcomes'])})",
        "Time": "{simulated_seconds:.0f} s simulated in {cpu_seconds:.1f} s of CPU, "
        "{operations_per_cpu_second} operations a second; "
        "checked in {checker_cpu_seconds:.1f} s".format(**summary),
        "Format 4": "{bound_files} bound files, {leases_granted} leases".format(**summary),
        "Fault hits": counts(hits),
        "Crashes": f"at {steps} kinds of step",
    }
    if summary["seeds"] == 1:
        team = "Seed {seed}, {members} members, {topology}, objects: {objects}".format(
            **summary["plan"]
        )
        rows, last = {"Team": team, **rows, "Digest": summary["digest"]}, verdict(summary)
    elif summary["passed"]:
        last = f"PASSED: all {summary['seeds']} seeds"
    else:
        last = f"FAILED: seeds {summary['failed_seeds']} of {summary['seeds']}"
    return "".join(f"{name:<12}{text}\n" for name, text in rows.items()) + last
