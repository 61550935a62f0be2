"""The refs that pibmo-relay keeps in a clone, and moving one safely."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

import pygit2

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store.objects import Oid

# The truth: everything that this clone knows.
LOCAL = "refs/relay/local"
# The remote's tip as last seen, which LOCAL is built on.
BASE = "refs/relay/base"
# The commit that HEAD had when it was last looked at. Any other is a person's work.
SEEN_HEAD = "refs/relay/head"
# Each fetch writes under a new name here, so a dead or lingering one locks nobody out.
FETCHES = "refs/relay/fetches"
# Commits kept for people to recover things from. They are never pushed.
CONFLICTS = "refs/relay/conflicts"
SET_ASIDE = "refs/relay/set-aside"

# git holds a ref's lock file for microseconds, and `git gc` takes ours to pack them.
_LOCK_IS_STALE_AFTER = 2.0


def read_ref(repo: pygit2.Repository, name: str) -> Oid | None:
    """The commit that `name` leads to, or None if there is no such ref."""
    try:
        target = repo.lookup_reference(name).resolve().target
    except KeyError:
        return None
    if not isinstance(target, Oid):
        raise DamagedError(f"{name} names no commit")
    return target


def move_ref(repo: pygit2.Repository, name: str, new: Oid | None, old: Oid | None) -> None:
    """Move `name` from `old` to `new`, where None means absent. Hold the ref's `flock` for this.

    Since no other pibmo-relay can be here, a lock file that stays is a dead one's, and is removed.
    """
    if new == old:
        return None
    started = time.time()
    while True:
        try:
            _flush_drive(repo, name)
            _swap(repo, name, new, old)
            return _flush_drive(repo, name)
        except (OSError, pygit2.GitError) as error:
            waited = time.time() - started
            if "lock" not in str(error) or waited > 2 * _LOCK_IS_STALE_AFTER:
                raise
        _clear_stale_lock(repo, name, waited)
        time.sleep(0.01)


def _clear_stale_lock(repo: pygit2.Repository, name: str, waited: float) -> None:
    """Remove the lock file of `name` if it is old, or we have `waited` long for it."""
    lock = Path(repo.path, f"{name}.lock")
    with suppress(FileNotFoundError):
        if max(waited, time.time() - lock.stat().st_mtime) > _LOCK_IS_STALE_AFTER:
            lock.unlink()
            emit("lock.cleared", ref=name)


def _flush_drive(repo: pygit2.Repository, name: str) -> None:
    """On macOS fsync stops at the drive's cache, which could also put a ref before its objects."""
    if name == LOCAL and (command := getattr(fcntl, "F_FULLFSYNC", None)):
        with suppress(OSError), open(os.path.join(repo.path, "HEAD"), "rb") as file:
            fcntl.fcntl(file, command)  # A network volume refuses, and has only fsync.


def _swap(repo: pygit2.Repository, name: str, new: Oid | None, old: Oid | None) -> None:
    ref = repo.references.get(name)
    if (None if ref is None else ref.target) != old:
        raise RelayError("ref_moved", f"Another program moved {name} just now. Try again.")
    if ref is None:
        assert new is not None
        repo.references.create(name, new)
    elif new is None:
        ref.delete()
    else:
        ref.set_target(new, "pibmo-relay")
