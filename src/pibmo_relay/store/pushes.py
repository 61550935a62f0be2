"""Writing the commit for one push: a child of the base, with just the chosen changes."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from pibmo_relay.model.layout import ID_FILE, ROSTER_FILE
from pibmo_relay.model.leases import Claim
from pibmo_relay.store import leases, lineage
from pibmo_relay.store.binding import CATCH_UP, bind, bind_new
from pibmo_relay.store.bundles import STORE, Bundle, key_of
from pibmo_relay.store.changes import Add, Change, Put, changes_roster, describe, in_order
from pibmo_relay.store.clone import Store
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.signing import restyle
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction


class Push(NamedTuple):
    """`commit` is for a branch at `parent`. `covers` is the local commit, if it has all of that."""

    parent: Oid | None
    commit: Oid
    covers: Oid | None
    binds: bool = False


def write_push(
    store: Store,
    keys: set[str],
    parked: Sequence[Bundle],
    claims: Sequence[Claim],
    *,
    style: str,
    random: Random,
    probe: bool = False,
    binding: int = 0,
) -> Push | None:
    """The queued changes with these `keys`, `parked` mail, and verdicts on all the claims.

    None if the branch has it all already. A `probe` is written even then. About `binding`
    messages are bound, and `CATCH_UP` of them are reason enough for a push.
    """
    with store.commit_lock():
        base, local, queued = store.base(), store.snapshot(), store.queued()
        needed = keys | {STORE} | (set() if base.sound_roster else {ROSTER_FILE})
        ours = [change for change in queued if key_of(change) in needed]
        covers = local.commit if len(ours) == len(queued) else None
        if base.commit is None and covers:
            return Push(None, restyle(store, _whole(store, local, queued, style), style), covers)

        # Our own commit can go as it is, unless the push has more to do than deliver it.
        ready = covers if covers and ours and _parents(store, covers) == [base.commit] else None
        more = parked or claims or probe or binding == CATCH_UP or leases.on_record(base)
        is_batch = len(ours) > store.objects.volume_size and not changes_roster(ours)
        if ready and is_batch and base.blob(ID_FILE) and not more:
            return Push(base.commit, restyle(store, ready, style), covers)

        tx = Transaction(base).apply(ours)
        own_files = dict(tx.files)
        carried = (c for one in parked for c in one.changes if isinstance(c, Add))
        tx.apply(in_order(add for add in carried if not local.is_purged(add.entry.id)))
        now = store.clock()
        if not probe:
            leases.upkeep(store, tx, now)
        mail = describe(tx.applied)
        judged = leases.judge(
            tx, [*(claim for one in parked for claim in one.claims), *claims], now
        )
        bind_new(tx)
        unbound = dict(tx.files)
        if binding and (tx.files or binding == CATCH_UP):
            bind(tx, binding)
        if not (tx.files or probe):
            return None
        binds = tx.files != unbound
        if not base.blob(ID_FILE):
            tx.apply([Put(ID_FILE, new_store_id(random))])
        if ready and tx.files == own_files:
            commit = ready
        elif probe:
            commit = tx.write("Check that the host takes a push")
        elif mail:
            commit = tx.write(
                f"Deliver {mail}{'' if base.commit else lineage.healing_trailer(store)}"
            )
        else:
            commit = tx.write("Bind older mail" if binds and not judged else "Record leases")
        commit = restyle(store, commit, style)
        if changes_roster(ours):
            lineage.note_roster_push(store, commit)
        return Push(base.commit, commit, covers, binds)


def new_store_id(random: Random) -> bytes:
    return f"{random.getrandbits(128):032x}\n".encode()


def _whole(store: Store, local: Snapshot, queued: Sequence[Change], style: str) -> Oid:
    """Everything, for an empty remote: with our history, unless that cannot or must not go."""
    assert local.commit is not None
    purges = any(isinstance(c, Add) and c.entry.kind == "tombstone" for c in queued)
    parents = [] if purges or store.is_shallow() or style != "anonymous" else [local.commit]
    commit, trailer = local.commit, lineage.healing_trailer(store)
    if trailer or not parents:
        last = store.objects.commit(local.commit)
        summary = f"Deliver {describe(queued)}{trailer}\n"
        commit = store.repo.create_commit(
            None, last.author, last.committer, summary, last.tree_id, parents
        )
    lineage.note_roster_push(store, commit)
    return commit


def _parents(store: Store, commit: Oid) -> list[Oid]:
    return store.objects.commit(commit).parent_ids
