"""The steps of one delivery. Each does one thing, and says how it went."""

from pibmo_relay.events import emit
from pibmo_relay.store.binding import CATCH_UP, STEP
from pibmo_relay.store.bundles import STORE
from pibmo_relay.store.fetches import LEADER
from pibmo_relay.store.pushes import Push
from pibmo_relay.store.signing import asks_for_signing
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.decisions import LARGE, Attempt, Event, State
from pibmo_relay.sync.declines import Declines
from pibmo_relay.sync.outbox import Goal, Load, Outbox
from pibmo_relay.sync.parking import Parking, Place
from pibmo_relay.sync.pushing import Pusher
from pibmo_relay.sync.remote import Parked, Remote
from pibmo_relay.sync.sweeping import Sweeper, sweeps
from pibmo_relay.sync.transport import Patience, Update
from pibmo_relay.sync.worker import Worker

# After meeting a crowd, the next writes on this clone expect it for this many seconds.
_CROWDED_FOR = 2.0
# An address is taken to hold the same store for this long after a fetch has shown it to.
_TRUSTED_FOR = 60.0


class Steps:
    """`saw_abandoned` says that mail is parked whose sender seems to have gone."""

    def __init__(
        self,
        worker: Worker,
        remote: Remote,
        patience: Patience,
        goal: Goal,
        upstream: Upstream,
        *,
        parking: bool,
    ) -> None:
        self.worker, self.remote, self.patience, self.upstream = worker, remote, patience, upstream
        self.outbox = Outbox(worker.store, goal)
        self.pusher = Pusher(worker, remote, patience)
        self.parking = Parking(worker, remote, patience)
        self.sweeper = Sweeper(worker, remote, patience)
        self.declines = Declines(self.pusher, self.outbox, self.sweeper)
        self.saw_abandoned = False
        self._store = worker.store
        self._may_park = parking
        self._stamp = self._store.time_touched("fetched")
        self._fetched = self._met_leader = False
        self._place: Place = "not parked"

    async def survey(self, state: State | None) -> tuple[Load, Attempt]:
        """What the next push would hold, as the clone stands now."""

        def look() -> tuple[Load, Attempt]:
            self.upstream = self._store.upstream() or self.upstream
            contact, most = self.remote.contact(self.upstream), state.most if state else None
            load = self.outbox.next_load(contact, most, fetched=self._fetched)
            signed = load.due and asks_for_signing(self._store)
            self.pusher.style = "signed" if signed else self.declines.style or contact.commit_style
            large = load.size > LARGE and self._may_park
            return load, Attempt(
                bundles=len(load.own) + len(load.carried),
                large=large and self.parking.is_allowed(self.upstream),
                can_park=load.parkable is not None and self._may_park,
                again=self.pusher.has_failed_on(load.base),
                retry=load.retry,
            )

        return await self.worker.call(look)

    def has_seen_branch(self) -> bool:
        """Whether what the clone says of the branch is recent enough to report."""
        goal = self.outbox.goal
        if goal.parked or not goal.changes:
            return self._fetched or not goal.parked
        by_another = self._store.time_touched("fetched") != self._stamp
        return self._fetched or self.pusher.has_landed or by_another

    def is_crowded(self) -> bool:
        return self._is_recent("crowded", _CROWDED_FOR)

    async def fetch(self, state: State, attempt: Attempt) -> tuple[Event, Attempt]:
        # Only a member who is about to push has any use for the parked mail.
        will_follow = self._met_leader and attempt.can_park and not state.parked
        following = self._place in ("follower", "hopeful")
        wanted = not (following or will_follow)
        self.outbox.parked = await self.remote.fetch(self.upstream, self.patience, parked=wanted)
        if following:
            self._store.touch("crowded")
            self._place = "not parked"
        self._fetched, self._met_leader = True, False
        return "crowd" if will_follow or self.outbox.parked.has_leader else "done", attempt

    async def push(self, state: State, load: Load, attempt: Attempt) -> tuple[Event, Attempt]:
        outbox, upstream = self.outbox, self.upstream
        contact, bare = self.remote.contact(upstream), state.bare and bool(load.keys)
        claims = [] if bare else outbox.claims()
        step = CATCH_UP if outbox.binding else 0 if contact.no_binding or state.bare else STEP
        push = await self.pusher.write(load, claims, 0 if bare else step)
        deletions = sweeps(upstream, outbox.parked, load.carried, leading=self._place == "leader")
        together = deletions if push and not (state.bare or contact.sweep_apart) else []
        if push is None:
            outbox.settle(load.keys | {STORE})
            outbox.binding = outbox.binding and bare
        else:
            extras = bool(together) or (bool(push.binds or claims) and not state.bare)
            if (event := await self._send(push, together, load)) != "done":
                crowd = self._met_leader and self._is_recent("fetched", _TRUSTED_FOR)
                return event, attempt._replace(extras=extras, crowd=crowd)
            if bare:
                self.declines.note_bare_landing(upstream, load)
        self.sweeper.spent += [] if together else [update.ref for update in deletions]
        self._place, outbox.upkeep = "not parked", False
        left = {k: one for k, one in outbox.parked.bundles.items() if k not in load.keys}
        outbox.parked = Parked({key: outbox.parked.refs[key] for key in left}, left)
        return "done", attempt

    async def park(self, load: Load) -> Event:
        if load.parkable is None or not self.parking.is_allowed(self.upstream):
            return "not parked"
        self.outbox.claim_was_sent = True
        claims, style = self.outbox.claims(), self.pusher.style
        self._place = await self.parking.park(self.upstream, load.parkable, claims, style)
        return self._place

    async def follow(self) -> Event:
        self._place = await self.parking.follow(self.upstream)
        return self._place

    def finish(self) -> list[str]:
        """Keep what was learned, and return the refs that are left to delete. This blocks."""
        self.declines.keep_style(self.upstream)
        self.sweeper.report_purged()
        parked, names = self.outbox.parked, [LEADER] if self._place == "leader" else []
        if self.outbox.goal.parked:
            names += [name for name in parked.refs if name not in parked.bundles]
        return self.sweeper.leftovers(self.upstream, names)

    async def _send(self, push: Push, deletions: list[Update], load: Load) -> Event:
        outbox, was_sent = self.outbox, self.outbox.claim_was_sent
        outbox.claim_was_sent = True
        event = await self.pusher.send(self.upstream, push, deletions, load)
        outbox.claim_was_sent = was_sent or event in ("done", "failed")
        shown = self.pusher.parked
        self._met_leader = LEADER in shown and not (deletions or self._place == "leader")
        if event in ("declined", "unknown", "too large"):
            self.declines.note(
                load, "no_binding" if push.binds else "sweep_apart" if deletions else None
            )
        elif event == "done":
            emit("round.won", carried=len(load.carried))
            unclaimed = {} if deletions or outbox.parked.refs else shown
            self.saw_abandoned = (
                self.remote.seen_twice(self.upstream, unclaimed) and not self.is_crowded()
            )
            if led := {one.key for one in load.carried} - {str(self.parking.commit)}:
                self._store.touch("led")
                self.remote.contact(self.upstream).update(carried=len(led))
            if led or self._met_leader:
                self._store.touch("crowded")
        return event

    def _is_recent(self, stamp: str, seconds: float) -> bool:
        age = self._store.age(stamp)
        return age is not None and age < seconds
