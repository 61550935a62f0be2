"""`python -m stress`: one run, `soak`, `simulate`, `plant` or `bench`."""

import json
import os
import random
import resource
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stress.benchmarks.cli import bench_command
from stress.faults import FAULTS, choose_faults, disk
from stress.git import HarnessError
from stress.options import each, say, span
from stress.plan import MAX_MEMBERS, Plan, Topology
from stress.remotes import Transport
from stress.report import Journal, Progress, counts, describe_run, verdict
from stress.run import harness_error, run
from stress.simulator.cli import simulate_command
from stress.simulator.planting import plant_command
from stress.soak import plan_for, soak, totals

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Faults = Annotated[str, Option(help=f"all, none, or some of: {', '.join(FAULTS)}.")]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def one_run(
    ctx: typer.Context,
    seed: Annotated[int | None, Option(help="Random by default.")] = None,
    members: Annotated[int, Option(min=1, max=MAX_MEMBERS)] = 6,
    operations: Annotated[int, Option(min=1, help="Faults add some of their own.")] = 1000,
    topology: Topology = Topology.MIXED,
    transport: Transport = Transport.HTTP,
    delay: Annotated[int, Option(min=0, help="The round trip in ms.")] = 0,
    offline: Annotated[
        float, Option(min=0, max=1, help="The share that skips the network.")
    ] = 0.25,
    agents: Annotated[int, Option(min=0, help="Members who use MCP and hooks.")] = 1,
    backlog: Annotated[int, Option(min=0, help="Messages at the start.")] = 100,
    leases: Annotated[float, Option(min=0, max=1, help="The share on tasks and paths.")] = 0.2,
    volume: Annotated[int, Option(min=1, help="Messages in a volume.")] = 25,
    faults: Faults = "all",
    chart: Annotated[Path | None, Option(help="Draw latency over time, as .png or .svg.")] = None,
    keep: Annotated[bool, Option("--keep", help="Keep the repositories of a pass too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Load a team, break things, heal them, and check that no mail was lost."""
    if ctx.invoked_subcommand:
        return
    if chart and chart.suffix not in (".png", ".svg"):
        raise typer.BadParameter("the name must end in .png or .svg", param_hint="--chart")
    plan = Plan(
        seed=random.randrange(10**6) if seed is None else seed,
        members=members,
        operations=operations,
        topology=topology,
        transport=transport,
        delay=delay,
        offline=offline,
        agents=agents,
        leases=leases,
        backlog=backlog,
        volume=volume,
        faults=choose_faults(faults, transport, members),
    )
    say(f"Seed {plan.seed}: {members} members, {topology}, {transport}, {len(plan.faults)} faults")
    _warn_of_missing_faults(faults)
    progress = Progress(operations)
    result = run(plan, progress, keep=keep)
    progress.clear()
    summary = result.as_json()
    print(json.dumps(summary, indent=2) if as_json else describe_run(summary))
    if chart:
        from stress.charts import chart_run

        chart_run(result, chart)
    raise typer.Exit(1 if result.violations else 0)


@app.command("soak")
def soak_command(
    seeds: Annotated[str, Option(help="Numbers and ranges, such as 1-10,15.")] = "1-20",
    operations: Annotated[int, Option(min=1, help="For each seed.")] = 2500,
    transports: Annotated[str, Option(help="Seeds take turns at these.")] = "path,daemon,http",
    jobs: Annotated[int | None, Option(min=1, help="By default one for every two cores.")] = None,
    faults: Faults = "all",
    out: Annotated[
        Path | None, Option(file_okay=False, help="Keep results here, and resume from them.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run many seeds. With --out, a plan that has passed is not run again."""
    chosen = each(transports, Transport, "--transports")
    numbers = sorted({seed for part in each(seeds, span, "--seeds") for seed in part})
    plans = [plan_for(seed, operations, chosen, faults) for seed in numbers]
    _warn_of_missing_faults(faults)
    journal = Journal(out and out / "soak.jsonl")
    passed = {record["command"] for record in journal.records if record["passed"]}
    waiting = [plan for plan in plans if plan.command not in passed]
    # A run keeps two cores busy. With less, its members miss their deadlines through no fault.
    for result in soak(waiting, jobs or max(1, (os.process_cpu_count() or 1) // 2)):
        journal.add(result)
        team = "Seed {seed} ({members} members, {topology}, {transport})".format(**result["plan"])
        say(
            f"{team}: {result['operations']} operations in {result['seconds']} s. {verdict(result)}"
        )
    latest = {record["command"]: record for record in journal.records}
    total = totals([latest[plan.command] for plan in plans])
    if as_json:
        print(json.dumps(total, indent=2))
    else:
        print(f"{total['operations']} operations over {total['seeds']} seeds")
        print(f"Outcomes: {counts(total['outcomes'])}\nFault hits: {counts(total['fault_hits'])}")
        print(f"Faults not run: {', '.join(total['faults_not_run']) or 'none'}")
        print("PASSED" if total["passed"] else f"FAILED: seeds {total['failed_seeds']}")
    raise typer.Exit(0 if total["passed"] else 1)


def _warn_of_missing_faults(asked: str) -> None:
    if asked == "all" and (obstacle := disk.obstacle()):
        say(f"WARNING: NO FULL FILE SYSTEM IS TESTED. The fault full-tmpfs is left out: {obstacle}")


app.command("simulate")(simulate_command)
app.command("plant")(plant_command)
app.command("bench")(bench_command)


def main() -> None:
    """Exits 0 on a pass, 1 on a finding, and 2 if the harness itself could not run."""
    # A large team holds more files open than a shell allows by default.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        app(prog_name="python -m stress")
    except (HarnessError, ExceptionGroup) as error:
        if (cause := harness_error(error)) is None:
            raise
        say(f"stress: {cause}")
        sys.exit(2)
