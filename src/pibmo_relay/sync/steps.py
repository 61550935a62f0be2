"""The steps of one delivery. Each does one thing, and says how it went."""

from functools import partial

from pibmo_relay.events import emit
from pibmo_relay.model.leases import Claim
from pibmo_relay.store import replay
from pibmo_relay.store.binding import CATCH_UP, STEP
from pibmo_relay.store.bundles import STORE, keys_of
from pibmo_relay.store.fetches import LEADER
from pibmo_relay.store.held_back import hold_back
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.parked import forget_parked, own_parked
from pibmo_relay.store.pushes import Push, write_push
from pibmo_relay.store.signing import asks_for_signing, has_identity
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync import failures
from pibmo_relay.sync.decisions import LARGE, Attempt, Event, State
from pibmo_relay.sync.failures import DeclinedError, SyncError, TransientError
from pibmo_relay.sync.outbox import Goal, Load, Outbox
from pibmo_relay.sync.parking import Parking
from pibmo_relay.sync.remote import Parked, Patience, Remote, own_refs, parked_family
from pibmo_relay.sync.transport import Update
from pibmo_relay.sync.worker import Worker

STILL_PARKED = (
    "The purged message is still parked on the remote, where another member may land it, "
    "so it may yet reach history. The next push from this clone tries to remove it."
)

# After meeting a crowd, the next writes on this clone expect it for this many seconds.
_CROWDED_FOR = 2.0
# An address is taken to hold the same store for this long after a fetch has shown it to.
_TRUSTED_FOR = 60.0
_WORTH_HALVING = 64 << 10

_EVENTS: dict[type[SyncError], Event] = {
    failures.BehindError: "behind",
    failures.RaceError: "raced",
    failures.TooLargeError: "too large",
    failures.DeclinedError: "declined",
    failures.UnknownError: "unknown",
}


