"""Pooling the benchmark's runs, and holding them against the targets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stress.benchmarks.bench import Cell
from stress.measure import percentile
from stress.remotes import Transport

SHARING_TASKS = 64

# With 32 members and 3 sends each: the round trip (None for a path), the baseline, and by how
# many times our throughput must be higher and our p99 lower.
_RATIOS = ((50, "reference", 5, 10), (50, "no-parking", 3, 6), (None, "reference", 1, 2))


@dataclass(frozen=True)
class Row:
    """All the runs of one cell. A send that gave up counts with the time that it took to."""

    cell: Cell
    runs: int
    sent: int
    on_branch: int
    gave_up: int
    throughput: float
    median: float
    p99: float
    rounds_p99: float
    rounds_max: int
    errors: list[str]


@dataclass(frozen=True)
class Target:
    name: str
    wanted: str
    measured: str
    met: bool


def cell_of(run: Mapping[str, Any]) -> Cell:
    transport = Transport(run["transport"])
    return Cell(transport, run["delay"], run["members"], run["sends"], run["engine"])


def pool(runs: Sequence[Mapping[str, Any]]) -> list[Row]:
    by_cell = defaultdict(list)
    for run in runs:
        by_cell[cell_of(run)].append(run)
    rows = []
    for cell, own in by_cell.items():
        seconds, rounds = ([x for run in own for x in run[key]] for key in ("latencies", "rounds"))
        on_branch = sum(run["on_branch"] for run in own)
        rows.append(
            Row(
                cell,
                runs=len(own),
                sent=len(seconds),
                on_branch=on_branch,
                gave_up=sum(run["gave_up"] for run in own),
                throughput=on_branch / sum(run["seconds"] for run in own),
                median=percentile(seconds, 50),
                p99=percentile(seconds, 99),
                rounds_p99=percentile(rounds, 99),
                rounds_max=max(rounds),
                errors=[error for run in own for error in run["errors"]],
            )
        )
    return rows


def remote_name(cell: Cell) -> str:
    return "path" if cell.transport is Transport.PATH else f"{cell.transport}, {cell.delay} ms"


def call_targets(alone: Mapping[str, int], shared: Mapping[str, int]) -> Iterator[Target]:
    yield Target(
        "An uncontended send",
        "at most 1 fetch and 1 push",
        "{fetches} and {pushes}, on {connections} connections".format(**alone),
        max(alone["fetches"], alone["pushes"]) <= 1 == alone["on_branch"]
        and alone["connections"] <= 2,
    )
    yield Target(
        f"{SHARING_TASKS} tasks on one clone",
        "at most 4 pushes",
        "{pushes} for {on_branch} messages".format(**shared),
        shared["pushes"] <= 4 and shared["on_branch"] == SHARING_TASKS,
    )


def grid_targets(rows: Sequence[Row]) -> Iterator[Target]:
    """The targets that these rows bear on."""
    ours = [row for row in rows if row.cell.engine == "ours"]
    for row in ours:
        cell = row.cell
        for delay, engine, faster, sooner in (
            _RATIOS if (cell.members, cell.sends) == (32, 3) else ()
        ):
            twin = Cell(cell.transport, cell.delay, cell.members, cell.sends, engine)
            other = next((row for row in rows if row.cell == twin), None)
            if other and delay == (None if cell.transport is Transport.PATH else cell.delay):
                against = f"against {engine} (32 members; {remote_name(cell)})"
                gain, cut = row.throughput / other.throughput, other.p99 / row.p99
                yield Target(f"Throughput {against}", f"{faster}x", f"{gain:.1f}x", gain >= faster)
                yield Target(f"p99 {against}", f"{sooner}x lower", f"{cut:.1f}x", cut >= sooner)
    if crowds := [row for row in ours if row.cell.members == 64]:
        gave_up = sum(row.gave_up for row in crowds)
        yield Target("Give-ups at 64 members", "0", str(gave_up), not gave_up)
    if ours:
        worst = max(row.rounds_p99 for row in ours)
        yield Target("Rounds of 99% of sends, worst cell", "at most 4", f"{worst:g}", worst <= 4)
    errors = [error for row in rows for error in row.errors]
    yield Target("Errors", "0", f"{len(errors)}: {errors[0]}" if errors else "0", not errors)


def markdown(rows: Sequence[Row], targets: Sequence[Target]) -> str:
    lines = [
        "| Remote | Members | Engine | Runs | Messages/s | Median | p99 | Rounds p99 / most "
        "| Gave up |",
        "|---|--:|---|--:|--:|--:|--:|--:|--:|",
        *(
            f"| {remote_name(r.cell)} | {r.cell.members} | {r.cell.engine} | {r.runs} "
            f"| {r.throughput:.1f} | {r.median:.2f} s | {r.p99:.2f} s "
            f"| {r.rounds_p99:g} / {r.rounds_max} | {r.gave_up} of {r.sent} |"
            for r in rows
        ),
        "",
        "| Target | Wanted | Measured | Met |",
        "|---|---|---|---|",
        *(
            f"| {t.name} | {t.wanted} | {t.measured} | {'yes' if t.met else 'NO'} |"
            for t in targets
        ),
    ]
    return "\n".join(lines) + "\n"
