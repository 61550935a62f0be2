"""The targets that set a command against something else: git, Python's start-up, another send."""

import json
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from pibmo_relay.model.bound import BOUND_FOLDER
from pibmo_relay.model.layout import VOLUME_SIZE
from stress.benchmarks.bench import Bench, Clone, join
from stress.benchmarks.everyday import loop_send
from stress.benchmarks.programs import hook_event
from stress.benchmarks.scale.build import Spec, cached_remote
from stress.benchmarks.scale.operations import SEND, small_body
from stress.benchmarks.scale.traffic import READER, WRITER, prose
from stress.benchmarks.timing import Program, Sample, interleave, run
from stress.clients.reference import ReferenceLoop
from stress.git import BRANCH, HarnessError, git

_BATCH = 1000
_BATCH_MEMORY = 400 << 20
_PAGE_LIMIT = 5_000_000
# Our commands load pygit2 without root certificates, so the baseline must too.
_IMPORTER = ("env", f"SSL_CERT_FILE={os.devnull}", "SSL_CERT_DIR=/", sys.executable, "-c")


def added_bytes(bench: Bench) -> None:
    def added(clone: Clone) -> int:
        before = _object_sizes(clone)
        _send(clone)
        return sum(size for path, size in _object_sizes(clone).items() if path not in before)

    with bench.clones(bench.large, bench.small) as clones:
        large, small = (median(added(clone) for _ in range(bench.few)) for clone in clones)
    bench.results.at_most(2, f"Bytes added by a send, {bench.sizes_compared}", "B", large, small)


def reference(bench: Bench) -> None:
    flat, cloning = bench.flat_clone
    bench.results.record("`git clone` of the flat store", {bench.large.label: cloning})
    loop = partial(loop_send, ReferenceLoop(flat), READER, WRITER)
    with bench.clones(bench.large) as (clone,):
        found = interleave({"loop": loop, "send": partial(_send, clone)}, bench.few)
    measure = f"The reference loop on a flat store, against `send`, at {bench.large.messages:,}"
    bench.results.at_least(10, measure, "s", found["loop"].seconds, found["send"].seconds)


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
            **{code: partial(run, *_IMPORTER, code) for code in (writing, reading)},
        }
        found = interleave(rivals, 2 * bench.repeats)
    for name, code, bound in zip(
        rivals, (writing, reading, reading), (1.4, 1.2, 1.2), strict=False
    ):
        measure = f'{name} at {spec.messages:,}, against `python -c "{code}"`'
        _hold(bench, bound, measure, found[name], found[code])


def hook(bench: Bench) -> None:
    def nothing_new() -> Sample:
        sample, said = Program(*clone.command("hook")).finish(hook_event("PostToolUse"))
        if said:
            raise HarnessError(f"the hook had something to say: {said}")
        return sample

    with bench.clones(bench.large) as (clone,):
        clone.run("hook", stdin=hook_event("SessionStart"))
        rivals: dict[str, Callable[[], Sample]] = {
            "hook": nothing_new,
            "python": partial(run, sys.executable, "-c", "pass"),
        }
        found = interleave(rivals, 4 * bench.repeats)
    measure = "A mid-turn hook with nothing new, against `python -c pass`"
    _hold(bench, 5, measure, found["hook"], found["python"])


def batch(bench: Bench) -> None:
    lines = min(_BATCH, bench.batch_lines)
    with bench.clones(bench.large, bench.large) as (one, many):
        file = _batch_file(many.path.with_name("batch.jsonl"), lines)
        rivals = {"many": partial(many.run, "send", "--batch", file), "one": partial(_send, one)}
        found = interleave(rivals, bench.few)
    measure = f"`send --batch` of {lines:,}, against one `send`"
    _hold(bench, 6, measure, found["many"], found["one"])


def batch_memory(bench: Bench) -> None:
    with bench.clones(bench.small) as (clone,):
        file = _batch_file(clone.path.with_name("batch.jsonl"), bench.batch_lines)
        sample = clone.run("send", "--batch", file, "--timeout", "600")
    name = f"`send --batch` of {bench.batch_lines:,}"
    bench.results.record(name, {bench.small.label: sample})
    assert sample.memory is not None
    bench.results.at_most(_BATCH_MEMORY, f"Peak memory of {name}", "B", sample.memory)


def binding(bench: Bench) -> None:
    """From two full volumes until the first is bound. Each send binds a part of it."""
    spec = bench.small._replace(messages=2 * VOLUME_SIZE)
    sends: list[tuple[Sample, Sample, bool]] = []
    with bench.clones(spec, bench.small) as (clone, ordinary):
        while git(clone.remote, "ls-tree", BRANCH, "mail"):
            if len(sends) == VOLUME_SIZE // 10:
                raise HarnessError(f"{len(sends)} sends did not bind a volume")
            before = git(clone.remote, "ls-tree", BRANCH, BOUND_FOLDER)
            pair = _send(clone), _send(ordinary)
            sends.append((*pair, before != git(clone.remote, "ls-tree", BRANCH, BOUND_FOLDER)))
    slowest = Sample(max(sample.seconds for sample, _, bound in sends if bound))
    usual = Sample(median(sample.seconds for _, sample, _ in sends))
    measure = "The slowest of the sends that bind a volume, against an ordinary CLI `send`"
    _hold(bench, 2, measure, slowest, usual)


def joining(bench: Bench) -> None:
    """Once, since it takes long enough for that. It goes through git's transport, as `file://`."""
    remote = cached_remote(bench.cache, bench.large)
    with bench.folder() as folder:
        os.sync()
        clone = Clone(bench.large, folder / "clone", remote)
        steps = {
            "`pibmo-relay-install`": join(remote, clone.path),
            "first `list`": clone.run("list"),
        }
    for name, sample in steps.items():
        bench.results.record(name, {bench.large.label: sample})
    joined = Sample(sum(sample.seconds for sample in steps.values()))
    with bench.clones(bench.large) as (clone,):
        _hold_in_sends(bench, 20, "Joining and the first `list`", joined, clone)


def report(bench: Bench) -> None:
    with bench.clones(*bench.specs) as clones:
        pages = {clone: clone.path.with_name("report.html") for clone in clones}
        rivals = {c.spec.label: partial(c.run, "report", "--out", pages[c]) for c in clones}
        bench.results.record("report", interleave(rivals, bench.few, warm_up=False))
        for clone, page in pages.items():
            measure, size = f"The page against 5 MB, {clone.spec.label}", page.stat().st_size
            bench.results.at_most(_PAGE_LIMIT, measure, "B", size)


def doctor(bench: Bench) -> None:
    with bench.clones(bench.large) as (clone,):
        _hold_in_sends(bench, 30, "`doctor`", clone.run("doctor"), clone)


def _hold_in_sends(bench: Bench, bound: float, name: str, sample: Sample, clone: Clone) -> None:
    (send,) = interleave({"send": partial(_send, clone)}, bench.few).values()
    _hold(bench, bound, f"{name} at {clone.spec.messages:,}, against a CLI `send`", sample, send)


def _hold(bench: Bench, bound: float, measure: str, ours: Sample, theirs: Sample) -> None:
    bench.results.at_most(bound, measure, "s", ours.seconds, theirs.seconds)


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
