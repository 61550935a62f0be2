"""The command line of the store-size benchmark."""

import compileall
import json
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import pibmo_relay
from pibmo_relay.model.errors import suggestion
from stress.benchmarks.scale import baselines, interfaces
from stress.benchmarks.scale.bench import Bench
from stress.benchmarks.scale.build import cached_remote
from stress.benchmarks.scale.operations import OPERATIONS
from stress.benchmarks.scale.throughput import throughput
from stress.benchmarks.scale.traffic import MIN_MESSAGES, Shape
from stress.git import HarnessError, git, workspace

Group = Callable[[Bench], None]

_GROUPS: dict[str, Group] = {
    "bytes": baselines.added_bytes,
    "start-up": baselines.start_up,
    "hook": baselines.hook,
    "batch": baselines.batch,
    "throughput": throughput,
    "report": baselines.report,
    "doctor": partial(baselines.doctor, largest=False),
    "doctor-largest": partial(baselines.doctor, largest=True),
    "batch-memory": baselines.batch_memory,
    "join": baselines.joining,
    "reference": baselines.reference,
}
# It has no target, and would add a minute to every run.
_ONLY_IF_NAMED = "doctor-largest"
_ONLY = (
    "Run only these; repeat it or use commas. "
    f"A group: {', '.join((*interfaces.INTERFACES, *_GROUPS))}. "
    f"Or an operation, alone or as in cli:send: {', '.join(op.name for op in OPERATIONS)}. "
    f"By default, all but {_ONLY_IF_NAMED}."
)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command()
def main(
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the built stores here, for next time.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write scale.json and scale.md here.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_ONLY)] = None,
    sizes: Annotated[
        str, typer.Option(metavar="N,N", help="Messages. The largest is set against the smallest.")
    ] = "500,10500,100500",
    roles: Annotated[str, typer.Option(metavar="N,N", help="A small and a large team.")] = "3,100",
    repeats: Annotated[int, typer.Option(min=1, help="Samples for each median.")] = 7,
    batch_lines: Annotated[int, typer.Option(min=1, help="Of the largest batch.")] = 100_000,
    seed: int = Shape.seed,
    replies: Annotated[float, typer.Option(min=0, max=1, help="Share of mail.")] = Shape.replies,
    archived: Annotated[float, typer.Option(min=0, max=1, help="Share of mail.")] = Shape.archived,
    words: Annotated[int, typer.Option(min=1, max=2000, help="In a typical body.")] = Shape.words,
    rejoin: Annotated[
        bool, typer.Option("--rejoin", help="Remake the cached clones, after a change to joining.")
    ] = False,
    build_only: Annotated[bool, typer.Option("--build-only", help="Just fill the cache.")] = False,
) -> None:
    """Time every command on stores of several sizes, and print each target as met or missed.

    A missed target is a result, not a failure: the exit status is 1 only if a command failed.
    """
    groups = _select(",".join(only or ()))
    counts, roles_given = _numbers("--sizes", sizes, MIN_MESSAGES), _numbers("--roles", roles, 2)
    shape = Shape(seed, replies, archived, words)
    cache, out = (folder and folder.resolve() for folder in (cache, out))
    for folder in filter(None, (cache, out)):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        root = stack.enter_context(workspace())
        stack.callback(shutil.rmtree, root)
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="run-", dir=cache or root)))
        # Outside any checkout, which the installer would take for the product's repository.
        stack.enter_context(chdir(root))
        teams = (roles_given[0], roles_given[-1])
        bench = Bench(cache or scratch, scratch, counts, teams, shape, repeats, batch_lines, rejoin)
        failed = _run(bench, {"build": _build} if build_only else groups)
        # Before cleaning up, which takes a while: the flat clone has half a million files.
        print(bench.results.as_markdown(), end="", flush=True)
        if out:
            (out / "scale.json").write_text(json.dumps(bench.results.as_json(), indent=1) + "\n")
            (out / "scale.md").write_text(bench.results.as_markdown())
    raise typer.Exit(failed)


def _run(bench: Bench, groups: dict[str, Group]) -> bool:
    """Returns whether any group failed. The others still run, since a run is long."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(Path(pibmo_relay.__file__).parent, quiet=1)
    bench.results.setup = {
        "Machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "Load at the start": f"{os.getloadavg()[0]:.2f}",
        "Software": f"Python {platform.python_version()}, pygit2 {version('pygit2')}, "
        + git(bench.scratch, "--version"),
        "Shape": ", ".join(f"{name} {value}" for name, value in vars(bench.shape).items()),
        "Repeats": str(bench.repeats),
    }
    failed = []
    for name, group in groups.items():
        start = time.monotonic()
        try:
            group(bench)
        except HarnessError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed.append(name)
        print(f"{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    if failed:
        bench.results.setup["Failed, and so incomplete"] = ", ".join(failed)
    return bool(failed)


def _build(bench: Bench) -> None:
    cached_remote(bench.cache, bench.large._replace(flat=True))
    for spec in bench.specs:
        bench.cached_clone(spec)


def _select(only: str) -> dict[str, Group]:
    wanted = set(filter(None, only.split(",")))
    known, groups = set(_GROUPS), dict[str, Group]()
    for interface in interfaces.INTERFACES:
        operations = []
        for op in (op for op in OPERATIONS if getattr(op, interface)):
            names = {interface, op.name, f"{interface}:{op.name}"}
            known |= names
            if names & wanted or not wanted:
                operations.append(op)
        if operations:
            groups[interface] = partial(
                interfaces.measure, interface=interface, operations=operations
            )
    if unknown := min(wanted - known, default=None):
        problem = f"there is no {unknown!r}.{suggestion(unknown, sorted(known))}"
        raise typer.BadParameter(problem, param_hint="--only")
    wanted = wanted or _GROUPS.keys() - {_ONLY_IF_NAMED}
    return groups | {name: run for name, run in _GROUPS.items() if name in wanted}


def _numbers(option: str, text: str, least: int) -> list[int]:
    words = text.split(",")
    if not all(word.strip().isdecimal() and int(word) >= least for word in words):
        raise typer.BadParameter(f"give numbers from {least} up, with commas", param_hint=option)
    return sorted(set(map(int, words)))


if __name__ == "__main__":
    app(prog_name="python -m stress.benchmarks.scale")
