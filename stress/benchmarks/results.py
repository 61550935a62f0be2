"""What the benchmarks found, as JSON and as Markdown."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

from stress.benchmarks.timing import Sample

Unit = Literal["s", "B", "/s", "/min", ""]
Rule = Literal["at most", "at least"]


@dataclass(frozen=True)
class Figure:
    """One cell of a part's table."""

    row: str
    column: str
    amounts: Sequence[tuple[float, Unit]]


@dataclass(frozen=True)
class Target:
    """`measured`, or its ratio to `baseline` if there is one, must keep within `bound`."""

    measure: str
    unit: Unit
    measured: float
    baseline: float | None
    rule: Rule
    bound: float

    @property
    def value(self) -> float:
        return self.measured if self.baseline is None else self.measured / self.baseline

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.rule == "at most" else self.value >= self.bound


@dataclass
class Results:
    """Those of one part. `setup` says where and how it ran, and `failure` why it did not end."""

    part: str
    setup: str = ""
    failure: str | None = None
    targets: list[Target] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def note(self, row: str, column: str, *amounts: tuple[float, Unit]) -> None:
        self.figures.append(Figure(row, column, amounts))

    def record(self, row: str, by_column: Mapping[str, Sample]) -> None:
        for column, (seconds, memory) in by_column.items():
            peak: list[tuple[float, Unit]] = [(memory, "B")] if memory else []
            self.note(row, column, (seconds, "s"), *peak)

    def at_most(
        self, bound: float, measure: str, unit: Unit, found: float, baseline: float | None = None
    ) -> None:
        self.targets.append(Target(measure, unit, found, baseline, "at most", bound))

    def at_least(
        self, bound: float, measure: str, unit: Unit, found: float, baseline: float | None = None
    ) -> None:
        self.targets.append(Target(measure, unit, found, baseline, "at least", bound))

    def encode(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises ValueError, KeyError or TypeError if `encode` did not write `text`."""
        data = json.loads(text)
        targets = [Target(**target) for target in data["targets"]]
        figures = [Figure(**figure) for figure in data["figures"]]
        return cls(**data | {"targets": targets, "figures": figures})


def markdown(parts: Sequence[Results]) -> str:
    targets = [(results.part, target) for results in parts for target in results.targets]
    sections = [
        f"# Targets: {sum(target.met for _, target in targets)} of {len(targets)} met",
        *(f"**{one.part} failed:** {one.failure}" for one in parts if one.failure),
        _table(
            ("Part", "Measure", "Figures", "Result", "Target", "Verdict"),
            ((part, *_target_row(target)) for part, target in targets),
        ),
    ]
    for results in parts:
        sections += [f"## {results.part}", results.setup, _figure_table(results.figures)]
    return "\n\n".join(filter(None, sections)) + "\n"


def _target_row(t: Target) -> tuple[str, ...]:
    figures = result = _amount(t.measured, t.unit)
    bound = _amount(t.bound, t.unit)
    if t.baseline is not None:
        figures += f" / {_amount(t.baseline, t.unit)}"
        result, bound = f"{t.value:.2f}x", f"{t.bound:g}x"
    return t.measure, figures, result, f"{t.rule} {bound}", "met" if t.met else "**missed**"


def _figure_table(figures: Sequence[Figure]) -> str:
    columns = list(dict.fromkeys(figure.column for figure in figures))
    cells: dict[str, dict[str, str]] = {}
    for f in figures:
        cells.setdefault(f.row, {})[f.column] = ", ".join(_amount(*one) for one in f.amounts)
    rows = ((name, *(row.get(column, "") for column in columns)) for name, row in cells.items())
    return _table(("", *columns), rows) if figures else ""


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _amount(value: float, unit: Unit) -> str:
    if unit == "s":
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"
    if unit == "B":
        return f"{value / 2**20:,.1f} MiB" if value >= 2**20 else f"{value / 2**10:.1f} KiB"
    return f"{value:,.1f}".removesuffix(".0") + unit
