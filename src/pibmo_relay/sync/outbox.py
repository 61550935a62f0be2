"""One delivery's work: what it still wants on the branch, and what its next push holds.

Everything here blocks, and runs in the worker.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pibmo_relay.model.leases import Claim, Verdict
from pibmo_relay.store import leases
from pibmo_relay.store.bundles import STORE, Bundle, bundle, keys_of
from pibmo_relay.store.changes import Change, OpenGate
from pibmo_relay.store.clone import Store
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.held_back import held_back
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.outcomes import refusal
from pibmo_relay.store.parked import purged_while_parked
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.decisions import LARGE, choose
from pibmo_relay.sync.remote import Parked


class Goal(NamedTuple):
    """What a delivery is for: these `changes`, a verdict on a `claim`, or all that is `queued`.

    It may also want other members' `parked` mail, what was `held` back, the leases' `upkeep`,
    and the `binding` of all that is due.
    """

    changes: Sequence[Change] = ()
    claim: Claim | None = None
    queued: bool = False
    parked: bool = False
    held: bool = False
    upkeep: bool = False
    binding: bool = False


class Load(NamedTuple):
    """The next push, on the branch at `base`. With nothing `due`, the delivery needs none.

    `parkable` is what to park in its place, if that would do. `purged` is what must be withdrawn.
    """

    base: Oid | None
    due: bool
    own: list[Bundle]
    carried: list[Bundle]
    retry: bool
    parkable: list[Bundle] | None
    purged: set[str]

    @property
    def size(self) -> int:
        return sum(one.size for one in self.own)

    @property
    def keys(self) -> set[str]:
        return {one.key for one in (*self.own, *self.carried)}


@dataclass
class Outbox:
    store: Store
    goal: Goal
    parked: Parked = field(default_factory=lambda: Parked({}, {}))
    verdict: Verdict | None = None
    claim_was_sent: bool = False
    left_behind: bool = False
    """Whether the queue held more than the last push could take along."""
    _settled: set[str] = field(default_factory=set)
    _queued: Sequence[Change] = ()
    _bundles: dict[str, Bundle] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._owed = keys_of(self.goal.changes)
        # A task that is only queued here would be judged as closed.
        tasks = self.goal.claim.tasks if self.goal.claim else ()
        self.wanted = self._owed | {task.id for task in tasks}
        self.upkeep, self.binding = self.goal.upkeep, self.goal.binding
        self._wants_all = self.goal.queued

    def next_load(self, contact: Contact, most: int | None, *, fetched: bool) -> Load:
        """Bring `wanted` and `verdict` up to date with the clone, and choose the next push."""
        store, queue, base = self.store, self._queue(), self.store.base()
        held = {one.key for one in held_back(store)}
        declined = contact.declined.split()
        carried = {k: one for k, one in self.parked.bundles.items() if k[:12] not in declined}
        if self._wants_all and (fetched or not self.goal.parked):
            self._wants_all = False
            self.wanted |= queue.keys() - (set() if self.goal.held else held)
            self.wanted |= carried.keys() if self.goal.parked else set()
        wanted = (self.wanted - self._settled) & {*queue, *carried}
        offered = [one for key, one in (queue | carried).items() if key != STORE]
        chosen = choose(
            offered, wanted, held | self._settled, most=most, max_bytes=contact.max_bytes
        )
        if base.commit is None and not (most or contact.max_bytes or held):
            chosen = offered  # An empty remote gets the store as it is, history and all.
        own = [one for one in chosen if one.key in queue]
        self.left_behind = len(own) < len(queue.keys() - held - {STORE})

        claiming = self._seek_verdict(base, fetched)
        # Were we to park just the plain ones, a clone that is always carried would keep the rest.
        parkable = [one for one in own if one.key not in held]
        plain = all(one.is_plain for one in parkable)
        # A member on an older release would drop from a parked commit what it does not know.
        gated = any(isinstance(change, OpenGate) for change in self._queued)
        gated |= claiming and base.features is None
        fits = sum(one.size for one in parkable) <= LARGE and wanted <= {b.key for b in parkable}
        can_park = plain and fits and (wanted or claiming) and not (gated or self.goal.parked)
        return Load(
            base=base.commit,
            due=bool(
                wanted or claiming or self.binding or (self.upkeep and leases.upkeep_is_due(store))
            ),
            own=own,
            carried=[one for one in chosen if one.key not in queue],
            retry=any(one.key in held for one in own),
            parkable=parkable if can_park else None,
            purged=purged_while_parked(store),
        )

    def claims(self) -> list[Claim]:
        return [self.goal.claim] if self.goal.claim and self.verdict is None else []

    def would_be_refused(self) -> Verdict | None:
        """The refusal of our claim, if the branch as last seen and our own queue call for one."""
        tx, now = Transaction(self.store.base()), self.store.clock()
        # A queued answer ends a lease only once it lands, so a release cannot count on it.
        if not any(claim.kind == "release" for claim in self.claims()):
            leases.upkeep(self.store, tx.apply(self.store.queued()), now)
        verdicts = leases.judge(tx, self.claims(), now).values()
        return next((verdict for verdict in verdicts if not verdict.granted), None)

    def settle(self, keys: set[str]) -> None:
        """Try these no more."""
        self._settled |= keys

    def outcome(self) -> tuple[bool, str | None]:
        """Whether all that was asked for has left the queue, and if known why it has not landed."""
        asked = self.wanted if self.goal.queued else self._owed
        if waiting := asked & self._queue().keys():
            reasons = (one.reason for one in held_back(self.store) if one.key in waiting)
            return False, next(reasons, None)
        return True, refusal(self.store, self.goal.changes)

    def _seek_verdict(self, base: Snapshot, fetched: bool) -> bool:
        """Returns whether our claim has none yet, and can still get one."""
        claim = self.goal.claim
        if claim is None or self.verdict:
            return False
        self.verdict = leases.verdict(base, claim)
        # Once a claim has left this clone, someone else may grant it, and only the tip can refuse.
        if self.verdict is None and fetched and not self.claim_was_sent:
            self.verdict = self.would_be_refused()
        return self.verdict is None and self.store.clock() <= claim.deadline

    def _queue(self) -> dict[str, Bundle]:
        if (queued := self.store.queued()) is not self._queued:
            self._queued, self._bundles = queued, bundle(self.store.objects, queued)
        return self._bundles
