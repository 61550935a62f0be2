"""The working tree: a derived view of the mail, there for `cat` and `grep`."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ROSTER_FILE
from pibmo_relay.model.roster import MAX_ROSTER
from pibmo_relay.store import refs
from pibmo_relay.store.adopt import adopt_head, uncommitted_roster_edit
from pibmo_relay.store.clone import Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.files import read_text, write_atomically
from pibmo_relay.store.git import run_git
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.store.worktree import update_files

# Each refresh rewrites git's index, which has about four entries for a message that is not bound.
MAX_UNBOUND = 10_000
_PERSON_IS_BUSY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def checkout_branch(store: Store) -> str | None:
    """The ref that refreshing moves, or None while a person has taken the checkout elsewhere."""
    wanted = f"refs/heads/{store.snapshot().roster.branch}"
    busy = any((store.git_dir / name).exists() for name in _PERSON_IS_BUSY)
    current = store.repo.lookup_reference("HEAD").target
    ours = store.repo.head_is_unborn or current == wanted or current == _former_branch(store)
    return wanted if ours and not busy else None


def _former_branch(store: Store) -> str | None:
    """The branch that the roster named when it was last checked out."""
    roster = store.at(store.ref("HEAD")).sound_roster
    return f"refs/heads/{roster.branch}" if roster else None


def checkout_is_behind(store: Store) -> bool:
    tracking = _tracking_ref(store)
    behind = store.ref("HEAD") != store.ref(refs.LOCAL) or (
        tracking is not None and store.ref(tracking) != store.ref(refs.BASE)
    )
    return behind and checkout_branch(store) is not None


def refresh_checkout(
    store: Store, patience: float, *, timeout: float = math.inf, whole: bool = False
) -> None:
    """Bring the files, git's index and then the branch up to the local ref. Raises RelayError.

    It waits `patience` seconds for another refresh, and stops after `timeout`; the next one goes
    on from there. `whole` also restores files that are missing or empty.

    The branch moves last. Otherwise new mail would show as staged deletions, and a person's
    `git commit -a` would delete it.
    """
    with explained(store.path):
        if not (whole or checkout_is_behind(store)):
            return
        lock = FileLock(store.state_dir / "checkout.lock")
        with _limited(store, timeout) as tick, lock.held(patience, tick):
            if lock.holder_died:
                for name in ("index.lock", "HEAD.lock"):
                    (store.git_dir / name).unlink(missing_ok=True)
            head = adopt_head(store)
            target, branch = store.snapshot(), checkout_branch(store)
            if branch and (whole or head != target.commit):
                _check_size(target)
                # Its files would otherwise pass for a person's, being of neither commit.
                if unfinished := _unfinished(store):
                    _advance(store, branch, store.at(head), store.at(unfinished), tick, whole)
                _advance(store, branch, store.at(unfinished or head), target, tick, whole)
                if not target.folder("volumes"):
                    _make_mailboxes(store, target)
            if tracking := _tracking_ref(store):
                # A push beside us moves this ref too, and it is only there for people.
                with suppress(RelayError):
                    refs.move_ref(store.repo, tracking, store.ref(refs.BASE), store.ref(tracking))


@contextmanager
def _limited(store: Store, timeout: float) -> Iterator[Callable[[], None]]:
    """Yields a function that raises after `timeout`, and has the commit lock obey it too."""
    started, outer = store.clock(), store.tick

    def tick() -> None:
        if outer:
            outer()
        if (store.clock() - started).total_seconds() >= timeout:
            raise RelayError("unfinished", "Time ran out. The next command goes on with them.")

    store.tick = tick
    try:
        yield tick
    finally:
        store.tick = outer


def _tracking_ref(store: Store) -> str | None:
    roster = store.snapshot().roster
    known = roster.remote in store.remotes() and store.ref(refs.BASE)
    return f"refs/remotes/{roster.remote}/{roster.branch}" if known else None


def _check_size(target: Snapshot) -> None:
    counts = map(target.message_count, target.loose_volumes)
    if any(total > MAX_UNBOUND for total in accumulate(counts)):
        raise RelayError(
            "unbound",
            f"Over {MAX_UNBOUND:,} messages are not yet in bound volumes. "
            "Run `pibmo-relay upgrade`.",
        )


def _unfinished(store: Store) -> Oid | None:
    """The commit that a refresh was on its way to when it failed or died."""
    names = re.findall("[0-9a-f]{40}", read_text(store.state_dir / "refreshing"))
    return Oid(hex=names[-1]) if names and names[-1] in store.repo else None


def _advance(
    store: Store, branch: str, head: Snapshot, to: Snapshot, tick: Callable[[], None], whole: bool
) -> None:
    begun = store.state_dir / "refreshing"
    if whole or head.tree != to.tree:
        if head.blob(ROSTER_FILE) != to.blob(ROSTER_FILE):
            _update_roster_file(store, to)
        write_atomically(begun, str(to.commit).encode())
        _end_sparse_checkout(store)
        update_files(store, head.tree, to.tree, tick, whole=whole)
    emit("checkout.updated", commit=str(to.commit))
    _move_branch(store, branch, head.commit, to.commit)
    begun.unlink(missing_ok=True)


def _update_roster_file(store: Store, to: Snapshot) -> None:
    """Replace team.json, however it is laid out, unless it says something of a person's."""
    path = store.path / ROSTER_FILE
    try:
        wanted = to.read(ROSTER_FILE, MAX_ROSTER)
    except ValueError:
        wanted = None
    with suppress(OSError):
        if path.stat().st_size <= MAX_ROSTER and path.read_bytes() == wanted:
            return
    # If HEAD moved on under this edit, committing it would undo the other member's change.
    if uncommitted_roster_edit(store):
        raise RelayError(
            "roster_edited",
            "team.json has an edit here and has also changed elsewhere. Commit or undo the edit.",
        )
    if wanted and path.is_file():
        write_atomically(path, wanted)


def _end_sparse_checkout(store: Store) -> None:
    """Release 0.1.0 checked out two volumes. With no index, the refresh adds all the rest."""
    cone = store.state_dir / "cone"
    if cone.exists():
        for key in ("core.sparseCheckout", "index.sparse"):
            run_git(store.path, "config", "--worktree", key, "false")
        (store.git_dir / "index").unlink(missing_ok=True)
        for name in store.refs_under("refs/relay/shortcuts"):  # It kept these for the rest.
            refs.move_ref(store.repo, name, None, store.ref(name))
        cone.unlink()


def _move_branch(store: Store, branch: str, old: Oid | None, new: Oid | None) -> None:
    # Under the commit lock, so that nobody sees HEAD move and takes it for a person's work.
    with store.commit_lock():
        switching = store.repo.lookup_reference("HEAD").target != branch
        refs.move_ref(store.repo, branch, new, store.ref(branch) if switching else old)
        if switching:
            store.repo.set_head(branch)
        refs.move_ref(store.repo, refs.SEEN_HEAD, new, store.ref(refs.SEEN_HEAD))
    emit("checkout.moved", commit=str(new))


def _make_mailboxes(store: Store, target: Snapshot) -> None:
    """git holds no empty folders, so each checkout makes its own."""
    root = store.path.resolve()
    for role in target.roster.addressable:
        for box in ("inbox", "sent"):
            folder = root / "roles" / role / box
            if not os.path.lexists(folder) and _has_no_link(folder):
                with suppress(OSError):  # Another member's file may be in the way.
                    folder.mkdir(parents=True)


def _has_no_link(path: Path) -> bool:
    return os.path.realpath(path) == str(path)
