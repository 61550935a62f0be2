"""Parking: leaving pending mail on the remote, for the leader to land with everyone else's.

One push lands all parked mail, so in a crowd every other push is wasted. The push that parks also
tries to create the leader's ref. That is only advice: a follower who tires of waiting races like
anyone else, so a leader who dies costs time and nothing more.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.leases import Claim
from pibmo_relay.store.bundles import Bundle
from pibmo_relay.store.fetches import LEADER
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.parked import confirm_parked, forget_parked, write_parked
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import SyncError, refuses_refs
from pibmo_relay.sync.remote import Remote, own_refs, parked_family
from pibmo_relay.sync.transport import Patience, Update
from pibmo_relay.sync.worker import Worker

# Whoever lands them downloads them all, so they must stay few.
MAX_REFS = 500
# Parked mail lands with this leader or the next, and each takes about two looks and their pauses.
_LOOKS = 6
_CATCH_UP_LOOKS = 4
_LEAST_PAUSE = 0.1
_EASING = 1.3

# Among so few, a fetch that comes too early wastes less than a look before it would.
_FEW = 12

type Place = Literal["leader", "follower", "hopeful", "not parked"]


@dataclass
class Parking:
    """One delivery's parked commit. Parking only saves work, so a remote may say no to it."""

    worker: Worker
    remote: Remote
    patience: Patience
    commit: Oid | None = None
    _took: float = 0.0
    _among_few: bool = False
    _has_waited: bool = False

    def is_allowed(self, upstream: Upstream) -> bool:
        contact = self.remote.contact(upstream)
        return contact.trusted and not contact.no_parking and contact.parked.count(" ") < MAX_REFS

    async def park(
        self, upstream: Upstream, bundles: Sequence[Bundle], claims: Sequence[Claim], style: str
    ) -> Place:
        family, store = parked_family(upstream), self.worker.store
        commit = await self.worker.call(lambda: write_parked(store, family, bundles, claims, style))
        if commit is None:
            return "not parked"
        ours, leader = Update(f"{family}/{commit}", commit), Update(f"{family}/{LEADER}", commit)
        alone = self.remote.contact(upstream).max_refs == 1
        started = trio.current_time()
        try:
            report = await self.remote.push(
                upstream, self.patience, [ours] if alone else [ours, leader]
            )
            error = report.refused.get(ours.ref)
        except SyncError as failure:
            error = failure
        await self.worker.call(lambda: confirm_parked(store, ours.ref, bundles))
        if error and refuses_refs(error) and not alone:
            self.remote.limit(upstream, max_refs=1)
            return await self.park(upstream, bundles, claims, style)
        if error:
            emit("park.failed", cause=error.code)
            if refuses_refs(error):
                self.remote.limit(upstream, no_parking=True)
                await self.worker.call(lambda: forget_parked(store, [ours.ref]))
            return "not parked"
        self.commit, self._took = commit, trio.current_time() - started
        self.remote.seen_twice(upstream, own_refs(upstream, report.advertised).parked)
        members = await self.worker.call(lambda: store.snapshot().roster.addressable)
        self._among_few = len(members) <= _FEW
        leading = not alone and leader.ref not in report.refused
        emit("park.finished", commit=str(commit), leading=leading)
        if leading and (led := store.age("led")) is not None and led < 4 * self._took:
            with suppress(SyncError):
                await self._let_followers_catch_up(upstream)
        return "leader" if leading else "follower"

    async def follow(self, upstream: Upstream) -> Place:
        """List refs until our mail has probably landed, or we should land it ourselves.

        `hopeful` means that it should have by now, and that nothing was listed.
        """
        assert self.commit is not None
        random, pace = self.worker.runtime.random, max(self._took, _LEAST_PAUSE)
        tips, leaderless = set(), 0
        if not self._has_waited:
            self._has_waited = True
            # The leader has to fetch and to push, and we have to look.
            await trio.sleep(pace * (2.2 if self._among_few else 1))
            if self._among_few:
                return "hopeful"
        pace *= 0.1 if self._among_few else 1
        # Half of the time that is left is kept for a push of our own.
        with trio.move_on_at((trio.current_effective_deadline() + trio.current_time()) / 2):
            for _ in range(_LOOKS * (1 + self._among_few)):
                await trio.sleep(random.uniform(0.75, 1.25) * pace)
                started = trio.current_time()
                seen = await self.remote.list_refs(upstream, self.patience)
                # A slow look means a busy remote, and followers must not add to that.
                pace = max(pace * _EASING, 0 if self._among_few else trio.current_time() - started)
                tips.add(seen.tip)
                if str(self.commit) not in seen.parked or len(tips) > 2:
                    return "follower"
                if LEADER not in seen.parked:
                    # Most followers see this at about the same time, and only a few need try.
                    leaderless += 1
                    rank = sorted(seen.parked).index(str(self.commit))
                    if rank < 4**leaderless // 2 and await self._take_lead(upstream, self.commit):
                        return "leader"
        emit("follow.abandoned")
        return "leader"

    async def upload(self, upstream: Upstream, bundles: Sequence[Bundle], style: str) -> None:
        """Send large mail ahead to a ref that nobody fetches, so that its race is short."""
        family, store = f"refs/relay/uploads/{upstream.branch}", self.worker.store
        commit = await self.worker.call(lambda: write_parked(store, family, bundles, (), style))
        if commit is None:
            return
        ours, size = Update(f"{family}/{commit}", commit), sum(one.size for one in bundles)
        with suppress(SyncError):
            await self.remote.push(upstream, self.patience, [ours], size=size)
        await self.worker.call(lambda: confirm_parked(store, ours.ref, bundles))

    async def _let_followers_catch_up(self, upstream: Upstream) -> None:
        """Those whom we have just carried are a fetch behind us, and likely to park again."""
        expected = self.remote.contact(upstream).carried * 3 // 4
        for _ in range(_CATCH_UP_LOOKS):
            if len((await self.remote.list_refs(upstream, self.patience)).parked) - 2 >= expected:
                return

    async def _take_lead(self, upstream: Upstream, commit: Oid) -> bool:
        leader = Update(f"{parked_family(upstream)}/{LEADER}", commit)
        return not (await self.remote.push(upstream, self.patience, [leader])).refused
