"""The library: what one fsynced send costs, from each client, and what many at once share."""

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import pygit2
import trio
from pygit2.enums import FileMode

from pibmo_relay import Relay, open_relay
from pibmo_relay.model.layout import volume_root
from stress.benchmarks.bench import Bench, Clone
from stress.benchmarks.programs import LibraryProgram
from stress.benchmarks.scale.operations import small_body
from stress.benchmarks.scale.traffic import READER, WRITER
from stress.benchmarks.timing import Sample, interleave
from stress.format import message_files
from stress.git import BRANCH, git
from stress.history import Request

SENDERS = 64


def throughput(bench: Bench) -> None:
    def fresh(per_message: Callable[[Clone], float]) -> Sample:
        # A copy for each sample, so that every one starts with the newest volume equally full.
        with bench.clones(bench.small) as (clone,):
            git(clone.path, "remote", "remove", "origin")
            return Sample(per_message(clone))

    alone = 15 * bench.repeats
    rivals = {
        "many": partial(fresh, lambda clone: trio.run(_send, SENDERS, bench.repeats, clone)),
        "one": partial(fresh, lambda clone: trio.run(_send, 1, alone, clone)),
        "bare": partial(fresh, partial(_commit_barely, alone)),
    }
    many, one, bare = (s.seconds for s in interleave(rivals, bench.few, warm_up=False).values())
    results = bench.results
    results.at_least(15, f"{SENDERS} concurrent senders, against one", "/s", 1 / many, 1 / one)
    results.at_least(650, f"{SENDERS} concurrent senders (an aim)", "/s", 1 / many)
    results.at_most(2, "One sender, against a bare fsynced pygit2 commit", "s", one, bare)


def clients(bench: Bench) -> None:
    """A send under asyncio and from blocking code, against one under trio. Each has a process."""
    names = ("trio", "asyncio", "blocking")
    for remote in ("a path remote", "no remote"):
        with bench.clones(*[bench.small] * len(names)) as clones, ExitStack() as running:
            rivals = {}
            for name, clone in zip(names, clones, strict=True):
                if remote == "no remote":
                    git(clone.path, "remote", "remove", "origin")
                program = LibraryProgram(clone.path, READER, name)
                running.callback(program.finish)
                mail = {"to": WRITER, "subject": "Timing", **small_body(clone)}
                rivals[name] = partial(program.call, "send", mail)
            found = interleave(rivals, 6 * bench.repeats)
        bench.results.record(f"`send`, {remote}", found)
        for name in names[1:]:
            times = (found[name].seconds, found["trio"].seconds)
            bench.results.at_most(1.1, f"`send`, {name} against trio, {remote}", "s", *times)


async def _send(senders: int, each: int, clone: Clone) -> float:
    body = small_body(clone)["body"]

    async def sender(relay: Relay) -> None:
        for _ in range(each):
            await relay.send(to=WRITER, subject="Timing", body=body)

    async with open_relay(clone.path, READER) as relay:
        await relay.send(to=WRITER, subject="Warming up", body=body)
        start = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for _ in range(senders):
                nursery.start_soon(sender, relay)
        return (time.perf_counter() - start) / (senders * each)


def _commit_barely(messages: int, clone: Clone) -> float:
    pygit2.settings.enable_fsync_gitdir(True)
    repo = pygit2.Repository(str(clone.path))
    author = pygit2.Signature(READER, f"{READER}@pibmo-relay.invalid")
    request = Request("send", READER, (WRITER,), (), "Timing", small_body(clone)["body"])
    root = volume_root(clone.spec.newest_volume)
    start = time.perf_counter()
    for _ in range(messages):
        folders: dict[str, Any] = {}
        for path, data in message_files(request, str(uuid.uuid4())).items():
            *parents, name = (root + path).split("/")
            _descend(folders, parents)[name] = data
        parent = repo.head.peel(pygit2.Commit)
        repo.create_commit(
            BRANCH, author, author, "Send", _add(repo, parent.tree, folders), [parent.id]
        )
    return (time.perf_counter() - start) / messages


def _descend(folder: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return _descend(folder.setdefault(names[0], {}), names[1:]) if names else folder


def _add(repo: pygit2.Repository, tree: Any, files: dict[str, Any]) -> pygit2.Oid:
    builder = repo.TreeBuilder(tree) if tree else repo.TreeBuilder()
    for name, content in files.items():
        if isinstance(content, bytes):
            builder.insert(name, repo.create_blob(content), FileMode.BLOB)
        else:
            below = repo[tree[name].id] if tree and name in tree else None
            builder.insert(name, _add(repo, below, content), FileMode.TREE)
    return builder.write()
