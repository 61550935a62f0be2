"""Replacing damaged objects with the remote's copies."""

from contextlib import suppress
from pathlib import Path

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.clone import Notify
from pibmo_relay.store.failures import explained
from pibmo_relay.store.salvage import remove_damaged_objects
from pibmo_relay.store.scratch import scratch_repository, sources
from pibmo_relay.sync.git_transport import FETCH
from pibmo_relay.sync.process import run_remote_git
from pibmo_relay.sync.transport import Flow

RECENT = 20
"""Commits. What a crash damages was written last, so these are nearly always enough."""


async def repair_objects(path: Path, notify: Notify, timeout: float, *, depth: int | None) -> None:
    """Set damaged loose objects aside, and download our branch's last `depth` commits again."""
    git_dir = path / ".git"
    with explained(path):
        damaged = await trio.to_thread.run_sync(remove_damaged_objects, git_dir)
        if damaged:
            notify(f"Set {damaged} damaged git objects aside, in {git_dir}/relay/damaged.")
        for remote, branch in await trio.to_thread.run_sync(sources, path):
            # Into an empty repository, since this one would tell the remote that it has it all.
            with (
                suppress(RelayError),
                trio.move_on_after(timeout),
                scratch_repository(path) as scratch,
            ):
                command = [
                    *(f"--git-dir={scratch}", "-c", f"include.path={git_dir}/config", *FETCH),
                    *("--keep", *([f"--depth={depth}"] if depth else []), remote),
                    f"+refs/heads/{branch}:refs/again/tip",
                    f"+refs/relay/parked/{branch}/*:refs/again/parked/*",
                ]
                await run_remote_git(path, command, Flow(timeout, timeout))
    emit("objects.repaired", damaged=damaged, depth=depth)
