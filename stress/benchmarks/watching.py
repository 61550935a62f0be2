"""How soon waiting and working agents learn of mail, and what their polling costs the remote."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from stress.benchmarks import teams
from stress.benchmarks.bench import Bench
from stress.benchmarks.programs import hook_event
from stress.benchmarks.timing import Program, run
from stress.cluster import Cluster, Member
from stress.git import HarnessError
from stress.remotes import Transport

WAITERS = 20
_WAIT, _IDLE, _BUSY = "A `wait`", "The idle hook", "A busy agent's hooks"
_PATIENCE = 90
# Long enough for a poll to have read the refs.
_POLL_ENDS = 0.4
_TOOL_CALL = 0.5
# In a crowd, so that the hooks leave the machine some time to poll in.
_SLOW_TOOL_CALL = 3
_SENDS_EVERY = 60


def noticing(bench: Bench) -> None:
    """Each agent has a team to itself, and its mail comes at the worst time: after a poll."""

    def work(agent: str, age: float, bound: float, cluster: Cluster) -> None:
        (member,) = cluster.members
        with _agent(agent, member) as has_noticed:
            _until(has_noticed, age)
            polls = teams.connections(cluster)
            _until(lambda: has_noticed() or teams.connections(cluster) > polls, _PATIENCE)
            time.sleep(_POLL_ENDS)
            if has_noticed():
                raise HarnessError(f"{agent} ended before any mail came")
            teams.arrive(cluster, member.role)
            start = time.perf_counter()
            if not _until(has_noticed, _PATIENCE):
                raise HarnessError(f"{agent} did not notice its mail in {_PATIENCE} s")
            seconds = time.perf_counter() - start
        bench.results.at_most(bound, f"{agent}: time to notice mail after {age:g} s", "s", seconds)

    early = bench.watch / 10
    cases = [(agent, age, 4) for agent in (_WAIT, _IDLE) for age in (early, bench.watch)]
    teams.with_teams(
        Transport.DAEMON, 1, *(partial(work, *c) for c in (*cases, (_BUSY, early, 12)))
    )


def waiters(bench: Bench) -> None:
    rates = {}

    def work(count: int, cluster: Cluster) -> None:
        rates[count] = _requests_while(_WAIT, [*cluster.members] * count, cluster, bench.window)

    teams.with_teams(Transport.DAEMON, 1, partial(work, 1), partial(work, WAITERS))
    # A fifth is two polls in the default window, which its edges and the jitter can make.
    measure = f"Requests of {WAITERS} waiters on one clone, against one"
    bench.results.at_most(1.2, measure, "/min", rates[WAITERS], rates[1])


def requests(bench: Bench) -> None:
    def work(cluster: Cluster) -> None:
        team = f"{len(cluster.members)} members"
        idle = _requests_while(_WAIT, cluster.members, cluster, bench.window)
        bench.results.note("Waiting", team, (idle, "/min"))
        bench.results.at_most(5, f"Reads of a waiting team of {team}", "/s", idle / 60)
        busy = _requests_while(_BUSY, cluster.members, cluster, bench.window)
        bench.results.note("Busy, each sending once a minute", team, (busy, "/min"))

    teams.with_teams(Transport.DAEMON, bench.crowd, work)


def _requests_while(
    agent: str, members: Sequence[Member], cluster: Cluster, window: float
) -> float:
    """Requests a minute, counted once every agent has started. Busy ones also send."""
    with ExitStack() as stack:
        ended = [stack.enter_context(_agent(agent, m, _SLOW_TOOL_CALL)) for m in members]
        # Each makes a request as it starts, which is not the cost of keeping watch. However busy
        # the machine, they have started when a command that began after them has ended.
        run(*teams.command_of(members[0], "list"))
        time.sleep(min(window, 10))
        before, start = teams.connections(cluster), time.perf_counter()
        with ThreadPoolExecutor(len(members)) as threads:
            sends = []
            for number, member in enumerate(members if agent == _BUSY else ()):
                if (due := number * _SENDS_EVERY / len(members)) < window:
                    time.sleep(max(0, start + due - time.perf_counter()))
                    sends.append(threads.submit(run, *teams.sending(member)))
            time.sleep(max(0, start + window - time.perf_counter()))
            rate = (teams.connections(cluster) - before) * 60 / (time.perf_counter() - start)
            for send in sends:
                send.result()
        if any(has_ended() for has_ended in ended):
            raise HarnessError(f"{agent} ended, though no mail came")
        if not rate:
            raise HarnessError(f"{agent} made no request in {window:g} s")
    return rate


@contextmanager
def _agent(kind: str, member: Member, pause: float = _TOOL_CALL) -> Iterator[Callable[[], bool]]:
    """Start an agent. Yields a test of whether it has been told of mail."""
    hook = teams.command_of(member, "hook")
    if kind != _WAIT:
        run(*hook, stdin=hook_event("SessionStart"))
    if kind == _BUSY:
        stop = threading.Event()

        def use_tools() -> None:
            while not stop.wait(pause):
                if said := Program(*hook).finish(hook_event("PostToolUse"))[1]:
                    if "systemMessage" in said:
                        raise HarnessError(f"a hook reported a problem: {said}")
                    return

        with ThreadPoolExecutor() as threads:
            working = threads.submit(use_tools)
            try:
                yield working.done
            finally:
                stop.set()
            working.result()
        return

    words, success = (("wait", "--timeout", "3600"), 0) if kind == _WAIT else (("hook", "idle"), 2)
    with subprocess.Popen(
        teams.command_of(member, *words),
        env=os.environ | {"CLAUDE_CODE_ENTRYPOINT": "cli"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(hook_event("Stop"))
            process.stdin.close()
            yield lambda: process.poll() is not None
            if process.poll() not in (None, success):
                raise HarnessError(f"{kind} failed: {process.stdout.read().decode()}")
        finally:
            process.terminate()


def _until(happened: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not happened() and time.monotonic() < deadline:
        time.sleep(0.01)
    return happened()
