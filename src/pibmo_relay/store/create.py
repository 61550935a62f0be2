"""Making the repository of a new store, and naming its remote and branch."""

from pathlib import Path
from random import SystemRandom

from pibmo_relay.model.layout import AUTO_UPGRADE_FILE, ID_FILE
from pibmo_relay.model.roster import Roster
from pibmo_relay.store import refs
from pibmo_relay.store.changes import MergeRoster, Put
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.git import run_git
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.pushes import new_store_id


def create_repository(path: Path, notify: Notify) -> Store:
    """An empty repository at `path`, in formats that libgit2 can open, with no commit yet."""
    with explained(path):
        path.mkdir(parents=True)
        run_git(
            path,
            *("init", "--quiet", "--template=", "--object-format=sha1"),
            environment={"GIT_DEFAULT_REF_FORMAT": "files"},
        )
        store = Store(path, notify)
        store.state_dir.mkdir()
        # Mail is checked out byte for byte, whatever core.autocrlf or another member may say.
        store.repo.config["core.symlinks"] = False
        store.repo.config["core.logAllRefUpdates"] = False
        (store.git_dir / "info").mkdir(exist_ok=True)
        (store.git_dir / "info" / "attributes").write_text(
            "* -text -filter -ident -working-tree-encoding\n"
        )
    return store


def start_history(store: Store, tip: Oid | None, roster: Roster | None) -> None:
    """Begin at a remote's `tip`, or from nothing, and add `roster` to whatever is there."""
    with explained(store.path), store.commit_lock():
        refs.move_ref(store.repo, refs.BASE, tip, None)
        refs.move_ref(store.repo, refs.LOCAL, tip, None)
    with store.transaction() as tx:
        if tip is None:
            tx.apply([Put(ID_FILE, new_store_id(SystemRandom())), Put(AUTO_UPGRADE_FILE, b"")])
        if ours := roster or tx.snapshot.last_sound_roster:
            tx.apply([MergeRoster(None, ours)])
    if tx.roster_clashes:
        clashes = ", ".join(tx.roster_clashes)
        store.notify(f"The store's own team.json stands where yours differs: {clashes}.")


def name_remote(store: Store, name: str, url: str | None, old_name: str | None) -> None:
    """Have a remote called `name`, at `url` if one is given, renaming the roster's last one."""
    remotes = store.remotes()
    if old_name in remotes and name not in remotes:
        run_git(store.path, "remote", "rename", old_name, name)
    if url and url != store.fetch_url(name):
        run_git(store.path, "remote", "set-url" if name in store.remotes() else "add", name, url)


def name_branch(store: Store, roster: Roster, old_name: str | None) -> None:
    """Put the checkout on the roster's branch, set up for a person's `git pull`."""
    if store.repo.head_is_unborn:
        run_git(store.path, "symbolic-ref", "HEAD", f"refs/heads/{roster.branch}")
    elif old_name != roster.branch and store.repo.head.shorthand == old_name:
        run_git(store.path, "branch", "--move", roster.branch)
    if roster.remote in store.remotes():
        store.repo.config[f"branch.{roster.branch}.remote"] = roster.remote
        store.repo.config[f"branch.{roster.branch}.merge"] = f"refs/heads/{roster.branch}"
