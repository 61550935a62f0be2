"""Judging claims against the tip, and keeping the leases there true."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from pibmo_relay.model import leases as model
from pibmo_relay.model.json_lines import records
from pibmo_relay.model.leases import Candidate, Claim, Lease, Verdict
from pibmo_relay.model.text import count
from pibmo_relay.store import grants
from pibmo_relay.store.changes import Add, OpenGate
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction
lazy from pibmo_relay.store.clone import Store

# How far apart two clocks may be before a claim could be judged twice.
VERDICT_MARGIN = timedelta(minutes=15)
# How long an expired lease that nobody took over stays on show.
EXPIRED_KEPT = timedelta(minutes=5)

_MAX_FILE = 32 << 20
# The leases in the few files of them that were read last. One call asks for them many times.
_recent: dict[Oid | None, tuple[Lease, ...]] = {}


def on_record(snapshot: Snapshot) -> tuple[Lease, ...]:
    """The leases of a commit, oldest first, with any that have expired but are not yet removed."""
    blob = snapshot.blob(model.LIVE_FILE)
    if (found := _recent.get(blob)) is None:
        if len(_recent) >= 8:
            _recent.clear()
        found = _recent[blob] = model.decode_leases(_read(snapshot, model.LIVE_FILE))
    return found


def malformed(snapshot: Snapshot) -> str | None:
    """A sentence on the lines of the live leases that cannot be read, if there are any."""
    broken = len([*records(_read(snapshot, model.LIVE_FILE))]) - len(on_record(snapshot))
    if not broken:
        return None
    return (
        f"{model.LIVE_FILE} has {count(broken, 'malformed line')}, as after an edit by hand. "
        "Such a line holds nothing."
    )


def live(snapshot: Snapshot, now: datetime) -> list[Lease]:
    return [lease for lease in on_record(snapshot) if lease.until > now]


def granted_between(old: Snapshot, new: Snapshot) -> list[Lease]:
    """The grants whose verdicts only `new` has, even those that have ended since."""
    found = []
    for name in new.names(model.VERDICTS):
        if old.blob(path := f"{model.VERDICTS}/{name}") != new.blob(path):
            added = model.decode_verdicts(_read(new, path).removeprefix(_read(old, path)))
            found += [one for v in added for one in v.leases if one.nonce == v.nonce]
    return found


def verdict(snapshot: Snapshot, claim: Claim) -> Verdict | None:
    return model.decode_verdict(_read(snapshot, claim.verdict_path), claim.nonce)


def parked_claims(snapshot: Snapshot) -> list[Claim]:
    """The well-formed claims in a parked commit."""
    paths = [f"{model.CLAIMS}/{name}" for name in snapshot.names(model.CLAIMS)]
    claims = ((path, model.decode_claim(_read(snapshot, path))) for path in paths)
    return [claim for path, claim in claims if claim and claim.path == path]


def judge(tx: Transaction, claims: Collection[Claim], now: datetime) -> dict[str, Verdict]:
    """Decide each claim in order, and record the outcome in `tx`. Returns verdicts by nonce.

    A claim that has a verdict keeps it. One that is past its deadline gets none.
    """
    if not claims:
        return {}
    table, verdicts = _Table(tx, now), {}
    for claim in claims:
        earlier = table.read(claim.verdict_path)
        if found := model.decode_verdict(earlier, claim.nonce):
            verdicts[claim.nonce] = found
        elif now <= claim.deadline:
            verdicts[claim.nonce] = found = table.decide(claim)
            tx.files[claim.verdict_path] = earlier + model.encode_lines([found.stored()])
    table.save()
    return verdicts


def upkeep(store: Store, tx: Transaction, now: datetime) -> None:
    """Add to a push what it can do for leases. Call it after the mail, and before `judge`."""
    seen = grants.highest_seen(store)
    if not seen and tx.snapshot.folder(model.FOLDER) is None:
        return
    table = _Table(tx, now)
    table.generation = max(table.generation, seen)
    table.leases = [
        lease
        for lease in _maintained(store, table, eager=True)
        if not (lease.task and lease.task.id in table.closing and table.is_closed(lease.task))
    ]
    table.save()


def upkeep_is_due(store: Store) -> bool:
    """Whether a push is needed even if there is no mail to push."""
    snapshot = store.snapshot()
    if not on_record(snapshot):
        return False
    table = _Table(Transaction(snapshot), store.clock())
    return _maintained(store, table, eager=False) != table.leases


def has_abandoned(store: Store) -> bool:
    """Whether the store has a grant to this clone that no caller here knows of."""
    return bool(grants.abandoned(store, on_record(store.snapshot()), store.clock()))


def observe(store: Store, old: Snapshot, new: Snapshot) -> None:
    """Note the highest generation as the branch moves, and say if an edit or a rewind lost one."""
    if all(old.blob(path) == new.blob(path) for path in (model.LIVE_FILE, model.GENERATION_FILE)):
        return
    if (problem := malformed(new)) and problem != malformed(old):
        store.notify(problem)
    current, now = on_record(new), store.clock()
    grants.note_generation(store, _Table(Transaction(new), now).generation)
    kept, ours = {lease.nonce for lease in current}, grants.held_nonces(store)
    for lease in grants.held(store) if ours - kept else ():
        rival = next((other for other in current if other.rivals(lease)), None)
        if rival and lease.nonce not in kept and rival.holder != lease.holder:
            grants.note_rival(store, lease, rival)
    gone = [lease for lease in on_record(old) if lease.nonce not in kept and lease.until > now]
    if not gone or (old.commit and new.commit and store.descends(new.commit, old.commit)):
        return
    for lease in gone[:10]:
        rival = next((other for other in current if other.rivals(lease)), None)
        outcome = f"It was granted twice: {rival.holder} has it too" if rival else "It is free"
        store.notify(
            f"The remote was rewound, and lost {lease.holder}'s lease on {lease.what}. {outcome}."
        )


def _maintained(store: Store, table: _Table, *, eager: bool) -> list[Lease]:
    """The leases without those that nobody wants, and with ours renewed.

    An `eager` renewal travels with a push that is made anyway. Any other waits until half of the
    lease has gone.
    """
    now = table.now
    abandoned = grants.abandoned(store, table.leases, now)
    ours, kept = grants.held_nonces(store), []
    for lease in table.leases:
        if lease.nonce in abandoned or lease.until + EXPIRED_KEPT < now:
            continue
        length = timedelta(seconds=lease.seconds)
        is_due = (
            lease.nonce in ours and now < lease.until and (eager or lease.until - now < length / 2)
        )
        active = grants.last_activity(store, lease.holder) if is_due else None
        # The cap ends a lease that an active member has forgotten.
        cap = lease.since + timedelta(seconds=model.MAX_SECONDS)
        until = min(min(active, now) + length, cap) if active else lease.until
        renews = until - lease.until >= length / 10 and table.may_keep(lease)
        kept.append(replace(lease, until=until) if renews else lease)
    return kept


class _Table:
    """The leases and their counter, as a transaction has them."""

    def __init__(self, tx: Transaction, now: datetime) -> None:
        self.tx = tx
        self.now = now
        edited = model.LIVE_FILE in tx.files
        self.leases = [
            *(model.decode_leases(self.read(model.LIVE_FILE)) if edited else on_record(tx.snapshot))
        ]
        counter = self.read(model.GENERATION_FILE).decode("utf-8-sig", "replace").strip()
        numbers = [grants.parse_generation(counter), *(one.generation for one in self.leases)]
        self.generation = max(numbers)
        self._saved = ([*self.leases], self.generation)
        # Every claim in a crowd names much the same tasks.
        self._closed: dict[Candidate, bool] = {}
        # The tasks that this transaction's own mail may close, each with the closing messages.
        self.closing: dict[str, list[str]] = {}
        for entry in (change.entry for change in tx.applied if isinstance(change, Add)):
            if entry.kind == "tombstone":
                self.closing.setdefault(entry.id, [])
            elif entry.kind == "marker" and (answer := model.closed_by(entry.name)):
                self.closing.setdefault(entry.id, []).append(answer)

    def read(self, path: str) -> bytes:
        if path not in self.tx.files:
            return _read(self.tx.snapshot, path)
        content = self.tx.files[path]
        return content if isinstance(content, bytes) else b""

    def save(self) -> None:
        leases, generation = self._saved
        if self.leases != leases:
            self.tx.files[model.LIVE_FILE] = model.encode_leases(self.leases) or None
        if self.generation != generation:
            self.tx.files[model.GENERATION_FILE] = b"%d\n" % self.generation
        oldest = model.verdicts_of(self.now - VERDICT_MARGIN)
        # Old verdicts go with some other change: they are not worth a push of their own.
        for name in self.tx.snapshot.names(model.VERDICTS) if self.tx.files else ():
            if (path := f"{model.VERDICTS}/{name}") < oldest:
                self.tx.files[path] = None

    def is_closed(self, task: Candidate) -> bool:
        """Whether a task is answered, cancelled or not in the store at all."""
        if task not in self._closed:
            volume = self.tx.locate(task.id, task.volume)
            self._closed[task] = volume is None or self._has_closer(task, volume)
        return self._closed[task]

    def may_keep(self, lease: Lease) -> bool:
        return self._is_member(lease.holder) and not (lease.task and self.is_closed(lease.task))

    def decide(self, claim: Claim) -> Verdict:
        if claim.kind in ("renew", "release"):
            return self._change(claim)
        if not self._is_member(claim.role):
            return Verdict(claim.nonce, "retired")
        if granted := [lease for lease in self.leases if lease.nonce == claim.nonce]:
            return Verdict(claim.nonce, None, tuple(granted))
        current = [lease for lease in self.leases if lease.until > self.now]
        if claim.kind == "reserve":
            for lease in current:
                if paths := lease.covering(claim.paths):
                    return Verdict(claim.nonce, "held", (replace(lease, paths=paths),))
            return self._grant(claim, None, current)
        holders = {lease.task.id: lease for lease in current if lease.task}
        for task in claim.tasks:
            if task.id not in holders and not self.is_closed(task):
                return self._grant(claim, task, current)
        rivals = tuple(holders[task.id] for task in claim.tasks if task.id in holders)
        return Verdict(claim.nonce, "held" if rivals else "closed", rivals[:1])

    def _grant(self, claim: Claim, task: Candidate | None, current: list[Lease]) -> Verdict:
        lease = Lease(
            generation=max(self.generation, claim.seen) + 1,
            holder=claim.role,
            nonce=claim.nonce,
            since=self.now,
            until=self.now + timedelta(seconds=claim.seconds),
            seconds=claim.seconds,
            task=task,
            paths=() if task else claim.paths,
            reason=claim.reason,
        )
        if _size([*current, lease]) > model.MAX_LIVE:
            return Verdict(claim.nonce, "full")
        others = current if _size([*self.leases, lease]) > model.MAX_LIVE else self.leases
        self.leases = [other for other in others if not other.rivals(lease)] + [lease]
        self.generation = lease.generation
        self.tx.apply([OpenGate(frozenset(["leases"]))])
        if task:
            # The taker is about to be shown the task, and a marker of its own would cost a push.
            self.tx.mark(claim.role, task.id, "read", self.now, task.volume)
        return Verdict(claim.nonce, None, (lease,))

    def _change(self, claim: Claim) -> Verdict:
        kept, changed = [], []
        for lease in self.leases:
            if lease.holder != claim.role or lease.generation not in claim.generations:
                kept.append(lease)
            elif claim.kind == "release":
                named = tuple(path for path in lease.paths if path in (claim.paths or lease.paths))
                if named or not lease.paths:
                    changed.append(replace(lease, paths=named))
                if rest := tuple(path for path in lease.paths if path not in named):
                    kept.append(replace(lease, paths=rest))
            elif self.may_keep(lease):
                until = self.now + timedelta(seconds=claim.seconds)
                changed.append(replace(lease, until=until, seconds=claim.seconds))
                kept.append(changed[-1])
        if not changed:
            return Verdict(claim.nonce, "lost")
        self.leases = kept
        return Verdict(claim.nonce, None, tuple(changed))

    def _has_closer(self, task: Candidate, volume: int) -> bool:
        markers = self.tx.snapshot.markers(volume, task.asker, task.id)
        closers = [*self.closing.get(task.id, ()), *(model.closed_by(m.name) for m in markers)]
        # An answer that was purged, or that the host held back, must not strand its task.
        return any(one and self.tx.locate(one, volume) is not None for one in closers)

    def _is_member(self, role: str) -> bool:
        return role in self.tx.roster.addressable


def _size(leases: Iterable[Lease]) -> int:
    return sum(len(lease.paths) or 1 for lease in leases)


def _read(snapshot: Snapshot, path: str) -> bytes:
    try:
        return snapshot.read(path, _MAX_FILE) or b""
    except ValueError:
        return b""
