"""One clone of a store: opening it, reading its truth, and committing to it."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

import pygit2

from pibmo_relay.events import emit
from pibmo_relay.model.clock import Clock, system_clock
from pibmo_relay.store import refs
from pibmo_relay.store.failures import explained
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Objects, Oid
from pibmo_relay.store.repository import open_repository
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.store.binding import bind, bind_new
lazy from pibmo_relay.store.changes import Change, describe, unpushed
lazy from pibmo_relay.store.commits import release_packs
lazy from pibmo_relay.store.transaction import Transaction
lazy from pibmo_relay.store.upstream import Upstream, find_upstream

type Notify = Callable[[str], None]

LOCK_PATIENCE = 30.0


class Store:
    """A clone, for one thread at a time. `notify` receives each thing that a user should hear.

    Raises RelayError if `path` is not a repository. `adopt.open_store` also checks what is in it.
    """

    def __init__(
        self,
        path: Path,
        notify: Notify,
        patience: float = LOCK_PATIENCE,
        clock: Clock = system_clock,
    ) -> None:
        self.path = path
        self.clock = clock
        self.notify = notify
        self.patience = patience
        # Called while waiting for the commit lock, so that an async caller can cancel the wait.
        self.tick: Callable[[], None] | None = None
        self._remotes: tuple[object, bool] = (None, False)
        self._packs: set[str] = set()
        self.reopen()
        self.git_dir = Path(self.repo.path)
        self.state_dir = self.git_dir / "relay"
        self._commit_lock = self.state_dir / "commit.lock"

    def reopen(self) -> None:
        """Drop libgit2's caches, and its hold on packs that have since been deleted."""
        self.repo = open_repository(self.path)
        self.objects = Objects(self.repo, self.clock)
        self.at = lru_cache(maxsize=4)(partial(Snapshot, self.objects))
        self._queued: tuple[object, list[Change]] = (None, [])

    def let_go(self) -> None:
        """Reopen if a repack has deleted a pack since the last call, which we may hold open."""
        packs = set(os.listdir(f"{self.git_dir}/objects/pack"))
        if not self._packs or self._packs - packs:
            self.reopen()
        if self._packs - packs:
            gc.collect()  # A Repository refers to itself, so nothing else closes its packs.
        self._packs = packs

    def ref(self, name: str) -> Oid | None:
        return refs.read_ref(self.repo, name)

    def snapshot(self) -> Snapshot:
        """Everything that this clone knows, pushed or not."""
        return self.at(self.ref(refs.LOCAL))

    def base(self) -> Snapshot:
        """The remote branch as last seen; empty if it never was."""
        return self.at(self.ref(refs.BASE))

    def queued(self) -> list[Change]:
        """The flush queue, as far as this clone can tell without fetching."""
        state = (self.ref(refs.BASE), self.ref(refs.LOCAL))
        if self._queued[0] != state:
            base, local = map(self.at, state)
            self._queued = state, Transaction(base).apply(unpushed(local, base, base, base)).applied
        return self._queued[1]

    def upstream(self) -> Upstream | None:
        """None if the clone has no remote. Raises RelayError if it has only the wrong ones."""
        return find_upstream(self.repo, self.snapshot().roster)

    def fork(self, one: Oid | None, other: Oid | None) -> Oid | None:
        """The latest commit that both come from, if this clone has one."""
        return self.repo.merge_base(one, other) if one and other else None

    def descends(self, commit: Oid, ancestor: Oid) -> bool:
        return commit == ancestor or self.repo.descendant_of(commit, ancestor)

    @contextmanager
    def commit_lock(self) -> Iterator[None]:
        """Guards `refs/relay/*` and the writing of commits. Never hold it across the network."""
        with FileLock(self._commit_lock).held(self.patience, self.tick):
            yield
            release_packs(self.git_dir)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commit what the block adds, fsynced, unless it raises."""
        with explained(self.path), self.commit_lock():
            emit("commit.locked")
            tx = Transaction(self.snapshot())
            yield tx
            self.commit(tx)

    def commit(self, tx: Transaction) -> None:
        """Publish a transaction that was begun on the local ref under the commit lock."""
        if tx.files:
            (bind_new if self.has_remote() else bind)(tx)
            commit = tx.write(f"Record {describe(tx.applied) or 'leases'}")
            emit("commit.written", commit=str(commit), changes=len(tx.applied))
            refs.move_ref(self.repo, refs.LOCAL, commit, tx.snapshot.commit)
            emit("commit.published", commit=str(commit))

    def keep(self, family: str, commit: Oid) -> str:
        """Keep `commit` reachable under `family`, outside the queue. Returns the ref's name."""
        name = f"{family}/{commit}"
        refs.move_ref(self.repo, name, commit, self.ref(name))
        return name

    def refs_under(self, family: str) -> list[str]:
        return [name for name in self.repo.references if name.startswith(f"{family}/")]

    def remotes(self) -> list[str]:
        return [name for name in self.repo.remotes.names() if name]

    def has_remote(self) -> bool:
        """Safe in any thread, and remembered while the config stands, since every write asks."""
        config = os.stat(f"{self.git_dir}/config")
        stamp = (config.st_ino, config.st_mtime_ns)
        if self._remotes[0] != stamp:
            self._remotes = stamp, any(open_repository(self.path).remotes.names())
        return self._remotes[1]

    def is_shallow(self) -> bool:
        return bool(self.repo.is_shallow)

    def time_of(self, commit: Oid) -> float:
        """When a commit was made, by its maker's clock. 0 if it is no commit."""
        return getattr(self.repo.get(commit), "commit_time", 0)

    def fetch_url(self, remote: str) -> str | None:
        """The remote's URL as configured, before any `insteadOf`; None if there is no such one."""
        return next(self.repo.config.get_multivar(f"remote.{remote}.url"), None)

    def own_config(self) -> pygit2.Config:
        """The clone's settings, without the user's and the system's."""
        return pygit2.Config(str(self.git_dir / "config"))

    def touch(self, name: str, when: float | None = None) -> None:
        """Record on this machine that something happened, by default now. It is only a hint."""
        now = self.clock().timestamp() if when is None else when
        with suppress(OSError):  # The disk may be full, and only its owner may set a file's time.
            (path := self.state_dir / name).touch()
            os.utime(path, (now, now))

    def forget(self, name: str) -> None:
        with suppress(OSError):
            (self.state_dir / name).unlink()

    def time_touched(self, name: str) -> float | None:
        try:
            return os.stat(f"{self.state_dir}/{name}").st_mtime
        except FileNotFoundError:
            return None

    def age(self, name: str) -> float | None:
        """Seconds since `touch(name)`, or None if it was never called."""
        touched = self.time_touched(name)
        return None if touched is None else abs(self.clock().timestamp() - touched)