class Steps:
    """`error` is the last that a step met. `saw_abandoned` is about other members' parked mail."""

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
        self.parking = Parking(worker, remote, patience)
        self.error: SyncError | None = None
        self.style = "anonymous"
        self.saw_abandoned = self.handed_over = False
        self._store = worker.store
        self._may_park = parking
        self._stamp = self._store.time_touched("fetched")
        self._fetched = self._pushed = self._leading = self._following = self._met_leader = False
        self._tried_style: str | None = None
        self._held = self._binds = False
        self._failed_on: list[Oid | None] = []
        self._declined: set[str] = set()
        self._blamed: str | None = None
        self._withdrawn: set[str] = set()
        self._spent: list[str] = []

    async def survey(self, state: State | None) -> tuple[Load, Attempt]:
        """What the next push would hold, as the clone stands now."""

        def look() -> tuple[Load, Attempt]:
            self.upstream = self._store.upstream() or self.upstream
            contact = self.remote.contact(self.upstream)
            load = self.outbox.load(contact, state.most if state else None, fetched=self._fetched)
            signed = load.due and asks_for_signing(self._store)
            self.style = "signed" if signed else self._tried_style or contact.commit_style
            return load, Attempt(
                bundles=len(load.own) + len(load.carried),
                large=load.size > LARGE
                and self._may_park
                and self.parking.is_allowed(self.upstream),
                can_park=load.parkable is not None and self._may_park,
                again=load.base in self._failed_on,
                retry=load.retry,
            )

        return await self.worker.call(look)

    def has_seen_branch(self) -> bool:
        """Whether what the clone says of the branch is recent enough to report."""
        goal = self.outbox.goal
        if goal.parked or not goal.changes:
            return self._fetched or not goal.parked
        return self._fetched or self._pushed or self._store.time_touched("fetched") != self._stamp

    def is_crowded(self) -> bool:
        age = self._store.age("crowded")
        return age is not None and age < _CROWDED_FOR

    async def fetch(self, state: State, attempt: Attempt) -> tuple[Event, Attempt]:
        # Only a member who is about to push has any use for the parked mail.
        will_follow = self._met_leader and attempt.can_park and not state.parked
        wanted = not (self._following or will_follow)
        self.outbox.parked = await self.remote.fetch(self.upstream, self.patience, parked=wanted)
        if self._following:
            self._store.touch("crowded")
        self._fetched, self._following, self._met_leader = True, False, False
        return "crowd" if will_follow or self.outbox.parked.has_leader else "done", attempt

    async def push(self, state: State, load: Load, attempt: Attempt) -> tuple[Event, Attempt]:
        outbox, was_sent = self.outbox, self.outbox.claim_was_sent
        contact, bare = self.remote.contact(self.upstream), state.bare and bool(load.keys)
        claims = [] if bare else outbox.claims()
        step = CATCH_UP if outbox.binding else 0 if contact.no_binding or state.bare else STEP
        push = await self._write(load, claims, 0 if bare else step)
        sweeps = self._sweeps(load)
        together = bool(sweeps and push) and not (state.bare or contact.sweep_apart)
        if push is None:
            outbox.settle(load.keys | {STORE})
            outbox.binding = outbox.binding and bare
        else:
            along = bool(push.binds or claims) and not state.bare
            attempt = attempt._replace(extras=together or along)
            outbox.claim_was_sent = True
            event = await self._send(push, sweeps if together else [], load)
            if event != "done":
                outbox.claim_was_sent = was_sent or event == "failed"
                if event in ("declined", "unknown", "too large"):
                    outbox.wanted |= load.keys
                    self._declined = load.keys
                    self._blamed = (
                        "no_binding" if push.binds else "sweep_apart" if together else None
                    )
                age = self._store.age("fetched")
                is_ours = age is not None and age < _TRUSTED_FOR
                return event, attempt._replace(crowd=self._met_leader and is_ours)
            if bare and self._blamed and self._declined == load.keys:
                self.remote.limit(self.upstream, **{self._blamed: True})
            emit("round.won", carried=len(load.carried))
            if {one.key for one in load.carried} - {str(self.parking.commit)}:
                self._store.touch("crowded")
        self._spent += [] if together else [update.ref for update in sweeps]
        self._leading = outbox.upkeep = False
        left = {k: one for k, one in outbox.parked.bundles.items() if k not in load.keys}
        outbox.parked = Parked({key: outbox.parked.refs[key] for key in left}, left)
        return "done", attempt

    async def probe(self, attempt: Attempt) -> tuple[Event, Attempt]:
        """Push a commit with no mail, made as the user would, and signed if the host asks."""
        assert self.error is not None
        before = self.style
        if failures.wants_signature(self.error):
            self.style = "signed"
        elif before == "anonymous" and await self.worker.call(lambda: has_identity(self._store)):
            self.style = "user"
        self._tried_style = self.style
        push = await self._write(None, [], 0)
        assert push is not None
        declined = self.error
        event = await self._send(push, [], None)
        if event == "done":
            self.error = declined
        unsure = isinstance(declined, TransientError)
        return event, attempt._replace(restyled=self.style != before, unsure=unsure)

    async def park(self, load: Load) -> Event:
        if load.parkable is None or not self.parking.is_allowed(self.upstream):
            return "not parked"
        self.outbox.claim_was_sent = True
        place = await self.parking.park(
            self.upstream, load.parkable, self.outbox.claims(), self.style
        )
        self._leading = place == "leader"
        return place

    async def follow(self) -> Event:
        place = await self.parking.follow(self.upstream)
        self._leading, self._following = place == "leader", place == "follower"
        return place

    async def hold_back(self, load: Load) -> None:
        """The host declines this one bundle, and takes other commits."""
        assert self.error is not None
        if load.keys != self._declined:
            return  # The queue has changed since, so the next push must tell.
        reason, contact = self.error.message, self.remote.contact(self.upstream)
        self.outbox.settle(load.keys)
        self._held = True
        for one in load.carried:
            self.remote.limit(self.upstream, declined=f"{contact.declined} {one.key[:12]}")
            emit("parked.declined", commit=one.key)
        for one in load.own:
            await self.worker.call(partial(hold_back, self._store, one.key, reason))
            emit("delivery.held_back", key=one.key)
            if one.key not in keys_of(self.outbox.goal.changes) and not self.outbox.goal.held:
                self._store.notify(f"{one.key} is held back, and other mail goes past it. {reason}")
            # If parking was refused too, it was for this message.
            contact.update(no_parking=False, max_refs=0)
            await self.parking.withdraw(self.upstream, {one.key})

    async def withdraw_purged(self, load: Load) -> None:
        if purged := load.purged - self._withdrawn:
            self._withdrawn |= purged
            withdrawn = False
            try:
                withdrawn = await self.parking.withdraw(self.upstream, purged)
            finally:
                if not withdrawn:
                    self._store.notify(STILL_PARKED)

    def finish(self) -> list[str]:
        """Keep what was learned, and return the refs that are left to delete. This blocks."""
        # If one message was at fault, the style of its commit may not have been.
        if self._tried_style and self._pushed and not self._held:
            self.remote.contact(self.upstream).update(commit_style=self._tried_style)
        parked, family = self.outbox.parked, f"{parked_family(self.upstream)}/"
        names = [LEADER] if self._leading else []
        if self.outbox.goal.parked:
            names += [name for name in parked.refs if name not in parked.bundles]
        ours = own_parked(self._store)
        queued = keys_of(self._store.queued()) if ours else set()
        landed = [ref for ref, keys in ours.items() if not queued & set(keys)]
        # Whoever landed our parked mail has deleted its ref, but nobody else knows of an upload.
        forget_parked(self._store, (ref for ref in landed if ref.startswith(family)))
        uploads = [ref for ref in landed if not ref.startswith(family)]
        return [*dict.fromkeys([*(family + name for name in names), *self._spent, *uploads])]

    def _sweeps(self, load: Load) -> list[Update]:
        parked, family = self.outbox.parked, parked_family(self.upstream)
        names = [LEADER] if self._leading else []
        names += [name for name in parked.refs if name not in (*names, *parked.bundles)]
        # If one that we carry has gone, its sender may have purged it, and the push must fail.
        carried = [Update(f"{family}/{b.key}", None, parked.refs[b.key]) for b in load.carried]
        return [*(Update(f"{family}/{name}", None) for name in names), *carried]

    async def _write(self, load: Load | None, claims: list[Claim], binding: int) -> Push | None:
        """With no `load`, a probe."""
        keys, carried = ({one.key for one in load.own}, load.carried) if load else (set(), [])
        random = self.worker.runtime.random
        return await self.worker.call(
            lambda: write_push(
                self._store,
                keys,
                carried,
                claims,
                style=self.style,
                random=random,
                probe=load is None,
                binding=binding,
            )
        )

    async def _send(self, push: Push, sweeps: list[Update], load: Load | None) -> Event:
        upstream, size = self.upstream, load.size if load else 0
        branch = Update(f"refs/heads/{upstream.branch}", push.commit, push.parent)
        divisible = bool(load and len(load.own) > 1 and size > _WORTH_HALVING)
        self._binds = push.binds
        self.remote.before_push()
        try:
            report = await self.remote.push(
                upstream,
                self.patience,
                [branch, *sweeps],
                size=size,
                divisible=divisible,
                atomic=bool(sweeps),
            )
        except SyncError as failure:
            forbidden = bool(sweeps) and failures.refuses_refs(failure)
            if not (forbidden or isinstance(failure, DeclinedError | TransientError)):
                raise
            self.error = failure
            self.halve()
            if isinstance(failure, TransientError):
                return "failed"
            return _EVENTS.get(type(failure), "declined")
        error, parked = report.refused.get(branch.ref), own_refs(upstream, report.advertised).parked
        self._met_leader = LEADER in parked and not (sweeps or self._leading)
        if error is None:
            await self.worker.call(lambda: replay.take_pushed(self._store, upstream, push))
            self._pushed, self._binds = True, False
            self.remote.contact(upstream).update(
                trusted=True, read_failure="", silent_at=0, login_refused_at=0
            )
            left = {} if sweeps or self.outbox.parked.refs else parked
            self.saw_abandoned = self.remote.seen_twice(upstream, left) and not self.is_crowded()
            if self._met_leader:
                self._store.touch("crowded")
            return "done"
        self.error, event = error, _EVENTS.get(type(error), "failed")
        again = push.parent in self._failed_on
        self._failed_on = [push.parent]
        if event in ("behind", "raced"):
            emit("round.lost", stalled=again)
        if event == "raced" and push.parent:
            self.remote.contact(upstream).update(trusted=True)  # It was at our base just now.
        if event == "raced" and again:
            error.message += (
                f" The branch has not moved, so {branch.ref}.lock may be left over on the "
                "remote. Its owner can remove it if no push is running."
            )
        if event in ("too large", "failed"):
            self.halve()
        return event

    def halve(self) -> None:
        """The last push broke off or was too large, so have the next ones hold less."""
        flow = self.patience.flow
        if flow and flow.answered and flow.upload and self.patience.divisible:
            self.remote.limit(self.upstream, max_bytes=flow.upload // 2)
        if flow and flow.answered and self._binds:
            self.remote.limit(self.upstream, no_binding=True)
