"""What one member meets with nobody in the way: commands over SSH, an exchange, a dead remote."""

import json
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory

import trio

from stress.benchmarks import teams
from stress.benchmarks.bench import Bench
from stress.benchmarks.programs import McpProgram
from stress.benchmarks.timing import Program, Sample, interleave, run
from stress.clients.reference import ReferenceLoop
from stress.cluster import Cluster, Member
from stress.format import ELDER
from stress.git import HarnessError, git
from stress.history import Request
from stress.remotes import Transport

_LOOP, _SHARED_LOOP = "The reference loop", "The reference loop, on a shared connection"
_CURRENT, _BEHIND = "`send`, clone current", "`send`, clone behind"
_READ = "`read` of a message that is here"


def over_ssh(bench: Bench) -> None:
    with TemporaryDirectory(dir="/tmp") as sockets:
        teams.with_teams(Transport.SSH, 3, partial(_over_ssh, bench, sockets))


def _over_ssh(bench: Bench, sockets: str, cluster: Cluster) -> None:
    ours, plain, sharing = cluster.members
    ssh = git(sharing.store, "config", "core.sshCommand")
    options = f"-o ControlMaster=auto -o ControlPersist=120 -o ControlPath={sockets}/loop"
    git(sharing.store, "config", "core.sshCommand", f"{ssh} {options} -o SendEnv=GIT_PROTOCOL")

    def untimed(prepare: Callable[[], object]) -> None:
        teams.set_delay(cluster, 0)
        prepare()
        teams.set_delay(cluster, teams.ROUND_TRIP)

    def loop(member: Member) -> Sample:
        untimed(partial(git, member.store, "pull", "--quiet", "--rebase"))
        return loop_send(ReferenceLoop(member.store), member.role, ELDER)

    def send(*, behind: bool = False) -> Sample:
        untimed(partial(teams.catch_up, ours))
        if behind:
            teams.arrive(cluster, plain.role)
        return run(*teams.sending(ours))

    def read() -> Sample:
        message_id = teams.arrive(cluster, ours.role)
        untimed(partial(teams.catch_up, ours))
        return run(*teams.command_of(ours, "read", message_id))

    def send_on_a_new_connection() -> Sample:
        # The agent's socket is part of a connection's name.
        return run("env", f"SSH_AUTH_SOCK={sockets}/{uuid.uuid4()}", *teams.sending(ours))

    rivals: dict[str, Callable[[], Sample]] = {
        _LOOP: partial(loop, plain),
        _SHARED_LOOP: partial(loop, sharing),
        _CURRENT: send,
        _BEHIND: partial(send, behind=True),
        _READ: read,
    }
    found = interleave(rivals, bench.repeats)
    untimed(partial(teams.catch_up, ours))
    with teams.git_calls() as calls:
        run(*teams.sending(ours))
    found |= interleave({"`send`, no connection yet": send_on_a_new_connection}, bench.few, False)

    results = bench.results
    for name, sample in found.items():
        results.record(name, {f"SSH, {teams.ROUND_TRIP} ms": sample})
    for name, bound in ((_CURRENT, 3), (_BEHIND, 2), (_READ, 3)):
        measure = f"The reference loop's send, against CLI {name}"
        results.at_least(bound, measure, "s", found[_LOOP].seconds, found[name].seconds)
    if "push" not in calls:
        raise HarnessError("git's trace shows no push, so it cannot count them")
    results.at_most(1, f"Calls to the remote by {_CURRENT}, its push included", "", len(calls))


def loop_send(loop: ReferenceLoop, role: str, to: str) -> Sample:
    start = time.perf_counter()
    if (
        trio.run(loop.send, Request("send", role, (to,), (), "Ready", teams.BODY)).delivery
        != "pushed"
    ):
        raise HarnessError("the reference loop did not push")
    return Sample(time.perf_counter() - start)


def exchange(bench: Bench) -> None:
    """A question and its answer through MCP, until both servers have stopped."""

    def work(cluster: Cluster) -> None:
        for member in cluster.members:
            run(*teams.sending(member))  # Or the asker is warned that nobody may be there.
        teams.catch_up(cluster.members[0])
        with teams.git_calls() as calls, ThreadPoolExecutor() as threads:
            asker, answerer = (McpProgram(m.store, m.role) for m in cluster.members)
            try:
                to = [cluster.members[1].role]
                asked = threads.submit(asker.use, "send", to=to, subject="?", body="?", wait=30)
                (question,) = answerer.use("wait")["messages"]
                answerer.use("read", id=question["id"])
                answerer.use("reply", id=question["id"], body=teams.BODY)
                asked.result()
            finally:
                for server in (asker, answerer):
                    server.finish()
        measure = "Pushes for a question and its answer through MCP"
        bench.results.at_most(3, measure, "", calls.count("push"))

    teams.with_teams(Transport.DAEMON, 2, work)


def silent_remote(bench: Bench) -> None:
    def work(cluster: Cluster) -> None:
        (member,) = cluster.members
        teams.catch_up(member)
        member.link.outage = "silence"

        def send(*options: str) -> Sample:
            program = Program(*teams.sending(member), "--json", *options, expected="")
            sample, said = program.finish()
            if json.loads(said)["delivery"] != "queued":
                raise HarnessError(f"a send to a silent remote said {said}")
            return sample

        send("--timeout", "3")
        measure = "`send` to a remote that never answers, when the last try just failed"
        bench.results.at_most(3, measure, "s", send().seconds)

    teams.with_teams(Transport.DAEMON, 1, work)
