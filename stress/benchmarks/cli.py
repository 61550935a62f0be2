"""`python -m stress bench`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Option

from stress.benchmarks import scoreboard
from stress.benchmarks.bench import ENGINES, count_calls, grid, measure
from stress.options import AsJson, Out, each, say, whole
from stress.plan import Plan
from stress.remotes import Transport
from stress.report import Journal


def bench_command(
    members: Annotated[str, Option(help="Team sizes.")] = "1,4,8,32,64",
    delays: Annotated[str, Option(help="Round trips in ms. A path has none.")] = "0,50,200",
    transports: Annotated[str, Option(help=f"Of {', '.join(Transport)}.")] = "path,daemon",
    engines: Annotated[str, Option(help="Ours and its baselines.")] = ",".join(ENGINES),
    runs: Annotated[int, Option(min=1, help="Pooled for each cell.")] = 3,
    sends: Annotated[int, Option(min=1, help="By each member in a run.")] = 3,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Measure the engine beside two baselines. --out also gets a table and a chart."""
    cells = list(
        grid(
            each(transports, Transport, "--transports"),
            each(delays, whole, "--delays"),
            each(members, lambda text: Plan(members=int(text)).members, "--members"),
            sends,
            each(engines, {name: name for name in ENGINES}.__getitem__, "--engines"),
        )
    )
    journal = Journal(out and out / "runs.jsonl")
    # The engines take turns, so that a change in the machine's mood falls on all of them.
    for number in range(1, runs + 1):
        for cell in cells:
            if sum(scoreboard.cell_of(record) == cell for record in journal.records) < number:
                journal.add(done := measure(cell))
                say(
                    f"Run {number}/{runs}, {scoreboard.remote_name(cell)}, {cell.members} members, "
                    f"{cell.engine}: {done['on_branch']} messages in {done['seconds']:.1f} s"
                )
    rows = scoreboard.pool([record for record in journal.records if record["sends"] == sends])
    calls = (count_calls(1), count_calls(scoreboard.SHARING_TASKS))
    targets = [*scoreboard.grid_targets(rows), *scoreboard.call_targets(*calls)]
    table = scoreboard.markdown(rows, targets)
    data = json.dumps({"rows": [*map(asdict, rows)], "targets": [*map(asdict, targets)]}, indent=2)
    print(data if as_json else table.rstrip())
    if out:
        from stress.benchmarks.charts import chart_bench

        (out / "bench.md").write_text(table)
        (out / "bench.json").write_text(data + "\n")
        chart_bench(rows, out / "bench.svg")
    raise typer.Exit(0 if all(target.met for target in targets) else 1)
