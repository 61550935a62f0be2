"""Rebuilding the local ref on a new tip: that tip, plus what is still ours to push."""

from pibmo_relay.events import emit
from pibmo_relay.model.layout import VERSION_FILE
from pibmo_relay.model.leases import LIVE_FILE
from pibmo_relay.model.text import count, inert
from pibmo_relay.store import leases, lineage, refs
from pibmo_relay.store.binding import bind_new
from pibmo_relay.store.changes import Add, Put, changes_roster, describe, unpushed
from pibmo_relay.store.clone import Store
from pibmo_relay.store.held_back import forget_landed
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.pushes import Push
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.store.upstream import Upstream

_PUT_BACK = "This clone puts it back with its next push."


def take_fetched(store: Store, upstream: Upstream, fetched: Oid | None, before: Oid | None) -> None:
    """Rebase on a fetched tip. `before` is the base ref from before the fetch began.

    Raises RelayError, changing nothing, if the remote's branch is not this store.
    """
    with store.commit_lock():
        if not _is_outdated(store, fetched, before):
            local, base, tip = store.snapshot(), store.base(), store.at(fetched)
            if tip.commit is None or tip.commit != base.commit:
                lineage.check_branch_is_ours(store, upstream, local, tip)
                _rebase(store, upstream, local, base, tip)
    store.touch("fetched")


def take_pushed(store: Store, upstream: Upstream, push: Push) -> None:
    """Rebase on a commit that the branch has just accepted from us."""
    with store.commit_lock():
        if not _is_outdated(store, push.commit, push.parent):
            local, base, tip = store.snapshot(), store.base(), store.at(push.commit)
            if local.commit == push.covers:
                _move(store, local, base, push.commit, tip)
                lineage.forget_roster_pushes(store)
            else:
                _rebase(store, upstream, local, base, tip)
    store.touch("fetched")


def merge_into(store: Store, tip: Oid) -> None:
    """Make this clone one of the store at `tip`, with all its own mail and members queued."""
    with store.commit_lock():
        local, nothing = store.snapshot(), store.at(None)
        ours = Transaction(store.at(tip)).apply(unpushed(local, store.at(tip), nothing, nothing))
        upstream = store.upstream()
        assert upstream is not None
        _publish(store, upstream, local, store.base(), ours)


def _is_outdated(store: Store, tip: Oid | None, before: Oid | None) -> bool:
    """Whether another process on this clone has seen the remote since we did."""
    base = store.ref(refs.BASE)
    return base is not None and base != before and not (tip and store.descends(tip, base))


def _rebase(
    store: Store, upstream: Upstream, local: Snapshot, base: Snapshot, tip: Snapshot
) -> None:
    ours = Transaction(tip)
    if (
        tip.commit
        and not tip.version
        and (version := lineage.last_version(tip, local).blob(VERSION_FILE))
    ):
        ours.apply([Put(VERSION_FILE, version)])
        store.notify(f"{upstream} has lost its {VERSION_FILE}. {_PUT_BACK}")
    if tip.commit and not tip.sound_roster and local.sound_roster:
        store.notify(
            f"team.json on {upstream} is broken or missing. The last sound one in its history "
            f"is obeyed. {_PUT_BACK}"
        )
    ours.apply(unpushed(local, tip, base, lineage.roster_fork(store, local, tip, base)))
    _publish(store, upstream, local, base, ours)
    if not changes_roster(ours.applied):
        lineage.forget_roster_pushes(store)


def _publish(
    store: Store, upstream: Upstream, local: Snapshot, base: Snapshot, ours: Transaction
) -> None:
    tip = ours.snapshot
    assert local.commit is not None
    if lost := [c for c in ours.applied if isinstance(c, Add) and c.lost]:
        emit("rebase.healed", changes=len(lost))
        store.notify(
            f"{upstream} has lost {describe(lost)} (rewound, recreated or deleted by hand). "
            "This clone puts them back with its next push."
        )
    if ours.conflicts or ours.roster_clashes:
        kept = store.keep(refs.CONFLICTS, local.commit)
        what = [add.entry.path for add in ours.conflicts]
        what += [f"team.json ({clash})" for clash in ours.roster_clashes]
        store.notify(
            f"{count(len(what), 'change')} here clashed with {upstream}, whose version stands: "
            f"{inert(', '.join(what), 300)}. Ours is kept as {kept}."
        )
    head = tip.commit or local.commit
    if tip.commit and ours.files:
        bind_new(ours)
        head = ours.write(f"Deliver {describe(ours.applied)}")
        emit("rebase.written", commit=str(head))
    elif base.commit and not tip.commit and local.blob(LIVE_FILE):
        # The whole tree goes to an emptied remote, and these may have been released since.
        tx = Transaction(local)
        tx.remove(LIVE_FILE)
        head = tx.write("Drop the leases that the remote has lost")
    _move(store, local, base, head, tip)


def _move(store: Store, local: Snapshot, base: Snapshot, head: Oid, tip: Snapshot) -> None:
    if bool(base.commit) != bool(tip.commit):
        lineage.note_lost_tip(store, base.commit)
    # In this order, a crash between the two leaves more in the queue, and never less.
    refs.move_ref(store.repo, refs.LOCAL, head, local.commit)
    emit("rebase.published", commit=str(head))
    refs.move_ref(store.repo, refs.BASE, tip.commit, base.commit)
    leases.observe(store, base, tip)
    forget_landed(store)
