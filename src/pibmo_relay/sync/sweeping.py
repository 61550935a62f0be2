"""Deleting parked refs: those whose mail has landed, and ours that must not land."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.bundles import Bundle, keys_of
from pibmo_relay.store.fetches import LEADER
from pibmo_relay.store.parked import forget_parked, own_parked
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import refuses_refs
from pibmo_relay.sync.parking import MAX_REFS
from pibmo_relay.sync.remote import Parked, Remote, parked_family
from pibmo_relay.sync.transport import Patience, Update
from pibmo_relay.sync.worker import Worker

STILL_PARKED = (
    "The purged message is still parked on the remote, where another member may land it, "
    "so it may yet reach history. The next push from this clone tries to remove it."
)


def sweeps(
    upstream: Upstream, parked: Parked, carried: Sequence[Bundle], *, leading: bool
) -> list[Update]:
    """The deletions that go with a push of the `carried` bundles."""
    family, names = parked_family(upstream), [LEADER] if leading else []
    names += [name for name in parked.refs if name not in (*names, *parked.bundles)]
    # If one that we carry has gone, its sender may have purged it, and the push must fail.
    exact = [Update(f"{family}/{one.key}", None, parked.refs[one.key]) for one in carried]
    return [*(Update(f"{family}/{name}", None) for name in names), *exact]


@dataclass
class Sweeper:
    """One delivery's deletions. `spent` are refs to delete after it, in pushes of their own."""

    worker: Worker
    remote: Remote
    patience: Patience
    spent: list[str] = field(default_factory=list)
    _withdrawn: set[str] = field(default_factory=set)

    async def sweep(self, upstream: Upstream, names: Sequence[str]) -> bool:
        """Delete these refs, in as many pushes as the host needs. Returns whether all are gone."""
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
                await self.worker.call(partial(forget_parked, self.worker.store, part))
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
        return not ours or await self.sweep(
            upstream, [*ours, f"{parked_family(upstream)}/{LEADER}"]
        )

    async def withdraw_purged(self, upstream: Upstream, keys: set[str]) -> None:
        """Try once for each, and say so if that fails or is cut short."""
        if purged := keys - self._withdrawn:
            self._withdrawn |= purged
            withdrawn = False
            try:
                withdrawn = await self.withdraw(upstream, purged)
            finally:
                if not withdrawn:
                    self.worker.store.notify(STILL_PARKED)

    def leftovers(self, upstream: Upstream, names: Sequence[str]) -> list[str]:
        """The refs that are left to delete, with the parked ones called `names`. This blocks."""
        store, family = self.worker.store, f"{parked_family(upstream)}/"
        ours = own_parked(store)
        queued = keys_of(store.queued()) if ours else set()
        landed = [ref for ref, keys in ours.items() if not queued & set(keys)]
        # Whoever landed our parked mail has deleted its ref, but nobody else knows of an upload.
        forget_parked(store, (ref for ref in landed if ref.startswith(family)))
        uploads = [ref for ref in landed if not ref.startswith(family)]
        return [*dict.fromkeys([*(family + name for name in names), *self.spent, *uploads])]
