"""Timing every operation on every store, through the CLI, the library and MCP."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from stress.benchmarks.bench import Bench, Clone
from stress.benchmarks.programs import LibraryProgram, McpProgram
from stress.benchmarks.scale.build import Spec
from stress.benchmarks.scale.operations import Operation, fill
from stress.benchmarks.scale.traffic import READER
from stress.benchmarks.timing import Sample, interleave
from stress.options import say

INTERFACES = ("cli", "library", "mcp")

_MAX_GROWTH = 1.3
_MAX_GROWTH_TO_A_MILLION = 1.5
# Of a search that most messages match.
_MAX_SEARCH_GROWTH = 3


def measure(bench: Bench, interface: str, operations: Sequence[Operation]) -> None:
    programs: dict[Spec, LibraryProgram | McpProgram] = {}
    lives: dict[Spec, Sample] = {}

    def once(op: Operation, clone: Clone) -> Sample:
        values = op.prepare(clone)
        if interface != "cli":
            return programs[clone.spec].call(*fill(list(getattr(op, interface)), values))
        body = values.get("body", "").encode()
        return clone.run(*fill(op.cli.split(), values), stdin=body, expected=op.notice)

    def finish(spec: Spec) -> None:
        lives[spec], _ = programs[spec].finish()

    with bench.clones(*bench.specs) as clones, ExitStack() as running:
        for clone in clones if interface != "cli" else ():
            start = LibraryProgram if interface == "library" else McpProgram
            programs[clone.spec] = start(clone.path, READER)
            running.callback(finish, clone.spec)
        for op in operations:
            say(f"{interface}:{op.name}")
            specs = bench.specs if op.held or op.by_roles else (bench.small, bench.large)
            rivals = {c.spec: partial(once, op, c) for c in clones if c.spec in specs}
            found = interleave(rivals, bench.repeats if op.held else bench.few, warm_up=op.held)
            bench.results.record(op.name, {spec.label: found[spec] for spec in found})
            if op.held:
                _compare(bench, f"`{op.name}`", found)
            elif (interface, op.name) == ("library", "search-common"):
                times = (found[spec].seconds for spec in (bench.large, bench.small))
                measure = f"`search` for a common word, {bench.sizes_compared}"
                bench.results.at_most(_MAX_SEARCH_GROWTH, measure, "s", *times)
    if lives:
        bench.results.record("whole session", {spec.label: lives[spec] for spec in bench.specs})
        _compare(bench, "The whole session's", lives, timed=False)


def _compare(bench: Bench, name: str, found: Mapping[Spec, Sample], *, timed: bool = True) -> None:
    bound = _MAX_GROWTH_TO_A_MILLION if bench.large.messages >= 10**6 else _MAX_GROWTH
    for roles in dict.fromkeys(bench.roles):
        small, large = (found[spec._replace(roles=roles)] for spec in (bench.small, bench.large))
        sizes = f"{bench.sizes_compared}, {roles} roles"
        if timed:
            bench.results.at_most(bound, f"{name} time, {sizes}", "s", large.seconds, small.seconds)
        if large.memory:
            bench.results.at_most(bound, f"{name} memory, {sizes}", "B", large.memory, small.memory)
