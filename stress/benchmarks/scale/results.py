"""What a run found, as JSON and as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stress.benchmarks.scale.timing import Sample

Unit = Literal["s", "B", "/s"]


class Figure(NamedTuple):
    """One operation on one store."""

    group: str
    operation: str
    store: str
    seconds: float
    memory: int | None


class Target(NamedTuple):
    """`measured`, or its ratio to `baseline` if there is one, must keep within `bound`."""

    group: str
    measure: str
    unit: Unit
    measured: float
    baseline: float | None
    rule: Literal["at most", "at least"]
    bound: float

    @property
    def value(self) -> float:
        return self.measured if self.baseline is None else self.measured / self.baseline

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.rule == "at most" else self.value >= self.bound


@dataclass
class Results:
    setup: dict[str, str] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)

    def record(self, group: str, operation: str, by_store: Mapping[str, Sample]) -> None:
        self.figures += [Figure(group, operation, store, *s) for store, s in by_store.items()]

    def require(self, *target: Any) -> None:
        self.targets.append(Target(*target))

    def as_json(self) -> dict[str, Any]:
        return {
            "setup": self.setup,
            "targets": [{**t._asdict(), "value": t.value, "met": t.met} for t in self.targets],
            "figures": [figure._asdict() for figure in self.figures],
        }

    def as_markdown(self) -> str:
        met = sum(target.met for target in self.targets)
        sections = [
            "# Speed by store size",
            "\n".join(f"- {name}: {value}" for name, value in self.setup.items()),
            f"## Targets: {met} of {len(self.targets)} met",
            _table(
                ("Group", "Measure", "Figures", "Result", "Target", "Verdict"),
                map(_target_row, self.targets),
            ),
        ]
        for group in dict.fromkeys(figure.group for figure in self.figures):
            figures = [figure for figure in self.figures if figure.group == group]
            sections += [f"## {group}: median time, peak memory", _figure_table(figures)]
        return "\n\n".join(sections) + "\n"


def _target_row(t: Target) -> tuple[str, ...]:
    figures = result = _amount(t.measured, t.unit)
    bound = _amount(t.bound, t.unit)
    if t.baseline is not None:
        figures += f" / {_amount(t.baseline, t.unit)}"
        result, bound = f"{t.value:.2f}x", f"{t.bound:g}x"
    verdict = "met" if t.met else "**missed**"
    return t.group, t.measure, figures, result, f"{t.rule} {bound}", verdict


def _figure_table(figures: Sequence[Figure]) -> str:
    stores = list(dict.fromkeys(figure.store for figure in figures))
    cells: dict[str, dict[str, str]] = {}
    for f in figures:
        memory = f", {_amount(f.memory, 'B')}" if f.memory else ""
        cells.setdefault(f.operation, {})[f.store] = _amount(f.seconds, "s") + memory
    rows = ((name, *(row.get(store, "") for store in stores)) for name, row in cells.items())
    return _table(("Operation", *stores), rows)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _amount(value: float, unit: Unit) -> str:
    if unit == "s":
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"
    if unit == "B":
        return f"{value / 2**20:,.1f} MiB" if value >= 2**20 else f"{value / 2**10:.1f} KiB"
    return f"{value:,.0f} messages/s"
