"""How a fetched branch relates to this clone: whether it is the same store, and where they fork."""

import os
import re
from itertools import islice

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ID_FILE, ROSTER_FILE, is_random
from pibmo_relay.store.changes import additions
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import read_text, write_atomically
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.upstream import Upstream, remote_mismatch

_ROSTER_PUSHES = "roster-pushes"
_LOST_TIP = "lost-tip"
_RECENT = 64
# The tip that an emptied remote had when its healer last saw it, its time, and its team.json.
_RESTORES = re.compile(rb"^Restores: ([0-9a-f]{40}) ([0-9]{1,12}) ([0-9a-f]{40})$", re.MULTILINE)


def is_same_store(store: Store, local: Snapshot, tip: Snapshot) -> bool:
    """One id, shared history or a shared message proves it. A missing id proves nothing."""
    if local.blob(ID_FILE) and local.blob(ID_FILE) == tip.blob(ID_FILE):
        return True
    if store.fork(local.commit, tip.commit):
        return True
    # Two teams can send the same keyed message, so only a random id counts.
    return any(is_random(one) and tip.locate(one) is not None for one in _message_ids(local))


def holds_mail(snapshot: Snapshot) -> bool:
    return len(snapshot.volumes) > 1 or snapshot.message_count(0) > 0


def check_branch_is_ours(store: Store, upstream: Upstream, local: Snapshot, tip: Snapshot) -> None:
    """Raise RelayError unless mail may pass between this clone and `tip`."""
    if tip.commit and is_same_store(store, local, tip):
        last_version(tip, local).check_version(str(upstream))
    elif upstream.guessed:
        raise remote_mismatch(local.roster, f"the only one here, {upstream}, is not this store")
    elif tip.commit:
        check_is_store(tip, upstream)
        raise other_store(upstream)


def check_is_store(tip: Snapshot, upstream: Upstream) -> None:
    if tip.version is None:
        raise RelayError(
            "remote_not_a_store",
            f"{upstream} has commits but no .relay-version, so it may be a product's own "
            "repository. Give the store an empty repository or a branch of its own.",
        )
    tip.check_version(str(upstream))


def other_store(upstream: Upstream) -> RelayError:
    return RelayError(
        "other_store",
        f"{upstream} holds another team's store, so nothing was exchanged. Check the URL. To "
        "make one store of the two, run `pibmo-relay-install --remote-url URL --merge`.",
    )


def last_version(tip: Snapshot, local: Snapshot) -> Snapshot:
    """The latest state of the branch that had a `.relay-version`."""
    return next((past for past in tip.history() if past.version), local)


def roster_fork(store: Store, local: Snapshot, tip: Snapshot, base: Snapshot) -> Snapshot:
    """The latest state whose roster both `local` and `tip` are built on."""
    if tip.commit == base.commit or local.blob(ROSTER_FILE) == tip.blob(ROSTER_FILE):
        return base
    # It is earlier than `base` after a rewind, and later after a push whose reply was lost.
    fork = store.fork(local.commit, tip.commit)
    for pushed in _roster_pushes(store):
        landed = tip.commit and pushed in store.repo and store.descends(tip.commit, pushed)
        if landed and (fork is None or store.descends(pushed, fork)):
            fork = pushed
    if fork:
        return store.at(fork)
    seen = base if base.commit else _lost_tip(store)
    if seen.blob(ROSTER_FILE) in (old.blob(ROSTER_FILE) for old in islice(tip.history(), _RECENT)):
        return seen  # History was restarted.
    if healed := _healed_from(store, local, tip):
        return healed
    return seen if _is_superseded(store, seen, tip) else store.at(None)


def note_lost_tip(store: Store, commit: Oid | None) -> None:
    """Remember the last tip of a remote that is now empty, or with None that it is no more."""
    if commit:
        write_atomically(store.state_dir / _LOST_TIP, str(commit).encode(), durable=True)
    else:
        store.forget(_LOST_TIP)


def healing_trailer(store: Store) -> str:
    """For the message of a commit that fills an emptied remote: how old this clone's copy is.

    Without it, a clone that shares no history with that commit would take its roster for news.
    """
    lost = _lost_tip(store)
    roster = lost.blob(ROSTER_FILE)
    if lost.commit is None or roster is None:
        return ""
    return f"\n\nRestores: {lost.commit} {store.time_of(lost.commit)} {roster}"


def _lost_tip(store: Store) -> Snapshot:
    name = re.fullmatch("[0-9a-f]{40}", read_text(store.state_dir / _LOST_TIP))
    return store.at(Oid(hex=name[0]) if name and name[0] in store.repo else None)


def _healed_from(store: Store, local: Snapshot, tip: Snapshot) -> Snapshot | None:
    """Where we fork from the copy that `tip` was healed from, if that copy is the older one."""
    for past in tip.history():
        assert past.commit is not None
        if found := _RESTORES.search(store.objects.commit(past.commit).raw_message):
            lost, made, roster = (part.decode() for part in found.groups())
            if lost in store.repo and (fork := store.fork(local.commit, Oid(hex=lost))):
                return store.at(fork)
            # A shallow clone lacks what came before it joined.
            times = (store.time_of(ours.commit) for ours in local.history() if ours.commit)
            if past.blob(ID_FILE) == local.blob(ID_FILE) and all(t > int(made) for t in times):
                return past if str(past.blob(ROSTER_FILE)) == roster else store.at(None)
            break
    return None


def _is_superseded(store: Store, base: Snapshot, tip: Snapshot) -> bool:
    """Whether a history that was restarted began no earlier than `base`, and has all its mail."""
    if base.commit is None or tip.commit is None:
        return False
    seen = store.time_of(base.commit)
    if any(past.commit and store.time_of(past.commit) < seen for past in tip.history()):
        return False
    return all(tip.is_purged(add.entry.id) for add in additions(tip, base))


def note_roster_push(store: Store, commit: Oid) -> None:
    """Remember a push of a roster change, which must not be replayed if it lands unheard."""
    recent = [*_roster_pushes(store), commit][-_RECENT:]
    write_atomically(
        store.state_dir / _ROSTER_PUSHES, " ".join(map(str, recent)).encode(), durable=True
    )


def forget_roster_pushes(store: Store) -> None:
    if _roster_pushes(store):
        os.unlink(store.state_dir / _ROSTER_PUSHES)


def _roster_pushes(store: Store) -> list[Oid]:
    names = re.findall("[0-9a-f]{40}", read_text(store.state_dir / _ROSTER_PUSHES))
    return [Oid(hex=name) for name in names]


def _message_ids(snapshot: Snapshot) -> list[str]:
    everything = additions(Snapshot(snapshot.objects, None), snapshot)
    return [add.entry.id for add in everything if add.entry.kind == "message"]
