"""`python -m stress bench`."""

import compileall
import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Argument, Option

import pibmo_relay
from pibmo_relay.model.errors import suggestion
from stress.benchmarks import checkin, contention, everyday, tasks, watching
from stress.benchmarks.bench import Bench
from stress.benchmarks.results import Results, markdown
from stress.benchmarks.scale import baselines, interfaces, throughput
from stress.benchmarks.scale.operations import OPERATIONS, WRITES
from stress.benchmarks.scale.traffic import MIN_MESSAGES, Shape
from stress.benchmarks.scoreboard import Cell
from stress.git import HarnessError, git, workspace
from stress.options import each, say, whole
from stress.plan import MAX_MEMBERS, Plan
from stress.remotes import Transport
from stress.run import harness_error

Part = Callable[[Bench], None]

_LOOP = contention.against_the_loop
_USUAL: dict[str, Part] = {
    "ssh": everyday.over_ssh,
    "exchange": everyday.exchange,
    "silent": everyday.silent_remote,
    "calls": contention.calls,
    "alone": lambda bench: _LOOP(bench, (Transport.DAEMON, Transport.HTTP), (1,)),
    "small-team": lambda bench: _LOOP(bench, (Transport.DAEMON,), (4, 8)),
    "crowd": lambda bench: _LOOP(bench, (Transport.DAEMON,), (bench.crowd,)),
    "tasks": tasks.drain,
    "noticing": watching.noticing,
    "waiters": watching.waiters,
    "requests": watching.requests,
    "clients": throughput.clients,
    "throughput": throughput.throughput,
    "bytes": baselines.added_bytes,
    "start-up": baselines.start_up,
    "hook": baselines.hook,
    "batch": baselines.batch,
    "batch-memory": baselines.batch_memory,
    "binding": baselines.binding,
    "join": baselines.joining,
    "doctor": baselines.doctor,
    "report": baselines.report,
    "flat": baselines.reference,
}
_PARTS = (
    f"By default {', '.join((*_USUAL, *interfaces.INTERFACES))}. Only if named: gitea, check-in, "
    "grid, and build, which fills the cache. An operation, alone or as in cli:send, runs only "
    f"that: {', '.join(op.name for op in OPERATIONS)}, or writes for {', '.join(WRITES)}."
)


def bench_command(
    parts: Annotated[list[str] | None, Argument(metavar="[PART]...", help=_PARTS)] = None,
    out: Annotated[
        Path | None, Option(file_okay=False, help="Keep each part's latest results here.")
    ] = None,
    cache: Annotated[Path | None, Option(file_okay=False, help="Keep built stores here.")] = None,
    rejoin: Annotated[bool, Option("--rejoin", help="Remake the cached clones.")] = False,
    repeats: Annotated[int, Option(min=1, help="Samples for each median.")] = 7,
    runs: Annotated[int, Option(min=1, help="Pooled, where members send at once.")] = 3,
    crowd: Annotated[int, Option(min=2, max=MAX_MEMBERS, help="Members of a large team.")] = 32,
    watch: Annotated[float, Option(min=1, help="The longest wait for mail, in seconds.")] = 580,
    window: Annotated[float, Option(min=1, help="Seconds to count requests for.")] = 30,
    sizes: Annotated[str, Option(help="Messages. The most is set against the fewest.")] = (
        "500,100500"
    ),
    roles: Annotated[str, Option(help="Of a small and a large store's team.")] = "3,100",
    batch_lines: Annotated[int, Option(min=1, help="Of the largest batch.")] = 100_000,
    seed: int = Shape.seed,
    replies: Annotated[float, Option(min=0, max=1, help="Share of mail.")] = Shape.replies,
    archived: Annotated[float, Option(min=0, max=1, help="Share of mail.")] = Shape.archived,
    words: Annotated[int, Option(min=1, max=2000, help="In a typical body.")] = Shape.words,
    members: Annotated[str, Option(help="For grid: team sizes.")] = "1,4,8,32,64",
    delays: Annotated[str, Option(help="For grid: round trips in ms.")] = "0,50,200",
    transports: Annotated[str, Option(help=f"For grid: of {', '.join(Transport)}.")] = (
        "path,daemon"
    ),
    engines: Annotated[str, Option(help="For grid.")] = ",".join(contention.ENGINES),
) -> None:
    """Measure the product, and print each target as met or missed.

    A missed target is a result: the exit status is 1 only if a part could not be measured.
    """
    grid = [
        Cell(transport, delay, size, contention.SENDS)
        for transport in each(transports, Transport, "--transports")
        for delay in ([0] if transport is Transport.PATH else each(delays, whole, "--delays"))
        for size in each(members, lambda text: Plan(members=int(text)).members, "--members")
    ]
    rivals = each(engines, {name: name for name in contention.ENGINES}.__getitem__, "--engines")
    named: dict[str, Part] = {
        "gitea": lambda bench: _LOOP(bench, (Transport.GITEA,), (1, 8)),
        "check-in": checkin.check_in,
        "grid": lambda bench: contention.compare(bench, grid, rivals),
        "build": _build,
    }
    chosen = _select(parts or (), named)
    counts, teams = _numbers("--sizes", sizes, MIN_MESSAGES), _numbers("--roles", roles, 2)
    cache, out = (folder and folder.resolve() for folder in (cache, out))
    for folder in filter(None, (cache, out)):
        folder.mkdir(parents=True, exist_ok=True)
    found = _earlier(out) if out else {}
    with ExitStack() as stack:
        root = stack.enter_context(workspace())
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="run-", dir=cache or root)))
        # Outside any checkout, which the installer would take for the product's repository.
        stack.enter_context(chdir(root))
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        compileall.compile_dir(Path(pibmo_relay.__file__).parent, quiet=1)
        bench = Bench(
            cache=cache or scratch,
            scratch=scratch,
            sizes=counts,
            roles=(teams[0], teams[-1]),
            shape=Shape(seed, replies, archived, words),
            repeats=repeats,
            batch_lines=batch_lines,
            rejoin=rejoin,
            runs=runs,
            crowd=crowd,
            watch=watch,
            window=window,
            out=out,
        )
        for name, part in chosen.items():
            found[name] = _run(bench, name, part)
            if out:
                (out / f"{name}.json").write_text(found[name].encode())
                (out / "bench.md").write_text(markdown([*found.values()]))
        print(markdown([found[name] for name in chosen]), end="", flush=True)
    raise typer.Exit(any(found[name].failure for name in chosen))


