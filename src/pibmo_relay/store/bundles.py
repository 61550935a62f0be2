"""The queue, cut into the smallest parts that can be pushed apart."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pibmo_relay.model.layout import ROSTER_FILE
from pibmo_relay.model.leases import Claim
from pibmo_relay.store.changes import PLAIN, Add, Change, Drop, MergeRoster, Restore
from pibmo_relay.store.objects import Objects

# The key of changes to the store's own files, such as its version. They go with every push.
STORE = "store"
# Pointers and tree entries, roughly.
_OVERHEAD = 200


class Bundle(NamedTuple):
    """Changes that land together or not at all: those about one message, or one parked commit."""

    key: str
    changes: Sequence[Change]
    size: int
    claims: Sequence[Claim] = ()

    @property
    def is_plain(self) -> bool:
        """Whether a parked commit can carry it."""
        return all(isinstance(c, Add) and c.entry.kind in PLAIN for c in self.changes)


def key_of(change: Change) -> str:
    if isinstance(change, Add | Restore | Drop):
        return change.entry.id
    return ROSTER_FILE if isinstance(change, MergeRoster) else STORE


def keys_of(changes: Iterable[Change]) -> set[str]:
    return set(map(key_of, changes))


def bundle(objects: Objects, changes: Iterable[Change]) -> dict[str, Bundle]:
    grouped: dict[str, list[Change]] = {}
    for change in changes:
        grouped.setdefault(key_of(change), []).append(change)
    return {
        key: Bundle(key, own, sum(_size(objects, change) for change in own))
        for key, own in grouped.items()
    }


def _size(objects: Objects, change: Change) -> int:
    return _OVERHEAD + (objects.size(change.content) if isinstance(change, Add) else 0)
