"""Charts, in any format that matplotlib can tell from the file's name."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from stress.history import Entry
from stress.measure import latencies
from stress.run import Result

BLUE, ORANGE, GREY, RED = "#0072b2", "#e69f00", "#8c8c8c", "#d55e00"
_OUTCOMES = {
    "ok, local only": (GREY, "."),
    "ok": (BLUE, "."),
    "ok, left queued": (ORANGE, "^"),
    "failed": (RED, "v"),
    "unknown": ("black", "x"),
}
PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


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
        spans.barh(faults.index(injection.fault), length, left=start, color=RED, edgecolor=RED)
        times.axvspan(start, injection.end, color=RED, alpha=0.04, linewidth=0)
    verdict = "failed" if result.violations else "passed"
    title = (
        f"Seed {plan.seed}: {plan.members} members, {plan.topology}, {plan.transport}: {verdict}"
    )
    times.set(yscale="log", ylabel="Latency (s)", title=title)
    times.yaxis.set_major_formatter(PLAIN)
    figure.legend(loc="outside lower center", ncols=len(_OUTCOMES), frameon=False)
    spans.set_yticks(range(len(faults)), faults, fontsize=8)
    spans.invert_yaxis()
    spans.grid(alpha=0.2)
    spans.set_xlabel("Start (s)")
    save(figure, path)


def _outcome(entry: Entry) -> str:
    if entry.outcome.status != "ok":
        return entry.outcome.status
    if entry.request.offline:
        return "ok, local only"
    return "ok, left queued" if entry.outcome.delivery == "queued" else "ok"


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=130)
