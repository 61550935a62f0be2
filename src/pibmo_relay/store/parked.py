"""Parked commits: writing ours, remembering them, and reading other members'.

Their mail is carried in the commit that we push. It never enters the local ref, so nobody reads
it, queues it or is blocked by it before it is on the branch.
"""

import json
from collections.abc import Iterable, Sequence

from pibmo_relay.model.leases import Claim
from pibmo_relay.store import leases
from pibmo_relay.store.bundles import Bundle
from pibmo_relay.store.changes import additions, describe
from pibmo_relay.store.clone import Store
from pibmo_relay.store.commits import write_commit
from pibmo_relay.store.files import read_text, write_atomically
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.signing import restyle
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction

_FILE = "parked.json"
# While the branch takes no push, each write would park the whole queue again for all to download.
_MOST_COPIES = 2


def write_parked(
    store: Store, family: str, bundles: Sequence[Bundle], claims: Sequence[Claim], style: str
) -> Oid | None:
    """A parentless commit of these bundles and claims, remembered as `family/<commit>`.

    None if there is nothing to park, as when another process has just seen it all land or has
    purged some of it, or if parking this mail has not helped so far.
    """
    with store.commit_lock():
        keys = {one.key for one in bundles}
        copies = [ref for ref, held in own_parked(store).items() if not keys.isdisjoint(held)]
        if sum(ref.startswith(f"{family}/") for ref in copies) >= _MOST_COPIES:
            return None
        if any(map(store.snapshot().is_purged, keys)):
            return None
        tx = Transaction(store.base()).apply(change for one in bundles for change in one.changes)
        files = tx.files | {claim.path: claim.encode() for claim in claims}
        if all(content is None for content in files.values()):
            return None
        summary = f"Park {describe(tx.applied) or 'a claim'}"
        commit = restyle(store, write_commit(store.objects, None, files, [], summary), style)
        _remember(store, f"{family}/{commit}", bundles)
    return commit


def confirm_parked(store: Store, ref: str, bundles: Sequence[Bundle]) -> None:
    """After its push. A purge in another process may have missed `ref`, and then forgotten it."""
    if ref not in own_parked(store):
        with store.commit_lock():
            _remember(store, ref, bundles)


def own_parked(store: Store) -> dict[str, list[str]]:
    """The refs that this clone may have left on the remote, each with its bundles' keys."""
    try:
        return dict(json.loads(read_text(store.state_dir / _FILE) or "{}"))
    except ValueError, TypeError:
        return {}


def purged_while_parked(store: Store) -> set[str]:
    """The ids of messages that are purged here, and that another member could still land."""
    keys = {key for keys in own_parked(store).values() for key in keys}
    purged = filter(store.snapshot().is_purged, keys) if keys else ()
    return {key for key in purged if not store.base().is_purged(key)}


def forget_parked(store: Store, names: Iterable[str]) -> None:
    if gone := own_parked(store).keys() & set(names):
        with store.commit_lock():
            _save(store, {ref: keys for ref, keys in own_parked(store).items() if ref not in gone})


def read_parked(store: Store, name: str, commit: Oid) -> Bundle:
    """What a parked commit has that the branch lacks. Only new mail and claims count."""
    if store.repo[commit].type_str != "commit":
        return Bundle(name, (), 0)
    # Not through `store.at`, whose few places a crowd would take from the snapshots in use.
    base, parked, now = store.base(), Snapshot(store.objects, commit), store.clock()
    adds = additions(Snapshot(store.objects, None), parked)
    claims = [
        claim
        for claim in leases.parked_claims(parked)
        if claim.deadline > now and leases.verdict(base, claim) is None
    ]
    # The remote has these objects already, so they add nothing to the size of a push.
    return Bundle(name, adds if Transaction(base).apply(adds).files else (), 0, claims)


def _remember(store: Store, ref: str, bundles: Sequence[Bundle]) -> None:
    _save(store, own_parked(store) | {ref: [one.key for one in bundles]})


def _save(store: Store, record: dict[str, list[str]]) -> None:
    write_atomically(store.state_dir / _FILE, json.dumps(record).encode())
