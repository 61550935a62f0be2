"""A client in a process of its own.

libgit2 holds the interpreter's lock while it waits for the disk, so members in one process take
turns at what real members do side by side. That is no matter to the checker, but it is to a clock.
"""

import gc
import multiprocessing
import os
import pkgutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import trio

import pibmo_relay
from stress.clients import Clock, OpenClient
from stress.history import Outcome, Request


class Apart:
    """Passes on one request at a time."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    async def perform(self, request: Request) -> Outcome:
        self._pipe.send(request)
        outcome: Outcome = await _receive(self._pipe)
        return outcome


@asynccontextmanager
async def open_apart(inner: OpenClient, store: Path, role: str, *_: object) -> AsyncIterator[Apart]:
    """Open `inner` in a new process, which ends when this one stops talking to it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "stress.clients.library", *_engine_modules()])
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(theirs, inner, store, role, dict(os.environ)))
    with theirs:
        process.start()
    try:
        with ours:
            await _receive(ours)
            yield Apart(ours)
    finally:
        with trio.CancelScope(shield=True):
            await trio.lowlevel.wait_readable(process.sentinel)
        process.join()
        process.close()


def _engine_modules() -> list[str]:
    """Many load on first use, which would put each member's start-up into its first send."""
    names = (module.name for module in pkgutil.walk_packages(pibmo_relay.__path__, "pibmo_relay."))
    return [name for name in names if name.split(".")[1] in ("mailbox", "model", "store", "sync")]


def _main(
    pipe: Connection, inner: OpenClient, store: Path, role: str, environment: dict[str, str]
) -> None:
    async def serve() -> None:
        async with inner(store, role, Clock(), lambda line: None) as client:
            with suppress(EOFError, ConnectionError):
                pipe.send("ready")
                while True:
                    pipe.send(await client.perform(await _receive(pipe)))

    # Or the first collection would copy every page that the fork shares.
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    trio.run(serve)


async def _receive(pipe: Connection) -> Any:
    await trio.lowlevel.wait_readable(pipe)
    return pipe.recv()