def _run(bench: Bench, name: str, part: Part) -> Results:
    """A part that fails does not stop the others, since a run is long."""
    setup = (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load "
        f"{os.getloadavg()[0]:.2f}. Python {platform.python_version()}, "
        f"pygit2 {version('pygit2')}, "
        f"{git(bench.scratch, '--version')}. Repeats {bench.repeats}, runs {bench.runs}, "
        f"{', '.join(f'{key} {value}' for key, value in vars(bench.shape).items())}."
    )
    bench.results, start = Results(name, setup), time.monotonic()
    try:
        part(bench)
    except (HarnessError, ExceptionGroup) as error:
        if (cause := harness_error(error)) is None:
            raise
        bench.results.failure = str(cause)
    say(f"{name}: {bench.results.failure or 'done'} ({time.monotonic() - start:.0f} s)")
    return bench.results


def _earlier(out: Path) -> dict[str, Results]:
    found = {}
    for path in sorted(out.glob("*.json")):
        try:
            found[path.stem] = Results.decode(path.read_text())
        except ValueError, KeyError, TypeError, OSError:
            raise HarnessError(f"{path} is not a benchmark's result. Move it.") from None
    return found


def _build(bench: Bench) -> None:
    for spec in bench.specs:
        bench.cached_clone(spec)


def _select(parts: Sequence[str], named: dict[str, Part]) -> dict[str, Part]:
    wanted = {*parts}
    chosen = {name: part for name, part in _USUAL.items() if name in wanted or not wanted}
    known = {*_USUAL, *named}
    for interface in interfaces.INTERFACES:
        operations = []
        for op in (op for op in OPERATIONS if getattr(op, interface)):
            words = (op.name, "writes") if op.name in WRITES else (op.name,)
            names = {interface, *(f"{interface}:{word}" for word in words), *words}
            known |= names
            if names & wanted or not wanted:
                operations.append(op)
        if operations:
            chosen[interface] = partial(
                interfaces.measure, interface=interface, operations=operations
            )
    if unknown := min(wanted - known, default=None):
        raise typer.BadParameter(f"there is no {unknown!r}.{suggestion(unknown, sorted(known))}")
    return chosen | {name: part for name, part in named.items() if name in wanted}


def _numbers(option: str, text: str, least: int) -> list[int]:
    numbers = sorted({*each(text, whole, option)})
    if numbers[0] < least:
        raise typer.BadParameter(f"give numbers from {least} up, with commas", param_hint=option)
    return numbers
