"""The only kinds of change that are ever committed or replayed, and finding them by content."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pibmo_relay.model.layout import (
    AUTO_UPGRADE_FILE,
    ID_FILE,
    ROSTER_FILE,
    VERSION_FILE,
    Entry,
    Kind,
)
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.text import count
from pibmo_relay.store.differences import differences, same
from pibmo_relay.store.objects import Oid, blob_id
from pibmo_relay.store.snapshot import Snapshot


class Add(NamedTuple):
    """Add a file. A message brings its pointers, and a tombstone removes its message.

    Bytes are this process's own work, or a bound line's. A blob is checked first.
    `lost` marks a file that the remote branch once had.
    """

    entry: Entry
    content: bytes | Oid
    lost: bool = False


class Restore(NamedTuple):
    """Put back a good blob, if the file is still the damaged one."""

    entry: Entry
    damaged: Oid
    good: bytes | Oid


class Drop(NamedTuple):
    """Remove a marker, if an earlier one records the same fact."""

    entry: Entry


class MergeRoster(NamedTuple):
    """Apply the difference between `ancestor` and `ours` to team.json."""

    ancestor: Roster | None
    ours: Roster


class Put(NamedTuple):
    """Add a file that says which store this is, or its format, unless the store has one."""

    path: str
    content: bytes | Oid


class OpenGate(NamedTuple):
    """Move the store to format 4, and add `features` to what it requires of a reader."""

    features: frozenset[str] = frozenset()


Change = Add | Restore | Drop | MergeRoster | Put | OpenGate

# What may come from a parked commit or a person's commit.
PLAIN: Collection[Kind] = ("message", "original", "attachment", "pointer", "marker")

_RANK = {"tombstone": 0, "message": 1}
_NOUNS = {
    Restore: "repair",
    Drop: "redundant marker",
    MergeRoster: "roster change",
    Put: "store file",
    OpenGate: "format change",
}


def rank(entry: Entry) -> int:
    """Tombstones, then messages, then the files that need their message to be there."""
    return _RANK.get(entry.kind, 2)


def in_order(adds: Iterable[Add]) -> list[Add]:
    return sorted(adds, key=lambda add: rank(add.entry))


def changes_roster(changes: Iterable[Change]) -> bool:
    return any(isinstance(change, MergeRoster) for change in changes)


def additions(target: Snapshot, source: Snapshot) -> list[Add]:
    """The messages of `source` that `target` lacks, and likewise what goes with a message."""
    return in_order(
        Add(entry, new)
        for entry, old, new in differences(target, source, removals=False)
        if new is not None and old is None and entry.kind in PLAIN
    )


def unpushed(local: Snapshot, tip: Snapshot, base: Snapshot, fork: Snapshot) -> list[Change]:
    """What `local` holds and the remote's `tip` lacks. This is the flush queue.

    `base` is the tip that `local` was last built on. It tells our repairs from other people's
    edits; additions are judged by content alone, so mail that the remote lost is found too.
    `fork` holds the roster that ours is an edit of.
    """
    adds: list[Add] = []
    repairs: list[Change] = []
    for entry, old, new in differences(tip, local, removals=False, implied=False):
        assert new is not None
        before = old if base.tree == tip.tree else base.content(entry)
        if old is None or before is None:
            adds.append(Add(entry, new, lost=before is not None))
        elif not same(before, new):
            repairs.append(Restore(entry, blob_id(before), new))
    for entry, _, _ in differences(local, base, removals=False):
        if not local.has(entry):
            # A purge takes its files along by itself, unless someone has pushed them back since.
            if entry.kind == "message" and local.is_purged(entry.id):
                adds.append(Add(Entry("tombstone", 0, entry.id), b""))
            elif entry.kind == "marker":
                repairs.append(Drop(entry))
    if local.blob(ROSTER_FILE) != tip.blob(ROSTER_FILE) and (ours := local.sound_roster):
        repairs.append(MergeRoster(fork.last_sound_roster, ours))
    return [*_store_files(local, tip, base), *in_order(adds), *repairs]


def _store_files(local: Snapshot, tip: Snapshot, base: Snapshot) -> list[Change]:
    paths = [VERSION_FILE, ID_FILE]
    # Mail that is merged into a store of 0.1.0 must not make that store a new one.
    if tip.commit is None or base.blob(AUTO_UPGRADE_FILE):
        paths.append(AUTO_UPGRADE_FILE)
    own = ((path, local.blob(path)) for path in paths if not tip.blob(path))
    changes: list[Change] = [Put(path, blob) for path, blob in own if blob]
    if local.features is not None and (tip.features is None or local.features - tip.features):
        changes.append(OpenGate(local.features))
    return changes


def describe(changes: Iterable[Change]) -> str:
    """`2 messages, 1 marker`: for commit titles and notices. It never quotes mail."""
    nouns = Counter(
        change.entry.kind if isinstance(change, Add) else _NOUNS[type(change)] for change in changes
    )
    return ", ".join(count(number, noun) for noun, number in nouns.items())
