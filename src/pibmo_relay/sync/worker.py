"""Running blocking store work from trio, one call at a time, and mending damage on the way."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.git import run_git
from pibmo_relay.store.salvage import remove_damaged_objects
from pibmo_relay.sync.process import run_remote_git
from pibmo_relay.sync.transport import FETCH

T = TypeVar("T")


class Worker:
    """The one way in to a Store, whose repository serves one thread at a time."""

    def __init__(self, store: Store, timeout: float) -> None:
        self.store = store
        self._timeout = timeout
        self._turn = trio.Lock()
        store.tick = trio.from_thread.check_cancelled

    async def call(self, work: Callable[[], T]) -> T:
        """Run `work` in a thread. It runs once more if it met damaged objects, after a repair.

        Once started it is not interrupted, except while it waits for a lock.
        """

        def explained_work() -> T:
            with explained(self.store.path):
                return work()

        async with self._turn:
            try:
                return await trio.to_thread.run_sync(explained_work)
            except DamagedError:
                await self._repair()
            return await trio.to_thread.run_sync(explained_work)

    async def repair(self) -> None:
        async with self._turn:
            await self._repair()

    async def _repair(self) -> None:
        await repair_objects(self.store.path, self.store.notify, self._timeout)
        self.store.reopen()


async def repair_objects(path: Path, notify: Notify, timeout: float) -> None:
    """Set damaged loose objects aside, and download again whatever the remotes have."""
    git_dir = path / ".git"
    with explained(path):
        damaged = await trio.to_thread.run_sync(remove_damaged_objects, git_dir)
        if damaged:
            notify(f"Set {damaged} damaged git objects aside, in {git_dir}/relay/damaged.")
        remotes = await trio.to_thread.run_sync(run_git, path, "remote")
        for remote in remotes.stdout.split():
            with suppress(RelayError), trio.move_on_after(timeout):
                await _download_again(path, remote)
    emit("objects.repaired", damaged=damaged)


async def _download_again(path: Path, remote: str) -> None:
    # Into an empty repository, since this one would tell the remote that it has everything.
    packs = path / ".git" / "objects" / "pack"
    with TemporaryDirectory(prefix="tmp_relay_", dir=packs) as scratch:
        await run_remote_git(Path(scratch), "init", "--bare", "--template=", "--object-format=sha1")
        await run_remote_git(
            path,
            f"--git-dir={scratch}",
            *("-c", f"include.path={path}/.git/config"),
            *FETCH,
            "--keep",
            remote,
            "+refs/heads/*:refs/again/heads/*",
            "+refs/relay/parked/*:refs/again/parked/*",
        )
        for suffix in ("pack", "idx"):
            for file in await trio.Path(scratch).glob(f"objects/pack/*.{suffix}"):
                shutil.move(file, packs / file.name)
