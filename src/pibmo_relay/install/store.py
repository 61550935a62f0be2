"""Creating a store, joining one, and changing its roster or remote."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.roster_merge import merge_rosters
from pibmo_relay.store import lineage, refs
from pibmo_relay.store.adopt import check_branch, open_store
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.create import create_repository, name_branch, name_remote, start_history
from pibmo_relay.store.failures import explained
from pibmo_relay.store.index import Progress, no_progress
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.replay import merge_into
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.joining import Joining
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replica import Delivery, open_replica

type Amend = Callable[[Roster], Roster]
type Action = Literal["created", "joined", "updated", "unchanged"]


class InstalledStore(NamedTuple):
    """`delivery` says whether the store has reached its remote. It is None after a dry run."""

    path: Path
    action: Action
    roster: Roster
    delivery: Delivery | None


class _Wish(NamedTuple):
    """The arguments of `install_store`."""

    path: Path
    roster: Roster | None
    url: str | None
    notify: Notify
    policy: Policy
    amend: Amend
    merge: bool
    progress: Progress
    dry_run: bool


def is_store(path: Path) -> bool:
    """Whether there is a repository at `path` to update, as against a store to create."""
    return os.path.exists(path / ".git")


def current_roster(path: Path, notify: Notify) -> Roster | None:
    """This clone's roster, or None if there is no store yet or its team.json is damaged."""
    return open_store(path, notify).snapshot().sound_roster if is_store(path) else None


async def install_store(
    path: Path,
    *,
    roster: Roster | None,
    remote_url: str | None,
    notify: Notify,
    policy: Policy | None = None,
    amend: Amend = lambda roster: roster,
    merge: bool = False,
    progress: Progress = no_progress,
    dry_run: bool = False,
) -> InstalledStore:
    """Create the store at `path`, or join the one at `remote_url`, or update what is there.

    On an existing store `roster` replaces the current one, in one commit. On joining, or on
    adding a remote, it is merged with the remote's. `amend` has the last word on the result, and
    may raise to refuse it. `merge` lets two stores become one. Raises RelayError,
    leaving no half-made store.
    """
    policy = policy or Policy()
    if roster:
        roster.check_topology()
    url = remote_url and _absolute(remote_url)
    wish = _Wish(path, roster, url, notify, policy, amend, merge, progress, dry_run)
    with explained(path):
        action, installed = await (_update if is_store(path) else _create)(wish)
    delivery = None
    if not dry_run:
        async with open_replica(path, notify, policy) as replica:
            delivery = await replica.deliver(None)
            if action == "created" and url and delivery.state == "queued":
                # Another machine may have started the team there a moment before us.
                with suppress(RelayError):
                    if tip := await _other_store(wish, replica.store, installed):
                        action = "joined"
                        await replica.call(partial(merge_into, replica.store, tip))
                        delivery = await replica.deliver(None)
            installed = await replica.call(lambda: replica.store.snapshot().roster)
    installed.check_topology()
    for problem in installed.problems:
        notify(problem)
    return InstalledStore(path, action, installed, delivery)


async def _create(wish: _Wish) -> tuple[Action, Roster]:
    path, roster, url, notify, policy, amend, _, progress, dry_run = wish
    _check_vacant(path)
    # Made beside its place and moved in whole, so that a failed or killed install leaves nothing.
    beside = Path(tempfile.gettempdir()) if dry_run else _nearest_folder(path)
    scratch = beside / f".{path.name}.{os.urandom(4).hex()}"
    try:
        store = create_repository(scratch, notify)
        tip = await Joining(store, url, policy, progress).find_store(roster) if url else None
        if tip:
            start_history(store, tip, roster)
            with store.transaction() as tx:
                tx.set_roster(amend(tx.roster))
        elif roster:
            start_history(store, None, amend(roster))
        else:
            raise RelayError(
                "no_roster",
                "There is no store to join there yet. Give a roster with --config or --members.",
            )
        result = store.snapshot().roster
        if not dry_run:
            _name_things(store, url, None)
            os.makedirs(path, exist_ok=True)
            os.rename(store.git_dir, path / ".git")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return "created" if tip is None else "joined", result


async def _update(wish: _Wish) -> tuple[Action, Roster]:
    path, roster, url, notify, policy, amend, _, _, dry_run = wish
    store = open_store(path, notify)
    before = store.snapshot().sound_roster
    if roster:
        check_branch(store, roster)
    wanted = roster or store.snapshot().roster
    is_new_url = url is not None and url != store.fetch_url(wanted.remote)
    other = await _other_store(wish, store, wanted)
    if dry_run:
        wanted = amend(wanted)
        return "updated" if wanted != before or is_new_url else "unchanged", wanted

    def plan(tx: Transaction) -> tuple[bool, Roster]:
        latest, merged = tx.snapshot.sound_roster, wanted
        if latest:
            # As an edit of what this clone had, so that it undoes nobody else's newer edit.
            merged, clashes = merge_rosters(before, wanted, latest)
            if clashes:
                notify(f"A teammate's newer change stands in place of: {', '.join(clashes)}.")
        merged = amend(merged)
        tx.set_roster(merged)
        return bool(tx.files), merged

    async with open_replica(path, notify, policy) as replica:
        if other:
            await replica.call(lambda: _name_things(replica.store, url, before))
            await replica.call(partial(merge_into, replica.store, other))
        elif before and store.ref(refs.BASE):
            await replica.fetch()
        (changed, result), _ = await replica.commit(plan)
        await replica.call(lambda: _name_things(replica.store, url, before))
    return "updated" if changed or is_new_url or other else "unchanged", result


async def _other_store(wish: _Wish, store: Store, roster: Roster) -> Oid | None:
    """The tip at the URL, if it is another store's. Raises RelayError if we may not join that."""
    url = wish.url or (store.fetch_url(roster.remote) if wish.merge else None)
    in_use = url == store.fetch_url(roster.remote) and store.ref(refs.BASE)
    if url is None or (in_use and not wish.merge):
        return None
    joining = Joining(store, url, wish.policy, wish.progress)
    local, tip = store.snapshot(), store.at(await joining.check(roster.branch))
    if tip.commit is None or lineage.is_same_store(store, local, tip):
        return None
    # A store that has never synced has no team behind it, and at most one side's mail is at stake.
    harmless = not store.ref(refs.BASE) and not all(map(lineage.holds_mail, (local, tip)))
    if not (wish.merge or harmless):
        raise lineage.other_store(joining.upstream(roster.branch))
    return tip.commit


def _check_vacant(path: Path) -> None:
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise RelayError(
            "not_a_store", f"{path} is not a store and is not empty. Choose another with --store."
        )


def _nearest_folder(path: Path) -> Path:
    """Where to build a store that is to be moved to `path`, which has to be on its file system."""
    path = path.resolve()
    if path.is_dir() and (path.is_mount() or not os.access(path.parent, os.W_OK)):
        return path
    return next(folder for folder in path.parents if folder.is_dir())


def _name_things(store: Store, url: str | None, before: Roster | None) -> None:
    roster = store.snapshot().roster
    name_remote(store, roster.remote, url, before.remote if before else None)
    name_branch(store, roster, before.branch if before else None)


def _absolute(url: str) -> str:
    """git would read a relative path from inside the store, not from where it was typed."""
    if url.startswith("-"):
        raise RelayError("bad_url", f"{url!r} is not a remote URL.")
    return url if re.match("[^/]*:", url) else os.path.abspath(os.path.expanduser(url))
