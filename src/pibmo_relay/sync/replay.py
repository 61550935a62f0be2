"""The local half of a round: rebuilding the local ref on what a fetch brought."""

from collections.abc import Sequence
from typing import NamedTuple

from pibmo_relay.events import emit
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.text import count, inert
from pibmo_relay.store import refs
from pibmo_relay.store.changes import (
    Add,
    Change,
    additions,
    changes_roster,
    describe,
    in_order,
    unpushed,
)
from pibmo_relay.store.clone import Store
from pibmo_relay.store.fetches import Fetched
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.failures import SyncError
from pibmo_relay.sync.transport import Upstream, remote_mismatch


class Rebased(NamedTuple):
    """Where a rebase left things.

    `head` is the commit to push, which is `tip` if there is nothing to push. `pending` is what it
    adds. `landed` says whether what the caller owes is on the branch. Of the parked refs,
    `waiting` hold files that the branch lacks and `spent` do not. `branch` is the one that the
    roster names now.
    """

    tip: Oid | None
    head: Oid
    pending: list[Change]
    landed: bool
    waiting: dict[str, set[Entry]]
    spent: list[str]
    branch: str


def holds(snapshot: Snapshot, changes: Sequence[Change]) -> bool:
    """Whether `snapshot` already has all of `changes`."""
    return snapshot.commit is not None and not Transaction(snapshot).apply(changes).files


def is_carried(store: Store, owed: Sequence[Change]) -> bool:
    """Whether the branch, as last seen, has `owed`."""
    return holds(store.base(), owed) and not (
        changes_roster(owed) and changes_roster(store.queued())
    )


def rebase(
    store: Store,
    upstream: Upstream,
    fetched: Fetched,
    base_before: Oid | None,
    owed: Sequence[Change] | None,
) -> Rebased:
    """Replay our pending changes and the parked ones on the fetched tip, and swap the local ref.

    `base_before` is the base ref from before the fetch began. Raises SyncError, changing nothing,
    if the remote's branch is not this store.
    """
    with store.commit_lock():
        local, base, tip = store.snapshot(), store.base(), store.at(fetched.tip)
        moved = base.commit not in (None, base_before)
        if moved and not (tip.commit and base.commit and store.descends(tip.commit, base.commit)):
            tip = base  # Another process on this clone saw the remote later than we did.
        _check_remote(store, upstream, local, tip)

        fork = base
        if tip.commit is None or local.commit is None:
            fork = store.at(None)
        elif not (base.commit and (base.commit == tip.commit or store.repo.is_shallow)):
            fork = store.at(store.repo.merge_base(local.commit, tip.commit))
        ours = Transaction(tip).apply(unpushed(local, tip, base, fork))
        # A roster change may build on an earlier one, so it has landed only when they all have.
        landed = (
            owed is not None
            and holds(tip, owed)
            and not (changes_roster(owed) and changes_roster(ours.applied))
        )
        # A writer whose mail has landed is about to leave, and would never push the others'.
        parked = {} if landed else {n: _parked_mail(store, c) for n, c in fetched.parked.items()}
        waiting = _waiting(tip, parked)
        theirs = in_order(add for adds in waiting.values() for add in adds)
        _report(store, upstream, ours)
        head, pending = _rebuild(store, local, base, ours, theirs)

        if head != local.commit:
            emit("rebase.written", commit=str(head))
        refs.move_ref(store.repo, refs.LOCAL, head, local.commit)
        emit("rebase.published", commit=str(head), pending=len(pending))
        refs.move_ref(store.repo, refs.BASE, tip.commit, base.commit)
    store.touch("fetched")
    entries = {name: {add.entry for add in adds} for name, adds in waiting.items()}
    spent = [name for name in parked if name not in waiting]
    return Rebased(tip.commit, head, pending, landed, entries, spent, ours.roster.branch)


