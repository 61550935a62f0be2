"""The working tree: a derived view of recent mail, there for `cat` and `grep`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ROSTER_FILE, volume_root
from pibmo_relay.model.message import MAX_ORIGINAL
from pibmo_relay.store import refs
from pibmo_relay.store.adopt import adopt_head, uncommitted_roster_edit
from pibmo_relay.store.clone import Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.git import run_git
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot

_VOLUMES_SHOWN = 2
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


def refresh_checkout(store: Store, patience: float) -> None:
    """Bring the files, git's index and then the branch up to the local ref. Raises RelayError.

    The branch moves last. Otherwise new mail would show as staged deletions, and a person's
    `git commit -a` would delete it.
    """
    with explained(store.path):
        if not checkout_is_behind(store):
            return
        lock = FileLock(store.state_dir / "checkout.lock")
        with lock.held(patience):
            head = adopt_head(store)
            target, branch = store.snapshot(), checkout_branch(store)
            if branch and head != target.commit:
                if lock.holder_died:
                    _clear_locks(store)
                _update_files(store, store.at(head), target, lock)
                emit("checkout.updated", commit=str(target.commit))
                _move_branch(store, branch, head, target.commit)
                (store.state_dir / "refreshing").unlink()
                if not _cone(target):
                    _make_mailboxes(store, target)
            if tracking := _tracking_ref(store):
                # A push beside us moves this ref too, and it is only there for people.
                with suppress(RelayError):
                    refs.move_ref(store.repo, tracking, store.ref(refs.BASE), store.ref(tracking))


def _tracking_ref(store: Store) -> str | None:
    roster = store.snapshot().roster
    known = roster.remote in store.remotes() and store.ref(refs.BASE)
    return f"refs/remotes/{roster.remote}/{roster.branch}" if known else None


def _update_files(store: Store, head: Snapshot, target: Snapshot, lock: FileLock) -> None:
    def git(*args: str, check: bool = True) -> bool:
        # git inherits the flock, so it stays held for as long as an orphaned git runs.
        assert lock.fd is not None
        return not run_git(store.path, *args, check=check, pass_fds=[lock.fd]).returncode

    cone = _cone(target)
    if cone and _saved_cone(store) != cone:
        # Or any folder left outside the cone makes each git command expand the whole index.
        store.repo.config["sparse.expectFilesOutsideOfPatterns"] = True
        git("sparse-checkout", "set", "--cone", "--sparse-index", *cone)
        (store.state_dir / "cone").write_text(" ".join(cone))

    # A refresh that dies leaves files of a commit that is neither HEAD nor the next target.
    begun = store.state_dir / "refreshing"
    unfinished = [Oid(hex=name) for name in _names_in(begun) if name in store.repo]
    with begun.open("a") as file:
        file.write(f"\n{target.commit}")

    trees = [str(commit) for commit in (head.commit, target.commit) if commit]
    if not (lock.holder_died or unfinished) and git("read-tree", "-m", "-u", *trees, check=False):
        return
    # git would not overwrite something. Clear what a dead refresh left, keep what a person did.
    shown = (head, *map(store.at, unfinished))
    outdated = {path for old in shown for path in _outdated_files(store, old, target)}
    if head.blob(ROSTER_FILE) != target.blob(ROSTER_FILE):
        _check_roster_file(store, outdated)
    if not git("read-tree", "--reset", str(target.commit), check=False):
        if not (store.git_dir / "index.lock").exists():
            (store.git_dir / "index").unlink(missing_ok=True)  # A power cut can leave it empty.
        git("read-tree", "--reset", str(target.commit))
    for path in outdated:
        path.unlink()
    if cone:
        git("sparse-checkout", "reapply")
    git("checkout-index", "--all", "--quiet", "--index", check=False)


def _check_roster_file(store: Store, outdated: set[Path]) -> None:
    # If HEAD moved on under this edit, committing it would undo the other member's change.
    if store.path.resolve() / ROSTER_FILE not in outdated and uncommitted_roster_edit(store):
        raise RelayError(
            "roster_edited",
            "team.json has an edit here and has also changed elsewhere. Commit or undo the edit.",
        )


def _names_in(path: Path) -> set[str]:
    return set(re.findall("[0-9a-f]{40}", path.read_text())) if path.exists() else set()


def _cone(target: Snapshot) -> list[str]:
    """The folders to check out, or nothing while the whole store is small enough."""
    if len(target.volumes) <= _VOLUMES_SHOWN:
        return []
    return [volume_root(volume).rstrip("/") for volume in target.volumes[-_VOLUMES_SHOWN:]]


def _saved_cone(store: Store) -> list[str]:
    saved = store.state_dir / "cone"
    return saved.read_text().split() if saved.exists() else []


def _outdated_files(store: Store, head: Snapshot, target: Snapshot) -> Iterator[Path]:
    """Files that hold the old version of a changed path, or a torn copy of the new one."""
    root = store.path.resolve()
    for name, old, new in store.objects.diff(head.tree, target.tree):
        path = root / name
        if os.path.isfile(path) and _has_no_link(path) and path.stat().st_size <= MAX_ORIGINAL:
            data = path.read_bytes()
            with suppress(ValueError):
                before, after = (
                    oid and store.objects.read(oid, MAX_ORIGINAL) for oid in (old, new)
                )
                if data == before or (after and after != data and after.startswith(data)):
                    yield path


def _clear_locks(store: Store) -> None:
    for name in ("index.lock", "info/sparse-checkout.lock", "config.worktree.lock", "HEAD.lock"):
        (store.git_dir / name).unlink(missing_ok=True)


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
