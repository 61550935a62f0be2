"""The targets that set a command against something else: git, Python's start-up, another send."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import trio

from stress.benchmarks.scale.bench import Bench, Clone, join
from stress.benchmarks.scale.build import Spec, cached_remote
from stress.benchmarks.scale.operations import SEND, small_body
from stress.benchmarks.scale.timing import Program, Sample, interleave, run
from stress.benchmarks.scale.traffic import READER, WRITER, prose
from stress.clients.reference import ReferenceLoop
from stress.git import HarnessError
from stress.history import Request

_BATCH = 1000
_GIBIBYTE = 1 << 30
_PAGE_LIMIT = 5_000_000


def added_bytes(bench: Bench) -> None:
    def added(clone: Clone) -> int:
        before = _object_sizes(clone)
        _send(clone)
        return sum(size for path, size in _object_sizes(clone).items() if path not in before)

    with bench.clones(bench.large, bench.small) as clones:
        large, small = (median(added(clone) for _ in range(bench.few)) for clone in clones)
    sizes = f"{bench.large.messages:,} against {bench.small.messages:,}"
    bench.results.require(
        "bytes", f"Bytes added by a send, {sizes}", "B", large, small, "at most", 2
    )


def reference(bench: Bench) -> None:
    loop = ReferenceLoop(bench.flat_clone[0])

    def plain_send() -> Sample:
        request = Request("send", READER, (WRITER,), (), "Timing", small_body(clone)["body"])
        start = time.perf_counter()
        if trio.run(loop.send, request).delivery != "pushed":
            raise HarnessError("the reference loop did not push")
        return Sample(time.perf_counter() - start)

    with bench.clones(bench.large) as (clone,):
        found = interleave({"loop": plain_send, "send": partial(_send, clone)}, bench.few)
    measure = f"The reference loop on a flat store, against `send`, at {bench.large.messages:,}"
    _hold(bench, "reference", measure, found["loop"], found["send"], "at least", 10)


def start_up(bench: Bench) -> None:
    for spec in (bench.small, bench.large):
        _start_up(bench, spec)


def _start_up(bench: Bench, spec: Spec) -> None:
    writing, reading = "import typer, pygit2, trio, tenacity", "import typer, pygit2"
    with bench.clones(spec) as (clone,):
        rivals: dict[str, Callable[[], Sample]] = {
            "`send`": partial(_send, clone),
            "`list --offline`": partial(clone.run, "list", "--offline"),
            "`notify --offline`": partial(clone.run, "notify", "--offline"),
            **{code: partial(run, sys.executable, "-c", code) for code in (writing, reading)},
        }
        found = interleave(rivals, 2 * bench.repeats)
    for name, code, bound in zip(
        rivals, (writing, reading, reading), (1.4, 1.2, 1.2), strict=False
    ):
        measure = f'{name} at {spec.messages:,}, against `python -c "{code}"`'
        _hold(bench, "start-up", measure, found[name], found[code], "at most", bound)


def hook(bench: Bench) -> None:
    def event(name: str) -> bytes:
        return json.dumps({"session_id": "timing", "hook_event_name": name}).encode()

    def nothing_new() -> Sample:
        sample, said = Program(*clone.command("hook")).finish(event("PostToolUse"))
        if said:
            raise HarnessError(f"the hook had something to say: {said}")
        return sample

    with bench.clones(bench.large) as (clone,):
        clone.run("hook", stdin=event("SessionStart"))
        rivals: dict[str, Callable[[], Sample]] = {
            "hook": nothing_new,
            "python": partial(run, sys.executable, "-c", "pass"),
        }
        found = interleave(rivals, 4 * bench.repeats)
    measure = "A mid-turn hook with nothing new, against `python -c pass`"
    _hold(bench, "hook", measure, found["hook"], found["python"], "at most", 5)


def batch(bench: Bench) -> None:
    lines = min(_BATCH, bench.batch_lines)
    with bench.clones(bench.large, bench.large) as (one, many):
        file = _batch_file(many.path.with_name("batch.jsonl"), lines)
        rivals = {"many": partial(many.run, "send", "--batch", file), "one": partial(_send, one)}
        found = interleave(rivals, bench.few)
    measure = f"`send --batch` of {lines:,}, against one `send`"
    _hold(bench, "batch", measure, found["many"], found["one"], "at most", 6)


def batch_memory(bench: Bench) -> None:
    with bench.clones(bench.small) as (clone,):
        file = _batch_file(clone.path.with_name("batch.jsonl"), bench.batch_lines)
        sample = clone.run("send", "--batch", file, "--timeout", "600")
    name = f"`send --batch` of {bench.batch_lines:,}"
    bench.results.record("batch-memory", name, {bench.small.label: sample})
    measure = f"Peak memory of {name}"
    bench.results.require("batch-memory", measure, "B", sample.memory, None, "at most", _GIBIBYTE)


def joining(bench: Bench) -> None:
    """Once each: both take long enough for that. Both go through git's transport, as `file://`."""
    remote = cached_remote(bench.cache, bench.large)
    with bench.folder() as folder:
        os.sync()
        clone = Clone(bench.large, folder / "clone", remote)
        steps = {
            "`pibmo-relay-install`": join(remote, clone.path),
            "first `list`": clone.run("list"),
        }
    plain = bench.flat_clone[1]
    for name, sample in {**steps, "`git clone` of the flat twin": plain}.items():
        bench.results.record("join", name, {bench.large.label: sample})
    measure = (
        f"Joining at {bench.large.messages:,} and listing, against `git clone` of a flat store"
    )
    joined = Sample(sum(sample.seconds for sample in steps.values()))
    _hold(bench, "join", measure, joined, plain, "at most", 1)


def report(bench: Bench) -> None:
    with bench.clones(*bench.specs) as clones:
        pages = {clone: clone.path.with_name("report.html") for clone in clones}
        rivals = {c.spec.label: partial(c.run, "report", "--out", pages[c]) for c in clones}
        bench.results.record("report", "report", interleave(rivals, bench.few, warm_up=False))
        for clone, page in pages.items():
            measure, size = f"The page against 5 MB, {clone.spec.label}", page.stat().st_size
            bench.results.require("report", measure, "B", size, None, "at most", _PAGE_LIMIT)


def doctor(bench: Bench, *, largest: bool) -> None:
    """Once each, since it reads the whole store: either the largest store or the other sizes."""
    sizes = bench.sizes[-1:] if largest else bench.sizes[:-1]
    with bench.clones(*(bench.small._replace(messages=size) for size in sizes)) as clones:
        bench.results.record("doctor", "doctor", {c.spec.label: c.run("doctor") for c in clones})


def _hold(
    bench: Bench, group: str, measure: str, ours: Sample, theirs: Sample, rule: str, bound: float
) -> None:
    bench.results.require(group, measure, "s", ours.seconds, theirs.seconds, rule, bound)


def _send(clone: Clone) -> Sample:
    return clone.run(*SEND.split(), stdin=small_body(clone)["body"].encode())


def _object_sizes(clone: Clone) -> dict[Path, int]:
    paths = (clone.path / ".git" / "objects").rglob("*")
    return {path: path.stat().st_size for path in paths if path.is_file()}


def _batch_file(path: Path, lines: int) -> Path:
    rng = random.Random(lines)
    with path.open("w") as file:
        for number in range(lines):
            line = {"to": WRITER, "subject": f"Item {number}", "body": prose(rng, 80)}
            print(json.dumps(line), file=file)
    return path
