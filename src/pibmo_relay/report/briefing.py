"""The whole team's mail at one moment, cut down to what fits on the briefing page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice, zip_longest
from typing import Protocol

from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.model.requests import is_task
from pibmo_relay.model.roster import Member, Roster
from pibmo_relay.report.traffic import Traffic, traffic
from pibmo_relay.store import overview
from pibmo_relay.store.leases import live
from pibmo_relay.store.open_requests import is_open, open_tasks, standing
from pibmo_relay.store.queries import Queries

MAX_MESSAGES = 1000
MAX_REQUESTS = 100
MAX_TASKS = 50
MAX_HELD_BACK = 50
MAX_THREAD = 40
MAX_RECIPIENTS = 100
MAX_BODY_SHOWN = 12_000
# Of all bodies together, in characters. It bounds the time that rendering takes.
MAX_TEXT = 1_500_000


class RecipientState(Protocol):
    """How far a message has got with one recipient. The page shows what `status ID` does."""

    @property
    def recipient(self) -> str: ...
    @property
    def state(self) -> str: ...


@dataclass(frozen=True)
class CloneView:
    """What the index cannot tell: this clone's backlog, and what `status` says of the team.

    `fetched` is an age in seconds. `pending` counts all unpushed changes, and `queued` lists
    the newest messages among them. `held_back` has the host's reason for each change that it
    declined, by a message's id or a file's name.
    """

    upstream: str | None
    fetched: float | None
    pending: int
    queued: Sequence[Header]
    held_back: Mapping[str, str]
    last_active: Callable[[Queries], Mapping[str, datetime]]
    receipts: Callable[[Queries, Header], Sequence[RecipientState]]


@dataclass(frozen=True)
class MessageState:
    """A message, with at most `MAX_RECIPIENTS` of its recipients, and how far it has got.

    A request's `state` is open, free, taken, undeliverable, answered or cancelled. `waiting_on`
    has those who may still answer it, which for a taken task is the holder of its `lease`.
    """

    message: Header
    receipts: Sequence[RecipientState]
    state: str | None
    waiting_on: list[RecipientState]
    lease: Lease | None


@dataclass(frozen=True)
class Debtor:
    """A role or peer that has requests to answer. `askers` has the longest wait first."""

    name: str
    requests: int
    oldest: datetime
    askers: list[str]


@dataclass(frozen=True)
class MemberRow:
    """A member. `active` is when it last did anything."""

    member: Member
    unread: int
    owes: int
    awaits: int
    active: datetime | None


@dataclass(frozen=True)
class Excerpt:
    """A message, with how many characters of its body and how many recipients were cut off.

    `position` counts from 0 among the `thread_size` messages of its thread. `origin` is the
    Message-ID of mail from another site.
    """

    message: Message
    position: int
    thread_size: int
    progress: MessageState
    body_cut: int
    recipients_cut: int
    origin: str | None


@dataclass(frozen=True)
class Briefing:
    """What the page shows. Nothing in it depends on what anyone has archived.

    `since` bounds what is listed, but no count of requests. `excerpts` has the most needed first.
    `open_total` counts requests and tasks, and `requests_total` only the former.
    `total` counts the store's messages, and `total_since` those from `since` on.
    """

    now: datetime
    since: datetime | None
    roster: Roster
    clone: CloneView
    debtors: list[Debtor]
    open_total: int
    requests: list[MessageState]
    requests_total: int
    requests_since: int
    tasks: list[MessageState]
    tasks_free: int
    tasks_taken: int
    reservations: list[Lease]
    unpushed: list[Header]
    members: list[MemberRow]
    traffic: Traffic
    excerpts: list[Excerpt]
    total: int
    total_since: int


def gather(q: Queries, clone: CloneView, since: datetime | None, now: datetime) -> Briefing:
    """Read the index. The chart's days are those in the zone of `now`."""
    leases = live(q.snapshot, now)
    held = {one.task.id: one for one in leases if one.task and is_open(q, one.task.id)}
    state_of = partial(_message_state, q, clone, held)
    debts = overview.debts(q, {task: lease.holder for task, lease in held.items()})
    awaits = overview.awaited(q)
    requests, requests_since = overview.oldest_requests(q, since, MAX_REQUESTS)
    free, tasks_free = open_tasks(q, MAX_TASKS, without=[*held])
    tasks = [*map(q.find, islice(held, MAX_TASKS)), *free]
    declined = filter(None, map(q.message, islice(clone.held_back, MAX_HELD_BACK)))
    unpushed = [*{message.id: message for message in (*declined, *clone.queued)}.values()]
    recent = overview.recent_threads(q, since, MAX_MESSAGES)
    return Briefing(
        now=now,
        since=since,
        roster=q.snapshot.roster,
        clone=clone,
        debtors=_debtors(debts),
        open_total=awaits.total(),
        requests=[*map(state_of, requests)],
        requests_total=awaits.total() - tasks_free - len(held),
        requests_since=requests_since,
        tasks=[*map(state_of, tasks)],
        tasks_free=tasks_free,
        tasks_taken=len(held),
        reservations=[lease for lease in leases if lease.paths],
        unpushed=unpushed,
        members=_members(q, debts, awaits, clone.last_active(q)),
        traffic=traffic(q, since, now),
        excerpts=[*_excerpts(q, state_of, [*requests, *tasks, *unpushed], recent)],
        total=overview.count_between(q, None),
        total_since=overview.count_between(q, since),
    )


