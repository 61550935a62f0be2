"""Charts, in any format that matplotlib can tell from the file's name."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from stress.history import Entry
from stress.measure import latencies
from stress.run import Result
from stress.scoreboard import Row, remote_name

_BLUE, _ORANGE, _GREY, _RED = "#0072b2", "#e69f00", "#8c8c8c", "#d55e00"
_ENGINES = {"ours": (_BLUE, "o"), "no-parking": (_ORANGE, "s"), "reference": (_GREY, "^")}
_OUTCOMES = {
    "ok, local only": (_GREY, "."),
    "ok": (_BLUE, "."),
    "ok, left queued": (_ORANGE, "^"),
    "failed": (_RED, "v"),
    "unknown": ("black", "x"),
}
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def chart_run(result: Result, path: Path) -> None:
    """Each operation's latency over time, above the spans in which each fault was in force."""
    history, plan = result.history, result.plan
    faults = list(dict.fromkeys(injection.fault for injection in history.injections))
    heights = (4, 0.4 + 0.17 * len(faults))
    figure = Figure(figsize=(11, sum(heights) + 0.8), layout="constrained")
    times, spans = figure.subplots(2, sharex=True, height_ratios=heights)
    for label, (colour, marker) in _OUTCOMES.items():
        if entries := [entry for entry in history.entries if _outcome(entry) == label]:
            starts = [entry.start for entry in entries]
            times.scatter(starts, latencies(entries), 14, colour, marker=marker, label=label)
    for injection in history.injections:
        start, length = injection.start, injection.end - injection.start
        spans.barh(faults.index(injection.fault), length, left=start, color=_RED, edgecolor=_RED)
        times.axvspan(start, injection.end, color=_RED, alpha=0.04, linewidth=0)
    verdict = "failed" if result.violations else "passed"
    title = (
        f"Seed {plan.seed}: {plan.members} members, {plan.topology}, {plan.transport}: {verdict}"
    )
    times.set(yscale="log", ylabel="Latency (s)", title=title)
    times.yaxis.set_major_formatter(_PLAIN)
    figure.legend(loc="outside lower center", ncols=len(_OUTCOMES), frameon=False)
    spans.set_yticks(range(len(faults)), faults, fontsize=8)
    spans.invert_yaxis()
    spans.grid(alpha=0.2)
    spans.set_xlabel("Start (s)")
    _save(figure, path)


def _outcome(entry: Entry) -> str:
    if entry.outcome.status != "ok":
        return entry.outcome.status
    if entry.request.offline:
        return "ok, local only"
    return "ok, left queued" if entry.outcome.delivery == "queued" else "ok"


def chart_bench(rows: Sequence[Row], path: Path) -> None:
    """Throughput and p99 against team size, with a column for each remote."""
    remotes = list(dict.fromkeys(remote_name(row.cell) for row in rows))
    sizes = sorted({row.cell.members for row in rows})
    figure = Figure(figsize=(1.8 + 3 * len(remotes), 6), layout="constrained")
    panels = figure.subplots(2, len(remotes), sharex=True, sharey="row", squeeze=False)
    for (upper, lower), remote in zip(panels.T, remotes, strict=True):
        for engine, (colour, marker) in _ENGINES.items():
            own = [r for r in rows if (remote_name(r.cell), r.cell.engine) == (remote, engine)]
            own.sort(key=lambda row: row.cell.members)
            members, style = [row.cell.members for row in own], {"c": colour, "marker": marker}
            upper.plot(members, [row.throughput for row in own], label=engine, **style)
            lower.plot(members, [row.p99 for row in own], **style)
        upper.set_title(remote)
        lower.set(xscale="log", yscale="log", xlabel="Members")
        lower.set_xticks(sizes, map(str, sizes))
        lower.yaxis.set_major_formatter(_PLAIN)
        for axis in (lower.xaxis, lower.yaxis):
            axis.set_minor_formatter(NullFormatter())
        for panel in (upper, lower):
            panel.grid(alpha=0.2)
    panels[0, 0].set_ylabel("Messages a second")
    panels[0, 0].set_ylim(bottom=0)
    panels[1, 0].set_ylabel("p99 of a send (s)")
    handles, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=130)
