"""Creating a store, joining one, and changing its roster or remote."""

import os
import re
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from pibmo_relay.mailbox.flushing import flush
from pibmo_relay.mailbox.results import Flushed
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
from pibmo_relay.store import refs
from pibmo_relay.store.adopt import check_roster_change, open_store
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.create import create_repository, name_branch, name_remote, start_history
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.joining import check_remote, fetch_store
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.queue import open_queue


class InstalledStore(NamedTuple):
    """`flushed` says whether the store, with any change of roster, has reached its remote."""

    path: Path
    action: Literal["created", "joined", "updated", "unchanged"]
    roster: Roster
    flushed: Flushed


def is_store(path: Path) -> bool:
    """Whether there is a repository at `path` to update, as against a store to create."""
    return (path / ".git").exists()


def check_outside(store: Path, repo: Path | None) -> None:
    """Refuse a store in the product repo, where mail would be committed to the product."""
    if repo is not None and store.resolve().is_relative_to(repo.resolve()):
        raise RelayError(
            "store_in_repo",
            f"The store {store} is inside the product repo {repo}. "
            f"Choose a folder outside it, such as {repo}-mail.",
        )


async def install_store(
    path: Path,
    *,
    roster: Roster | None,
    remote_url: str | None,
    notify: Notify,
    policy: Policy | None = None,
) -> InstalledStore:
    """Create the store at `path`, or join the one at `remote_url`, or update what is there.

    On an existing store `roster` replaces the current one, in one commit. On joining, or on
    adding a remote, it is merged with the remote's. Raises RelayError, leaving no half-made store.
    """
    policy = policy or Policy()
    if roster:
        roster.check_topology()
    url = remote_url and _absolute(remote_url)
    if is_store(path):
        action = await _update(path, roster, url, notify, policy)
    else:
        action = await _create(path, roster, url, notify, policy)
    async with open_queue(path, notify, policy) as queue:
        flushed = await flush(queue, policy.timeout)
        installed = await queue.call(lambda: queue.store.snapshot().roster)
    installed.check_topology()
    for problem in installed.problems:
        notify(problem)
    return InstalledStore(path, action, installed, flushed)


async def _create(
    path: Path, roster: Roster | None, url: str | None, notify: Notify, policy: Policy
) -> Literal["created", "joined"]:
    # Made beside its place and moved in whole, so that a failed or killed install leaves nothing.
    if os.path.lexists(path) and (not os.path.isdir(path) or os.listdir(path)):
        raise RelayError("not_a_store", f"{path} is not a store and is not empty. Choose another.")
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        store = create_repository(scratch, notify)
        tip = await fetch_store(store, url, roster, policy) if url else None
        if tip is None and roster is None:
            raise RelayError(
                "no_roster",
                "There is no store to join there yet. Give a roster with --config or --members.",
            )
        start_history(store, tip, roster)
        _name_things(store, url, None)
        os.makedirs(path, exist_ok=True)
        os.rename(store.git_dir, path / ".git")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return "created" if tip is None else "joined"


async def _update(
    path: Path, roster: Roster | None, url: str | None, notify: Notify, policy: Policy
) -> Literal["updated", "unchanged"]:
    store = open_store(path, notify)
    before = store.snapshot().sound_roster
    if roster:
        check_roster_change(store, roster)
    wanted = roster or store.snapshot().roster
    is_new_url = url is not None and url != store.fetch_url(wanted.remote)
    if url and is_new_url:
        await check_remote(store, url, wanted, policy)

    def plan(tx: Transaction) -> bool:
        if roster:
            # As an edit of what this clone had, so that it undoes nobody else's newer edit.
            tx.set_roster(roster, before)
        return bool(tx.files)

    async with open_queue(path, notify, policy) as queue:
        if before and store.ref(refs.BASE):
            await queue.fetch()
        changed, _ = await queue.commit(plan)
        await queue.call(lambda: _name_things(queue.store, url, before))
    return "updated" if changed or is_new_url else "unchanged"


def _name_things(store: Store, url: str | None, before: Roster | None) -> None:
    roster = store.snapshot().roster
    name_remote(store, roster.remote, url, before and before.remote)
    name_branch(store, roster, before and before.branch)


def _absolute(url: str) -> str:
    """git would read a relative path from inside the store, not from where it was typed."""
    if url.startswith("-"):
        raise RelayError("bad_url", f"{url!r} is not a remote URL.")
    return url if re.match("[^/]*:", url) else os.path.abspath(os.path.expanduser(url))
