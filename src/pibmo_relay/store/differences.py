"""Comparing two snapshots entry by entry, so that binding a volume changes nothing."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from pibmo_relay.model.bound import BoundPath, parse_bound_path
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.message import decode_header, pointers
from pibmo_relay.store.objects import Oid, blob_id
from pibmo_relay.store.snapshot import Snapshot


class Difference(NamedTuple):
    """An entry's content on each side, as bytes or a blob's id. None means absent."""

    entry: Entry
    old: bytes | Oid | None
    new: bytes | Oid | None


def differences(
    old: Snapshot,
    new: Snapshot,
    *,
    removals: bool = True,
    implied: bool = True,
    skip_bound: Container[int] = (),
) -> Iterator[Difference]:
    """The entries that differ, bound or loose. The cost follows the size of the change.

    Without `removals`, entries only in `old` are skipped. Without `implied`, so are the pointers
    that a new bound message brings by itself, which are two thirds of a large batch. The bound
    files of the volumes in `skip_bound` are not opened.
    """
    for path, was, now in new.objects.diff(old.tree, new.tree, removals=removals):
        if entry := parse_path(path):
            before, after = was or old.content(entry), now or new.content(entry)
            if not same(before, after):
                yield Difference(entry, before, after)
        elif (file := parse_bound_path(path)) and file.volume not in skip_bound:
            if now:
                yield from (Difference(e, b, a) for e, a, b in _only_in(new, old, file, implied))
            if was and removals:
                gone = _only_in(old, new, file, True)
                yield from (Difference(e, b, None) for e, b, a in gone if a is None)


def same(one: bytes | Oid | None, other: bytes | Oid | None) -> bool:
    if one is None or other is None or type(one) is type(other):
        return one == other
    return blob_id(one) == blob_id(other)


def _only_in(
    ours: Snapshot, theirs: Snapshot, file: BoundPath, implied: bool
) -> Iterator[tuple[Entry, bytes, bytes | Oid | None]]:
    """The entries of one of our bound files that they lack or have otherwise, with theirs."""
    opened = ours.bound.open(file)
    known = theirs.bound.open(file).lines if file in theirs.bound.blobs else {}
    shadowed, shared = ours.has_loose(file.volume), theirs.has_volume(file.volume)
    for message_id, line in opened.lines.items():
        if known.get(message_id) != line:
            entries = opened.entries(file.volume, message_id)
            message = Entry("message", file.volume, message_id)
            if entries and not implied and not (shared and theirs.has(message)):
                header = decode_header(entries[message].decode("utf-8-sig"))
                brought = set(pointers(header, file.volume))
                entries = {entry: data for entry, data in entries.items() if entry not in brought}
            for entry, content in entries.items():
                other = theirs.content(entry) if shared else None
                if not same(content, other) and not (shadowed and ours.blob(entry.path)):
                    yield entry, content, other
