"""The contention benchmark as a chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from stress.benchmarks.scoreboard import Cell, Runs
from stress.charts import BLUE, GREY, ORANGE, PLAIN, save

_ENGINES = {"ours": (BLUE, "o"), "no-parking": (ORANGE, "s"), "reference": (GREY, "^")}


def chart_bench(found: Mapping[Cell, Runs], path: Path) -> None:
    """Throughput and p99 against team size, with a column for each remote."""
    remotes = list(dict.fromkeys(cell.remote for cell in found))
    sizes = sorted({cell.members for cell in found})
    figure = Figure(figsize=(1.8 + 3 * len(remotes), 6), layout="constrained")
    panels = figure.subplots(2, len(remotes), sharex=True, sharey="row", squeeze=False)
    for (upper, lower), remote in zip(panels.T, remotes, strict=True):
        for engine, (colour, marker) in _ENGINES.items():
            cells = [cell for cell in found if (cell.remote, cell.engine) == (remote, engine)]
            if cells := sorted(cells, key=lambda cell: cell.members):
                members, style = [cell.members for cell in cells], {"c": colour, "marker": marker}
                upper.plot(members, [found[c].throughput for c in cells], label=engine, **style)
                lower.plot(members, [found[c].p99 for c in cells], **style)
        upper.set_title(remote)
        lower.set(xscale="log", yscale="log", xlabel="Members")
        lower.set_xticks(sizes, map(str, sizes))
        lower.yaxis.set_major_formatter(PLAIN)
        for axis in (lower.xaxis, lower.yaxis):
            axis.set_minor_formatter(NullFormatter())
        for panel in (upper, lower):
            panel.grid(alpha=0.2)
    panels[0, 0].set_ylabel("Messages a second")
    panels[0, 0].set_ylim(bottom=0)
    panels[1, 0].set_ylabel("p99 of a send (s)")
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    save(figure, path)
