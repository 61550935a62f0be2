"""Timing every operation on every store, through the CLI, the library and MCP."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stress.benchmarks.scale.bench import Bench, Clone
from stress.benchmarks.scale.build import Spec
from stress.benchmarks.scale.operations import Operation, Values, fill
from stress.benchmarks.scale.timing import Program, Sample, interleave
from stress.benchmarks.scale.traffic import READER
from stress.git import HarnessError

Caller = Callable[[Operation, Values], Sample]

MAX_GROWTH = 1.3


def measure(bench: Bench, interface: str, operations: Sequence[Operation]) -> None:
    lives: dict[Spec, Sample] = {}
    with bench.clones(*bench.specs) as clones, ExitStack() as sessions:
        callers = {
            clone: sessions.enter_context(_SESSIONS[interface](clone, lives)) for clone in clones
        }

        def once(operation: Operation, clone: Clone) -> Sample:
            return callers[clone](operation, operation.prepare(clone))

        for op in operations:
            print(f"{interface}:{op.name}", file=sys.stderr)
            specs = bench.specs if op.held or op.by_roles else (bench.small, bench.large)
            rivals = {c.spec: partial(once, op, c) for c in clones if c.spec in specs}
            found = interleave(rivals, bench.repeats if op.held else bench.few, warm_up=op.held)
            bench.results.record(interface, op.name, {s.label: found[s] for s in found})
            if op.held:
                _compare(bench, interface, f"`{op.name}`", found)
    if lives:
        bench.results.record(interface, "whole session", {s.label: lives[s] for s in bench.specs})


def _compare(bench: Bench, interface: str, name: str, found: Mapping[Spec, Sample]) -> None:
    for roles in dict.fromkeys(bench.roles):
        small, large = (found[spec._replace(roles=roles)] for spec in (bench.small, bench.large))
        sizes = f"{bench.large.messages:,} against {bench.small.messages:,}, {roles} roles"
        require = partial(bench.results.require, interface)
        require(f"{name} time, {sizes}", "s", large.seconds, small.seconds, "at most", MAX_GROWTH)
        if large.memory:
            require(
                f"{name} memory, {sizes}", "B", large.memory, small.memory, "at most", MAX_GROWTH
            )


@contextmanager
def _cli(clone: Clone, _: dict[Spec, Sample]) -> Iterator[Caller]:
    yield lambda op, values: clone.run(
        *fill(op.cli.split(), values), stdin=values.get("body", "").encode(), expected=op.notice
    )


@contextmanager
def _library(clone: Clone, lives: dict[Spec, Sample]) -> Iterator[Caller]:
    member = Program(
        sys.executable, "-P", Path(__file__).with_name("member.py"), clone.path, READER
    )

    def call(op: Operation, values: Values) -> Sample:
        assert op.library is not None
        member.tell(fill(list(op.library), values))
        return Sample(member.hear())

    try:
        member.tell(["who", {}])
        member.hear()
        yield call
    finally:
        lives[clone.spec], _ = member.finish()


@contextmanager
def _mcp(clone: Clone, lives: dict[Spec, Sample]) -> Iterator[Caller]:
    # Spoken directly: the SDK's client would add its own time to both sides of every ratio.
    server = Program(*clone.command("mcp"))

    def request(method: str, **params: Any) -> Any:
        server.tell(
            {"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params}
        )
        answer = server.hear()
        if "error" in answer or answer["result"].get("isError"):
            raise HarnessError(f"the MCP server refused {params.get('name', method)}: {answer}")
        return answer["result"]

    def call(op: Operation, values: Values) -> Sample:
        assert op.mcp is not None
        name, arguments = fill(list(op.mcp), values)
        start = time.perf_counter()
        result = request("tools/call", name=name, arguments=arguments)
        seconds = time.perf_counter() - start
        if result["structuredContent"].keys() & {"reason", "stale", "timed_out", "problem"}:
            raise HarnessError(f"{name} did not do all of its work: {result}")
        return Sample(seconds)

    try:
        client = {"name": "stress.benchmarks.scale", "version": "1"}
        request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        server.tell({"jsonrpc": "2.0", "method": "notifications/initialized"})
        yield call
    finally:
        lives[clone.spec], _ = server.finish()


_SESSIONS = {"cli": _cli, "library": _library, "mcp": _mcp}
INTERFACES = tuple(_SESSIONS)
