"""Taking in what git or a person did to the clone: a plain clone, a pull, a commit by hand."""

from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.model.bound import parse_bound_path
from pibmo_relay.model.clock import Clock, system_clock
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ROSTER_FILE, parse_path
from pibmo_relay.model.roster import MAX_ROSTER, Roster, parse_roster
from pibmo_relay.model.text import inert
from pibmo_relay.store import refs
from pibmo_relay.store.clone import LOCK_PATIENCE, Notify, Store
from pibmo_relay.store.differences import differences, same
from pibmo_relay.store.failures import explained
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.repository import not_a_store
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.store.changes import MergeRoster, additions
lazy from pibmo_relay.store.transaction import Transaction


def open_store(
    path: Path, notify: Notify, patience: float = LOCK_PATIENCE, clock: Clock = system_clock
) -> Store:
    """The store at `path`, which may be any plain clone of one. Raises RelayError if it is not."""
    store = Store(path, notify, patience, clock)
    with explained(path):
        if store.ref(refs.LOCAL) is None:
            _start(store)
        elif not store.state_dir.exists():
            store.state_dir.mkdir(exist_ok=True)
        store.snapshot().check_version(f"The store at {path}")
        adopt_head(store)
    return store


def _start(store: Store) -> None:
    """Give a plain clone its private refs."""
    head = store.at(store.ref("HEAD") or _lone_store_branch(store))
    if head.version is None:
        raise not_a_store(store.path, "it has no committed .relay-version")
    head.check_version(f"The store at {store.path}")
    branch = head.roster.branch
    tracked = (store.at(store.ref(f"refs/remotes/{name}/{branch}")) for name in store.remotes())
    base = next((tip.commit for tip in tracked if tip.version), None)
    if base is None and store.repo.is_shallow:
        base = head.commit
    store.state_dir.mkdir(exist_ok=True)
    with store.commit_lock():
        if store.ref(refs.LOCAL) is None:
            refs.move_ref(store.repo, refs.BASE, base, store.ref(refs.BASE))
            refs.move_ref(store.repo, refs.LOCAL, base or head.commit, None)


def _lone_store_branch(store: Store) -> Oid | None:
    """For a clone that checked nothing out, because the remote's HEAD names another branch."""
    tips = {store.ref(name) for name in store.refs_under("refs/remotes")}
    stores = [tip for tip in tips if store.at(tip).version]
    return stores[0] if len(stores) == 1 else None


def adopt_head(store: Store) -> Oid | None:
    """Take well-formed additions and team.json from wherever a person moved HEAD.

    Returns the HEAD that is now accounted for: moving away from it loses nothing.
    """
    head = store.ref("HEAD")
    if head is None or head == store.ref(refs.SEEN_HEAD):
        return head
    with store.commit_lock():
        head, seen = store.ref("HEAD"), store.ref(refs.SEEN_HEAD)
        tx = Transaction(store.snapshot())
        if head not in (None, seen, tx.snapshot.commit):
            emit("checkout.adopting", commit=str(head))
            _take(store, tx, store.at(head), seen)
        refs.move_ref(store.repo, refs.SEEN_HEAD, head, seen)
    return head


def _take(store: Store, tx: Transaction, head: Snapshot, seen: Oid | None) -> None:
    assert head.commit is not None
    assert tx.snapshot.commit is not None
    # The person's own work begins at the latest point shared with us or with what they pulled.
    pulled = [store.ref(name) for name in store.refs_under("refs/remotes")]
    start = None
    for known in filter(None, [tx.snapshot.commit, seen, *pulled]):
        fork = store.repo.merge_base(head.commit, known)
        if fork and (start is None or store.descends(fork, start)):
            start = fork
    before = store.at(start)

    tx.apply(additions(tx.snapshot, head))
    if head.blob(ROSTER_FILE) != before.blob(ROSTER_FILE) and head.version:
        try:
            check_branch(store, head.roster)
            tx.apply([MergeRoster(before.sound_roster, head.roster)])
        except RelayError as error:
            store.notify(f"The team.json committed by hand is not obeyed. {error}")
    store.commit(tx)

    now = store.snapshot()
    left = [
        path
        for path, _, new in store.objects.diff(before.tree, head.tree, removals=False)
        if not (parse_path(path) or parse_bound_path(path)) and now.blob(path) != new
    ]
    changed = differences(before, head, removals=False)
    left += [entry.path for entry, _, new in changed if not same(now.content(entry), new)]
    if now.sound_roster == head.sound_roster and ROSTER_FILE in left:
        left.remove(ROSTER_FILE)
    if left:
        kept = store.keep(refs.SET_ASIDE, head.commit)
        store.notify(
            f"A commit made by hand changed {inert(left[0], 120)}, which is not new mail and is "
            f"not synced. The commit is kept as {kept}."
        )


def check_branch(store: Store, roster: Roster) -> None:
    """Raise RelayError if `roster` names another branch, which would cut clones off."""
    current = store.snapshot().sound_roster
    if current and current.branch != roster.branch and store.remotes() and store.ref(refs.BASE):
        old, new = current.branch, roster.branch
        raise RelayError(
            "branch_in_use",
            f"The branch cannot change from {old!r} to {new!r} here, since other clones would "
            "never learn of it. To move: flush every clone; in a separate plain clone, commit "
            f"the new name in team.json and run `git push {current.remote} HEAD:{old} "
            f"HEAD:refs/heads/{new}`; then flush every clone again.",
        )


def uncommitted_roster_edit(store: Store) -> bool:
    """Whether the checkout's team.json says something other than what was checked out."""
    try:
        with open(store.path / ROSTER_FILE, "rb") as file:
            edited = file.read(MAX_ROSTER + 1)
    except OSError:
        return False
    for snapshot in (store.snapshot(), store.at(store.ref("HEAD"))):
        try:
            if snapshot.read(ROSTER_FILE, MAX_ROSTER) == edited:
                return False
            if parse_roster(edited) == snapshot.sound_roster:
                return False
        except RelayError, ValueError:
            continue
    return bool(edited)
