"""Finding mail that a commit by hand edited or deleted, and what it was before."""

from collections.abc import Iterator
from typing import NamedTuple

from pibmo_relay.doctor.findings import Finding
from pibmo_relay.model.layout import Entry
from pibmo_relay.store.changes import Add, Restore, rank
from pibmo_relay.store.clone import Store
from pibmo_relay.store.differences import differences, same
from pibmo_relay.store.inspection import suspect_commits
from pibmo_relay.store.objects import Oid, blob_id
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction


class Original(NamedTuple):
    """An entry's first sound content, and the commit that replaced or removed it."""

    content: bytes | Oid
    commit: str


def originals(store: Store, timeout: float, newest: int | None) -> dict[Entry, Original]:
    """Every entry that one of the `newest` commits has changed, as it first was.

    Binding changes no entry, so it leaves no trace here.
    """
    found = {}
    # Newest first, so each older version replaces the one before it.
    for parent, commit in suspect_commits(store, timeout, newest):
        for entry, was, _ in differences(parent, commit):
            if was is not None and (
                entry.kind != "message" or parent.message(entry.volume, entry.id)
            ):
                found[entry] = Original(was, str(commit.commit)[:12])
    return found


def check_history(
    snapshot: Snapshot, first: dict[Entry, Original], remedy: str
) -> Iterator[Finding]:
    """What is still not as it first was. Purges and collapsed markers are as they should be."""
    # On trial, in the order of repair: what a restored message brings along is not named again.
    trial = Transaction(snapshot)
    for entry in sorted(first, key=lambda entry: (rank(entry), entry)):
        (content, commit), now = first[entry], snapshot.content(entry)
        if now is None:
            repair: Add | Restore = Add(entry, content, lost=True)
        elif not same(now, content) and entry.kind in ("message", "original", "attachment"):
            repair = Restore(entry, blob_id(now), content)
        else:
            continue
        before = len(trial.applied)
        if len(trial.apply([repair]).applied) > before:
            done = "deleted" if now is None else "edited"
            problem = f"{entry.path} was {done} by the commit {commit}."
            yield Finding("history", problem, remedy, repair=repair)
