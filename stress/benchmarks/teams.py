"""Teams behind a slow link, for measures that run real commands and so block."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from unittest import mock

import trio

from stress.benchmarks.programs import command
from stress.benchmarks.scale.build import append
from stress.benchmarks.timing import Sample, Word, run
from stress.clients.reference import ReferenceLoop
from stress.cluster import Cluster, Member, open_cluster
from stress.format import ELDER, message_files
from stress.git import workspace
from stress.history import Request
from stress.plan import Plan
from stress.remotes import Transport

ROUND_TRIP = 50
"""In milliseconds."""
BODY = "The tests pass, and the branch is ready for review. " * 8


def with_teams(transport: Transport, members: int, *works: Callable[[Cluster], None]) -> None:
    """Run `works` side by side, each in a thread and with a remote and plain clones of its own."""

    async def one(root: Path, work: Callable[[Cluster], None]) -> None:
        plan = Plan(members=members, transport=transport)
        async with open_cluster(root, plan, ReferenceLoop.open) as cluster:
            set_delay(cluster, ROUND_TRIP)
            await trio.to_thread.run_sync(work, cluster)

    async def everyone(root: Path) -> None:
        async with trio.open_nursery() as nursery:
            for number, work in enumerate(works):
                (root / str(number)).mkdir()
                nursery.start_soon(one, root / str(number), work)

    with workspace() as root:
        trio.run(everyone, root)


def set_delay(cluster: Cluster, milliseconds: float) -> None:
    for link in cluster.remote.links:
        link.round_trip = milliseconds / 1000


def connections(cluster: Cluster) -> int:
    """So far. Over `git://`, each is one request."""
    return sum(link.connections for link in cluster.remote.links)


def command_of(member: Member, name: str, *words: Word) -> tuple[Word, ...]:
    return command(member.store, member.role, name, *words)


def sending(member: Member) -> tuple[Word, ...]:
    return command_of(member, "send", "--to", ELDER, "--subject", "Ready", "--body", BODY)


def catch_up(member: Member) -> Sample:
    return run(*command_of(member, "flush"))


def arrive(cluster: Cluster, to: str) -> str:
    """Put a message on the branch, as if someone had just pushed it. Returns its id."""
    message_id = str(uuid.uuid4())
    files = message_files(Request("send", ELDER, (to,), (), "News", BODY), message_id)
    append(cluster.remote.bare, ELDER, datetime.now(UTC), files)
    return message_id


@contextmanager
def git_calls() -> Iterator[list[str]]:
    """After the block, holds each `push`, `fetch` and `ls-remote` that its programs ran."""
    calls: list[str] = []
    with NamedTemporaryFile("r") as trace, mock.patch.dict(os.environ, GIT_TRACE=trace.name):
        yield calls
        calls += re.findall(r"built-in: git (push|fetch|ls-remote) ", trace.read())