def _message_state(
    q: Queries, clone: CloneView, held: Mapping[str, Lease], whole: Header
) -> MessageState:
    message, lease = _fewer_recipients(whole), held.get(whole.id)
    receipts = clone.receipts(q, message)
    if not (request := standing(q, whole)):
        return MessageState(message, receipts, None, [], None)
    awaited = {lease.holder} if lease else {*request.awaited}
    if not awaited:
        state = request.state
    elif awaited <= {*request.undeliverable(q.snapshot.roster)}:
        state = "undeliverable"
    else:
        state = "taken" if lease else "free" if is_task(whole) else "open"
    return MessageState(
        message, receipts, state, [r for r in receipts if r.recipient in awaited], lease
    )


def _debtors(debts: list[overview.Debt]) -> list[Debtor]:
    by_debtor = defaultdict(list)
    for debt in debts:
        by_debtor[debt.asked].append(debt)
    return [
        Debtor(name, sum(d.requests for d in owed), owed[0].oldest, [d.asker for d in owed])
        for name, owed in by_debtor.items()
    ]


def _members(
    q: Queries, debts: list[overview.Debt], awaits: Counter[str], active: Mapping[str, datetime]
) -> list[MemberRow]:
    owes: Counter[str] = Counter()
    for debt in debts:
        owes[debt.asked] += debt.requests
    return [
        MemberRow(
            member,
            unread=q.total(role, "inbox", unread=True),
            owes=owes[role],
            awaits=awaits[role],
            active=active.get(role),
        )
        for role, member in q.snapshot.roster.members.items()
    ]


def _excerpts(
    q: Queries,
    state_of: Callable[[Header], MessageState],
    listed: Sequence[Header],
    recent: list[str],
) -> Iterator[Excerpt]:
    """The `listed` messages, then their threads and the `recent` ones, while the bounds allow."""
    ids_in = cache(q.thread)

    def wanted() -> Iterator[str]:
        yield from (message.id for message in listed)
        # Alternately, so that neither a busy morning nor old requests crowd out the other.
        pairs = zip_longest(recent, (message.thread for message in listed))
        for ids in map(ids_in, filter(None, chain.from_iterable(pairs))):
            yield from ids[:1]
            yield from islice(reversed(ids), MAX_THREAD - 1)

    taken: set[str] = set()
    text = 0
    for one in wanted():
        if len(taken) >= MAX_MESSAGES or text >= MAX_TEXT:
            return
        if one not in taken and (whole := q.message(one)):
            taken.add(one)
            excerpt = _excerpt(whole, state_of(whole), ids_in(whole.thread))
            text += len(excerpt.message.body)
            yield excerpt


def _excerpt(whole: Message, progress: MessageState, thread: list[str]) -> Excerpt:
    message = replace(_fewer_recipients(whole), body=whole.body[:MAX_BODY_SHOWN])
    return Excerpt(
        message,
        position=thread.index(message.id),
        thread_size=len(thread),
        progress=progress,
        body_cut=len(whole.body) - len(message.body),
        recipients_cut=len(whole.recipients) - len(message.recipients),
        origin=message_id(message) if is_peer(message.sender) else None,
    )


def _fewer_recipients[H: Header](message: H) -> H:
    to = message.to[:MAX_RECIPIENTS]
    return replace(message, to=to, cc=message.cc[: MAX_RECIPIENTS - len(to)])
