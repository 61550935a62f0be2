"""Deleting parked refs: those whose mail has landed, and ours that must not land."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.bundles import Bundle, keys_of
from pibmo_relay.store.fetches import LEADER
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.parked import forget_parked, own_parked
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import refuses_refs
from pibmo_relay.sync.outbox import Load
from pibmo_relay.sync.parking import MAX_REFS
from pibmo_relay.sync.remote import Parked, Remote, parked_family
from pibmo_relay.sync.transport import Patience, Update
from pibmo_relay.sync.worker import Worker

STILL_PARKED = (
    "The purged message is still parked on the remote, where another member may land it, "
    "so it may yet reach history. The next push from this clone tries to remove it."
)
_NOT_YET_PURGED = (
    "{} is no longer parked, but a member who has fetched it can land it until the purge is "
    "pushed, so it may yet reach history."
)
_LANDED_FIRST = "Another member landed {} before the purge did, so git's history holds it."


def sweeps(
    upstream: Upstream, parked: Parked, carried: Sequence[Bundle], *, leading: bool
) -> list[Update]:
    """The deletions that go with a push of the `carried` bundles."""
    family, names = parked_family(upstream), [LEADER] if leading else []
    names += [name for name in parked.refs if name not in (*names, *parked.bundles)]
    # If one that we carry has gone, its sender may have purged it, and the push must fail.
    exact = [Update(f"{family}/{one.key}", None, parked.refs[one.key]) for one in carried]
    return [*(Update(f"{family}/{name}", None) for name in names), *exact]


def _has_held(tip: Snapshot, message_id: str, since: Oid | None) -> bool:
    for past in tip.history():
        if past.locate(message_id) is not None:
            return True
        if past.commit == since:
            break
    return False


@dataclass
class Sweeper:
    """One delivery's deletions. `spent` are refs to delete after it, in pushes of their own."""

    worker: Worker
    remote: Remote
    patience: Patience
    spent: list[str] = field(default_factory=list)
    _tried: set[str] = field(default_factory=set)
    # Each purged message whose parked copy was deleted, with the base at that time.
    _withdrawn: dict[str, Oid | None] = field(default_factory=dict)

    async def sweep(self, upstream: Upstream, names: Sequence[str], *, early: bool = False) -> bool:
        """Delete these refs, in as many pushes as the host needs. Returns whether all are gone.

        With `early`, one that was not there is not forgotten: its push may still be on its way.
        """
        left = list(names[:MAX_REFS])
        while left:
            part = left[: self.remote.contact(upstream).max_refs or None]
            try:
                report = await self.remote.push(
                    upstream, self.patience, [Update(ref, None) for ref in part]
                )
                error: RelayError | None = next(iter(report.refused.values()), None)
            except RelayError as failure:
                error = failure
            if error is None:
                gone = report.advertised.keys() & part if early else part
                await self.worker.call(partial(forget_parked, self.worker.store, gone))
                del left[: len(part)]
            elif refuses_refs(error) and len(part) > 1:
                self.remote.limit(upstream, max_refs=len(part) // 2)
            else:
                emit("park.failed", cause=error.code)
                if refuses_refs(error):
                    self.remote.limit(upstream, no_parking=True)
                return False
        return True

    async def withdraw(self, upstream: Upstream, keys: set[str]) -> bool:
        """Delete our parked commits that hold any of `keys`. Returns whether none is left."""
        ours = [ref for ref, held in own_parked(self.worker.store).items() if keys & set(held)]
        # The leader's ref may be a second name for one of them.
        names = [*ours, f"{parked_family(upstream)}/{LEADER}"]
        return not ours or await self.sweep(upstream, names, early=True)

    async def withdraw_purged(self, upstream: Upstream, load: Load) -> None:
        """Try once for each, and say so if that fails or is cut short."""
        if purged := load.purged - self._tried:
            self._tried |= purged
            try:
                if await self.withdraw(upstream, purged):
                    self._withdrawn |= dict.fromkeys(purged, load.base)
            finally:
                if purged - self._withdrawn.keys():
                    self.worker.store.notify(STILL_PARKED)

    def report_purged(self) -> None:
        """Say which of the withdrawn messages reached history, or still can. This blocks.

        A leader whose host makes it delete refs apart lands what it has fetched, parked or not.
        Only the tombstone on the branch stops it.
        """
        store = self.worker.store
        for key, since in self._withdrawn.items():
            if _has_held(store.base(), key, since):
                store.notify(_LANDED_FIRST.format(key))
            elif not store.base().is_purged(key):
                store.notify(_NOT_YET_PURGED.format(key))

    def leftovers(self, upstream: Upstream, names: Sequence[str]) -> list[str]:
        """The refs that are left to delete, with the parked ones called `names`. This blocks."""
        store, family = self.worker.store, f"{parked_family(upstream)}/"
        ours = own_parked(store)
        queued = keys_of(store.queued()) if ours else set()
        landed = [ref for ref, keys in ours.items() if not queued & set(keys)]
        # These may have arrived after the purge had tried to delete them.
        purged = [ref for ref, keys in ours.items() if any(map(store.base().is_purged, keys))]
        # Whoever landed our parked mail has deleted its ref, but nobody else knows of an upload.
        forget_parked(store, (ref for ref in (*landed, *purged) if ref.startswith(family)))
        uploads = [ref for ref in landed if not ref.startswith(family)]
        others = (family + name for name in names)
        return [*dict.fromkeys([*others, *self.spent, *purged, *uploads])]
