"""What each member owes, holds and awaits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import Header, format_date
from pibmo_relay.model.results import Noted
from pibmo_relay.store import grants, leases, open_requests, refs
from pibmo_relay.store.clone import Store
from pibmo_relay.store.queries import Queries

# How many of each kind `status --team` lists for each member.
TEAM_LIMIT = 10


class Holding(NamedTuple):
    """A lease, with its task if it is on one."""

    lease: Lease
    message: Header | None = None

    def as_json(self) -> dict[str, Any]:
        held = self.message.as_json() if self.message else {"paths": [*self.lease.paths]}
        return {**held, "lease": self.lease.as_json()}


class Awaited(NamedTuple):
    """An open request: who has yet to answer, who of them cannot, and the lease if it is taken."""

    message: Header
    awaited: tuple[str, ...]
    undeliverable: tuple[str, ...]
    lease: Lease | None

    def as_json(self) -> dict[str, Any]:
        return {
            **self.message.as_json(),
            "awaited": [*self.awaited],
            "undeliverable": [*self.undeliverable],
            "lease": self.lease and self.lease.as_json(),
        }


@dataclass(frozen=True)
class Workload:
    """One member's open business, most urgent and then oldest first.

    `owed` has requests and free tasks, and `owed_tasks` counts the latter. A task that is taken is
    only in its holder's `holding`.
    """

    role: str
    owed: list[Header]
    owed_total: int
    owed_tasks: int
    holding: list[Holding]
    unanswered: list[Awaited]
    unanswered_total: int

    def as_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "owed": [message.as_json() for message in self.owed],
            "holding": [holding.as_json() for holding in self.holding],
            "unanswered": [awaited.as_json() for awaited in self.unanswered],
        }


@dataclass(frozen=True)
class TeamStatus(Noted):
    """Every member's workload, and the tasks that nobody holds.

    `expired` has the leases that ran out lately and that nobody has taken over.
    """

    now: datetime
    members: list[Workload]
    statuses: dict[str, str]
    unread: dict[str, int]
    last_active: dict[str, datetime]
    free_tasks: list[Header]
    free_tasks_total: int
    expired: list[Holding]

    def as_json(self) -> dict[str, Any]:
        members = [
            member.as_json()
            | {
                "status": self.statuses[member.role],
                "unread": self.unread[member.role],
                "last_active": (at := self.last_active.get(member.role)) and format_date(at),
            }
            for member in self.members
        ]
        return {
            "members": members,
            "free_tasks": [task.as_json() for task in self.free_tasks],
            "free_tasks_total": self.free_tasks_total,
            "expired": [holding.as_json() for holding in self.expired],
            **self.notes_as_json(),
        }


def task_leases(q: Queries, now: datetime) -> dict[str, Lease]:
    """The live lease of each task that has one."""
    return {lease.task.id: lease for lease in leases.live(q.snapshot, now) if lease.task}


def workload(store: Store, q: Queries, role: str, limit: int) -> Workload:
    now = store.clock()
    taken = task_leases(q, now)
    sent, sent_total = open_requests.awaited_by(q, role, limit)
    unanswered = [
        Awaited(one, found.awaited, found.undeliverable(q.snapshot.roster), taken.get(one.id))
        for one in sent
        if (found := open_requests.standing(q, one))
    ]
    own = _held_by(store, q, role, now)
    owed, owed_total = open_requests.owed_by(q, role, limit, without=taken)
    tasks = open_requests.count_tasks_for(q, role, without=taken)
    return Workload(role, owed, owed_total, tasks, _holdings(q, own), unanswered, sent_total)


def team_status(store: Store, q: Queries) -> TeamStatus:
    members, now = q.snapshot.roster.members, store.clock()
    workloads = [workload(store, q, role, TEAM_LIMIT) for role in members]
    free, free_total = open_requests.open_tasks(q, 5 * TEAM_LIMIT, without=task_leases(q, now))
    return TeamStatus(
        now=now,
        # A retired member matters for as long as anything is left with it.
        members=[
            one
            for one in workloads
            if members[one.role].addressable or one.owed or one.holding or one.unanswered
        ],
        statuses={role: member.status for role, member in members.items()},
        unread={role: q.total(role, "inbox", unread=True) for role in members},
        last_active=last_active(q),
        free_tasks=free,
        free_tasks_total=free_total,
        expired=_holdings(q, [one for one in leases.on_record(q.snapshot) if one.until <= now]),
    )


def last_active(q: Queries) -> dict[str, datetime]:
    """When each member last sent, read, or took or renewed a lease, by its own clock."""
    held = leases.on_record(q.snapshot)
    renewed = [(one.holder, one.until - timedelta(seconds=one.seconds)) for one in held]
    newest = (q.folder(role, "sent", limit=1) for role in q.snapshot.roster.members)
    sent = [(item.message.sender, item.message.date) for items in newest for item in items]
    signs = [*sent, *q.last_read().items(), *renewed]
    return dict(sorted(signs, key=lambda sign: sign[1]))


def never_seen(q: Queries, roles: Sequence[str]) -> list[str]:
    """Those of these members of whom the store has no sign."""
    silent = [one for one in roles if one in q.snapshot.roster.members and not q.total(one, "sent")]
    active = last_active(q) if silent else {}
    return [role for role in silent if role not in active]


def lost_leases(store: Store, q: Queries, role: str) -> Iterator[str]:
    """Say, once each, how the leases that `role` was granted on this clone have ended."""
    granted = [lease for lease in grants.held(store) if lease.holder == role]
    # Asked after reading the records, so that `q` has the grant of every one of them.
    if not granted or store.ref(refs.LOCAL) != q.snapshot.commit:
        return  # An index that is behind cannot say why a lease has gone. The next look can.
    current = {lease.nonce: lease for lease in leases.on_record(q.snapshot)}
    for lease in granted:
        kept = current.get(lease.nonce)
        if kept and _counts(q, kept):
            if kept.until <= store.clock() and grants.note_expiry(store, kept):
                yield f"Your lease on {kept.what} expired at {kept.expiry}. Anyone may take it."
            continue
        task = q.message(lease.task.id) if lease.task else None
        found, rival = task and open_requests.standing(q, task), grants.rival(store, lease)
        if not grants.drop(store, lease):
            continue
        if found and found.cancellation:
            yield f"{found.request.sender} has cancelled {lease.what}, which you held."
        elif rival:
            yield f"You no longer hold {lease.what}: {rival.holder} has taken it over."
        elif found and found.answers:
            if role not in found.answers:
                yield f"{next(iter(found.answers))} has answered {lease.what}, which you held."
        elif lease.task and q.snapshot.is_purged(lease.task.id):
            yield f"You no longer hold {lease.what}: it was purged."
        elif not any(one.holder == role and one.rivals(lease) for one in current.values()):
            yield f"You no longer hold {lease.what}: it expired, or was released elsewhere."


def held_tasks(store: Store, q: Queries, role: str) -> list[Lease]:
    """The leases on tasks among the `holding` of a `workload`."""
    return [one for one in _held_by(store, q, role, store.clock()) if one.task and _counts(q, one)]


def _held_by(store: Store, q: Queries, role: str, now: datetime) -> list[Lease]:
    own = [lease for lease in leases.live(q.snapshot, now) if lease.holder == role]
    given_up = grants.abandoned(store, own, now)
    return [lease for lease in own if lease.nonce not in given_up]


def _holdings(q: Queries, held: Sequence[Lease]) -> list[Holding]:
    return [Holding(one, one.task and q.message(one.task.id)) for one in held if _counts(q, one)]


def _counts(q: Queries, lease: Lease) -> bool:
    """A lease on a task that is closed counts for nothing, though it may wait for a push."""
    return lease.task is None or open_requests.is_open(q, lease.task.id)
