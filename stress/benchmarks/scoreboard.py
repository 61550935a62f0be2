"""Pooling the runs under contention, and holding them against the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stress.benchmarks.results import Results
from stress.benchmarks.teams import ROUND_TRIP
from stress.measure import percentile
from stress.remotes import Transport

# By round trip (None for a path), members and baseline: how many times higher our throughput
# must be, and how many times lower our p99.
_RATIOS = {
    (ROUND_TRIP, 1, "reference"): (2, None),
    (ROUND_TRIP, 4, "reference"): (2, None),
    (ROUND_TRIP, 8, "reference"): (4, None),
    (ROUND_TRIP, 32, "reference"): (10, 20),
    (ROUND_TRIP, 32, "no-parking"): (3, 6),
    (None, 32, "reference"): (1, 2),
}


@dataclass(frozen=True)
class Cell:
    """One point of the grid."""

    transport: Transport
    delay: int
    members: int
    sends: int
    engine: str = "ours"

    @property
    def remote(self) -> str:
        return "path" if self.transport is Transport.PATH else f"{self.transport}, {self.delay} ms"

    @property
    def team(self) -> str:
        return f"{self.remote}, {self.members} member{'s' * (self.members > 1)}"


@dataclass(frozen=True)
class Runs:
    """One or more runs of a cell. A send that gave up counts with the time that it took to."""

    seconds: float
    on_branch: int
    gave_up: int
    latencies: list[float]
    rounds: list[int]
    errors: list[str]

    def __add__(self, other: Runs) -> Runs:
        return Runs(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def throughput(self) -> float:
        return self.on_branch / self.seconds

    @property
    def p99(self) -> float:
        return percentile(self.latencies, 99)


def score(results: Results, found: dict[Cell, Runs]) -> None:
    """Record each cell's figures, and the targets that these cells bear on."""
    for cell, runs in found.items():
        row = f"{cell.team}, {cell.engine}"
        results.note(row, "Messages", (runs.throughput, "/s"))
        results.note(row, "Median, p99", (percentile(runs.latencies, 50), "s"), (runs.p99, "s"))
        results.note(row, "Most rounds", (max(runs.rounds), ""))
        results.note(row, "Gave up, of", (runs.gave_up, ""), (len(runs.latencies), ""))
        delay = None if cell.transport is Transport.PATH else cell.delay
        faster, sooner = _RATIOS.get((delay, cell.members, cell.engine), (None, None))
        if faster and runs.on_branch and (ours := found.get(replace(cell, engine="ours"))):
            against = f"against {cell.engine} ({cell.team})"
            results.at_least(
                faster, f"Throughput {against}", "/s", ours.throughput, runs.throughput
            )
            if sooner:
                results.at_least(sooner, f"Lower p99 {against}", "s", runs.p99, ours.p99)
    own: Sequence[Runs] = [runs for cell, runs in found.items() if cell.engine == "ours"]
    if own:
        results.at_most(0, "Sends of ours that gave up", "", sum(runs.gave_up for runs in own))
        worst = max(percentile(runs.rounds, 99) for runs in own)
        results.at_most(4, "Rounds of 99% of our sends, in the worst cell", "", worst)
