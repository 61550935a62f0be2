"""The sync that outlives a command: a hook's poll, or a transfer too long for a deadline."""

import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.libgit2 import load_without_certificates
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.notices import keep_notice
from pibmo_relay.sync.locks import holding
from pibmo_relay.sync.policy import Policy
lazy from pibmo_relay.sync import watcher
lazy from pibmo_relay.sync.replica import open_replica
lazy from pibmo_relay.sync.runtime import Runtime

# Only silence ends a transfer here.
_POLICY = Policy(rounds=4, timeout=math.inf, read_timeout=math.inf)
_PATIENCE = 5.0


async def sync(path: Path, runtime: Runtime, polled: Callable[[], None] = lambda: None) -> None:
    """Poll, call `polled`, and push what is due. Of each, a clone runs one at a time."""
    runtime = replace(runtime, background=lambda _: None)
    async with open_replica(path, partial(keep_notice, path), _POLICY, runtime=runtime) as replica:
        state = replica.store.state_dir
        async with holding(FileLock(state / "background-poll.lock"), _PATIENCE):
            abandoned = await watcher.poll(replica)
        polled()
        if not replica.failure():
            with suppress(RelayError):
                async with holding(FileLock(state / "background-push.lock"), 0):
                    await watcher.push_what_is_due(replica, abandoned)
        await replica.query(lambda _: None)


def _close_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    load_without_certificates()
    with suppress(RelayError):
        trio.run(sync, Path(sys.argv[1]), Runtime(), _close_stdout)
