"""The whole team's mail at one moment, cut down to what fits on the briefing page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from itertools import chain, islice, zip_longest
from math import ceil
from typing import Protocol, TypeVar

from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.model.roster import Member, Roster
from pibmo_relay.store import overview
from pibmo_relay.store.queries import Queries

H = TypeVar("H", bound=Header)

MAX_MESSAGES = 1000
MAX_REQUESTS = 100
MAX_THREAD = 40
MAX_RECIPIENTS = 100
MAX_BODY_SHOWN = 12_000
# Of all bodies together, in characters. It bounds the time that rendering takes.
MAX_TEXT = 1_500_000

_CHART_SPAN = timedelta(days=14)
_MAX_BARS = 48
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


class RecipientState(Protocol):
    """How far a message has got with one recipient. The page shows what `status ID` does."""

    @property
    def recipient(self) -> str: ...
    @property
    def state(self) -> str: ...


@dataclass(frozen=True)
class CloneView:
    """What the index cannot tell: this clone's backlog, and how mail travels from it.

    `fetched` is an age in seconds. `pending` counts all unpushed changes, and `queued` lists
    the newest messages among them.
    """

    upstream: str | None
    fetched: float | None
    pending: int
    queued: Sequence[Header]
    receipts: Callable[[Queries, Header], Sequence[RecipientState]]


@dataclass(frozen=True)
class RequestRow:
    """An open request, with the states of those who have not answered it."""

    message: Header
    waiting_on: list[RecipientState]


@dataclass(frozen=True)
class Debtor:
    """A role or peer that has requests to answer. `askers` has the longest wait first."""

    name: str
    requests: int
    oldest: datetime
    askers: list[str]


@dataclass(frozen=True)
class MemberRow:
    """A member. `active` is when it last sent or read anything."""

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
    receipts: Sequence[RecipientState]
    waiting_on: list[RecipientState]
    body_cut: int
    recipients_cut: int
    origin: str | None


@dataclass(frozen=True)
class Traffic:
    """How many messages were sent in each `step` from `start`."""

    start: datetime
    step: timedelta
    counts: list[int]


@dataclass(frozen=True)
class Briefing:
    """What the page shows. Nothing in it depends on what anyone has archived.

    `since` bounds what is listed, but no count of requests. `excerpts` has the most needed first.
    `total` counts the store's messages, and `total_since` those from `since` on.
    """

    now: datetime
    since: datetime | None
    roster: Roster
    clone: CloneView
    debtors: list[Debtor]
    requests: list[RequestRow]
    requests_total: int
    requests_since: int
    members: list[MemberRow]
    traffic: Traffic
    excerpts: list[Excerpt]
    total: int
    total_since: int


def gather(q: Queries, clone: CloneView, since: datetime | None, now: datetime) -> Briefing:
    """Read the index. Times are shown in the zone of `now`."""
    debts = overview.debts(q)
    awaits = overview.awaited(q, None)
    requests = overview.open_requests(q, since, MAX_REQUESTS)
    recent = overview.recent_threads(q, since, MAX_MESSAGES)
    return Briefing(
        now=now,
        since=since,
        roster=q.snapshot.roster,
        clone=clone,
        debtors=_debtors(debts),
        requests=[
            RequestRow(message, _waiting_on(message, clone.receipts(q, message)))
            for message in map(_fewer_recipients, requests)
        ],
        requests_total=awaits.total(),
        requests_since=overview.awaited(q, since).total(),
        members=_members(q, debts, awaits),
        traffic=_traffic(q, since, now),
        excerpts=list(_excerpts(q, clone, [*requests, *clone.queued], recent)),
        total=overview.count_between(q, None),
        total_since=overview.count_between(q, since),
    )


def _waiting_on(message: Header, found: Sequence[RecipientState]) -> list[RecipientState]:
    asked = set(message.to) - {message.sender} if message.type == "request" else set()
    return [r for r in found if r.recipient in asked and r.state != "answered"]


def _debtors(debts: list[overview.Debt]) -> list[Debtor]:
    by_debtor = defaultdict(list)
    for debt in debts:
        by_debtor[debt.asked].append(debt)
    return [
        Debtor(name, sum(d.requests for d in owed), owed[0].oldest, [d.asker for d in owed])
        for name, owed in by_debtor.items()
    ]


def _members(q: Queries, debts: list[overview.Debt], awaits: Counter[str]) -> list[MemberRow]:
    owes: Counter[str] = Counter()
    for debt in debts:
        owes[debt.asked] += debt.requests
    sent, read = overview.last_sent(q), overview.last_read(q)
    return [
        MemberRow(
            member,
            unread=q.total(role, "inbox", unread=True),
            owes=owes[role],
            awaits=awaits[role],
            active=max((dates[role] for dates in (sent, read) if role in dates), default=None),
        )
        for role, member in q.snapshot.roster.members.items()
    ]


def _traffic(q: Queries, since: datetime | None, now: datetime) -> Traffic:
    start = max(since or now - _CHART_SPAN, overview.first_date(q) or now)
    start = min(start, now - 12 * _HOUR).astimezone(now.tzinfo)
    start, step = start.replace(minute=0, second=0, microsecond=0), _HOUR
    if now - start >= _MAX_BARS * _HOUR:
        start = start.replace(hour=0)
        step = _DAY * ceil((now - start) / _DAY / _MAX_BARS)
    edges = [start + n * step for n in range((now - start) // step + 1)]
    counts = [overview.count_between(q, max(at, since or at), at + step) for at in edges]
    return Traffic(start, step, counts)


def _excerpts(
    q: Queries, clone: CloneView, listed: Sequence[Header], recent: list[str]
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
            excerpt = _excerpt(q, clone, whole, ids_in(whole.thread))
            text += len(excerpt.message.body)
            yield excerpt


def _excerpt(q: Queries, clone: CloneView, whole: Message, thread: list[str]) -> Excerpt:
    message = replace(_fewer_recipients(whole), body=whole.body[:MAX_BODY_SHOWN])
    receipts = clone.receipts(q, message)
    return Excerpt(
        message,
        position=thread.index(message.id),
        thread_size=len(thread),
        receipts=receipts,
        waiting_on=_waiting_on(message, receipts),
        body_cut=len(whole.body) - len(message.body),
        recipients_cut=len(whole.recipients) - len(message.recipients),
        origin=message_id(message) if is_peer(message.sender) else None,
    )


def _fewer_recipients(message: H) -> H:
    to = message.to[:MAX_RECIPIENTS]
    return replace(message, to=to, cc=message.cc[: MAX_RECIPIENTS - len(to)])