def _waiting(tip: Snapshot, parked: dict[str, list[Add]]) -> dict[str, list[Add]]:
    """The parked commits that `tip` lacks. A marker's message may be in another of them."""
    lacking = {name for name, adds in parked.items() if not holds(tip, adds)}
    coming = {a.entry.id for name in lacking for a in parked[name] if a.entry.kind == "message"}
    return {
        name: adds
        for name, adds in parked.items()
        if name in lacking or any(add.entry.id in coming for add in adds)
    }


def _rebuild(
    store: Store, local: Snapshot, base: Snapshot, ours: Transaction, theirs: list[Add]
) -> tuple[Oid, list[Change]]:
    """The new local commit, and the changes by which it is ahead of the tip."""
    assert local.commit is not None
    tip = ours.snapshot
    # Pushing the commits as they are would publish a message that was purged while queued.
    purges = any(isinstance(c, Add) and c.entry.kind == "tombstone" for c in ours.applied)
    if tip.commit is None:
        keep = not purges and not store.repo.is_shallow
    else:
        unmoved = tip.commit == base.commit and bool(ours.files)
        keep = unmoved and not purges and store.descends(local.commit, tip.commit)

    if keep:
        extra = Transaction(local).apply(theirs)
        head = extra.write(f"Carry {describe(extra.applied)}") if extra.files else local.commit
        return head, ours.applied + extra.applied
    ours.apply(theirs)
    if tip.commit and not ours.files:
        return tip.commit, []
    return ours.write(f"Deliver {describe(ours.applied)}"), ours.applied


def _parked_mail(store: Store, commit: Oid) -> list[Add]:
    is_commit = store.repo[commit].type_str == "commit"
    return additions(store.at(None), store.at(commit)) if is_commit else []


def _check_remote(store: Store, upstream: Upstream, local: Snapshot, tip: Snapshot) -> None:
    if upstream.guessed:
        assert local.commit is not None
        related = tip.commit is not None and (
            store.repo.is_shallow or store.repo.merge_base(local.commit, tip.commit)
        )
        if not (related and tip.version):
            raise remote_mismatch(store, f"the only one here, {upstream}, is not this store")
    if tip.commit is not None:
        check_is_store(tip, upstream)


def check_is_store(tip: Snapshot, upstream: Upstream) -> None:
    if tip.version is None:
        raise SyncError(
            "remote_not_a_store",
            f"{upstream} has commits but no .relay-version, so it may be a product's own "
            "repository. Give the store an empty repository or a branch of its own.",
        )
    tip.check_version(str(upstream))


def _report(store: Store, upstream: Upstream, ours: Transaction) -> None:
    """Say what replay had to put back or leave out, and keep what it left out."""
    lost = [c for c in ours.applied if isinstance(c, Add) and c.lost]
    if lost:
        emit("rebase.healed", changes=len(lost))
        store.notify(
            f"{upstream} has lost {describe(lost)} (rewound, recreated or deleted by hand). "
            "This clone puts them back with its next push."
        )
    if ours.conflicts or ours.roster_clashes:
        local = store.ref(refs.LOCAL)
        assert local is not None
        kept = store.keep(refs.CONFLICTS, local)
        what = [add.entry.path for add in ours.conflicts]
        what += [f"team.json ({clash})" for clash in ours.roster_clashes]
        store.notify(
            f"{count(len(what), 'change')} here clashed with {upstream}, whose version stands: "
            f"{inert(', '.join(what), 300)}. Ours is kept as {kept}."
        )


def commit_only(store: Store, rebased: Rebased, changes: Sequence[Change]) -> Oid | None:
    """A commit of just `changes` on the tip, if that is some of what is pending and not all."""
    with store.commit_lock():
        part = Transaction(store.at(rebased.tip)).apply(changes)
        if rebased.tip and 0 < len(part.applied) < len(rebased.pending):
            return part.write(f"Deliver {describe(part.applied)}")
    return None


def confirm_push(store: Store, tip: Oid | None, pushed: Oid) -> None:
    """Record that the branch went from `tip` to `pushed`, unless a later fetch has said more."""
    with store.commit_lock():
        if store.ref(refs.BASE) == tip:
            refs.move_ref(store.repo, refs.BASE, pushed, tip)
    store.touch("fetched")
