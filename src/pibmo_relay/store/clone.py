"""One clone of a store: opening it, reading its truth, and committing to it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag

from pibmo_relay.events import emit
from pibmo_relay.model.clock import Clock, system_clock
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store import refs
from pibmo_relay.store.changes import Change, describe, unpushed
from pibmo_relay.store.commits import release_packs
from pibmo_relay.store.failures import explained
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Objects, Oid
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction

Notify = Callable[[str], None]

LOCK_PATIENCE = 30.0


def not_a_store(path: Path, why: str) -> RelayError:
    return RelayError(
        "not_a_store",
        f"Not a store: {path} ({why}). Pass --store, set RELAY_STORE_DIR, "
        "or run pibmo-relay-install.",
    )


def open_repository(path: Path) -> pygit2.Repository:
    """The repository at exactly `path`, with fsync on. Raises RelayError if there is none."""
    if not (path / ".git").exists():
        why = "it is not a git checkout" if path.exists() else "there is no such folder"
        raise not_a_store(path, why)
    pygit2.settings.enable_fsync_gitdir(True)
    try:
        repo = pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
    except (pygit2.GitError, OSError) as error:
        raise not_a_store(path, f"libgit2 cannot open it: {error}") from None
    if Path(repo.path, "commondir").exists():
        raise not_a_store(path, "it is a linked worktree")
    return repo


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
        self.reopen()
        self.git_dir = Path(self.repo.path)
        self.state_dir = self.git_dir / "relay"

    def reopen(self) -> None:
        """Drop libgit2's caches, and its hold on packs that have since been deleted."""
        self.repo = open_repository(self.path)
        self.objects = Objects(self.repo, self.clock)

    def ref(self, name: str) -> Oid | None:
        return refs.read_ref(self.repo, name)

    def at(self, commit: Oid | None) -> Snapshot:
        return Snapshot(self.objects, commit)

    def snapshot(self) -> Snapshot:
        """Everything that this clone knows, pushed or not."""
        return self.at(self.ref(refs.LOCAL))

    def base(self) -> Snapshot:
        """The remote branch as last seen; empty if it never was."""
        return self.at(self.ref(refs.BASE))

    def queued(self) -> list[Change]:
        """The flush queue, as far as this clone can tell without fetching."""
        base = self.base()
        return Transaction(base).apply(unpushed(self.snapshot(), base, base, base)).applied

    def descends(self, commit: Oid, ancestor: Oid) -> bool:
        return commit == ancestor or self.repo.descendant_of(commit, ancestor)

    @contextmanager
    def commit_lock(self) -> Iterator[None]:
        """Guards `refs/relay/*` and the writing of commits. Never hold it across the network."""
        with FileLock(self.state_dir / "commit.lock").held(self.patience, self.tick):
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
            commit = tx.write(f"Record {describe(tx.applied)}")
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

    def fetch_url(self, remote: str) -> str | None:
        """The remote's URL as configured, before any `insteadOf`; None if there is no such one."""
        return next(self.repo.config.get_multivar(f"remote.{remote}.url"), None)

    def push_url(self, remote: str) -> str:
        found = self.repo.remotes[remote]
        return found.push_url or found.url or ""

    def touch(self, name: str) -> None:
        """Record on this machine that something happened now."""
        now = self.clock().timestamp()
        (self.state_dir / name).touch()
        with suppress(PermissionError):  # Only a file's owner may choose its time.
            os.utime(self.state_dir / name, (now, now))

    def age(self, name: str) -> float | None:
        """Seconds since `touch(name)`, or None if it was never called."""
        try:
            return abs(self.clock().timestamp() - os.stat(self.state_dir / name).st_mtime)
        except FileNotFoundError:
            return None
