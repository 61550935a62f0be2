"""The whole team's mail at one moment, cut down to what fits on the briefing page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import NamedTuple, TypeVar

from pibmo_relay.mailbox.status import Receipt, Status, receipts, status
from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.roster import Member, Roster
from pibmo_relay.model.threads import thread_order
from pibmo_relay.sites.render import message_id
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


class Request(NamedTuple):
    """An open request, with the receipts of those who have not answered it."""

    message: Header
    waiting_on: list[Receipt]


class Owed(NamedTuple):
    """Everything that one role or peer has yet to answer. `askers` has the longest wait first."""

    by: str
    requests: int
    oldest: datetime
    askers: list[str]


class Seat(NamedTuple):
    """A member. `active` is when it last sent or read anything."""

    member: Member
    unread: int
    owes: int
    awaits: int
    active: datetime | None


class Letter(NamedTuple):
    """A message, with how many characters of its body and how many recipients were cut off.

    `origin` is the Message-ID of mail from another site.
    """

    message: Message
    receipts: list[Receipt]
    body_cut: int
    recipients_cut: int
    origin: str | None


class Thread(NamedTuple):
    """A conversation, each parent before its replies. A long one loses messages after its first."""

    id: str
    letters: list[Letter]
    total: int

    @property
    def latest(self) -> datetime:
        return max(letter.message.date for letter in self.letters)


class Traffic(NamedTuple):
    """How many messages were sent in each `step` from `start`."""

    start: datetime
    step: timedelta
    counts: list[int]


class Briefing(NamedTuple):
    """What the page shows. Nothing in it depends on what anyone has archived.

    `since` bounds the requests, the threads and the traffic, but not `requests_total`. `total`
    counts the store's messages, and `total_since` those from `since` on.
    """

    now: datetime
    since: datetime | None
    roster: Roster
    status: Status
    owed: list[Owed]
    requests: list[Request]
    requests_total: int
    seats: list[Seat]
    traffic: Traffic
    threads: list[Thread]
    total: int
    total_since: int


def gather(
    mailbox: Mailbox, since: datetime | None = None, now: datetime | None = None
) -> Briefing:
    """Read the local copy. Times are shown in the zone of `now`, by default this machine's."""
    moment = now or datetime.now(UTC).astimezone()
    state = status(mailbox)

    def ask(q: Queries) -> Briefing:
        debts = overview.debts(q, since)
        requests = overview.open_requests(q, since, MAX_REQUESTS)
        wanted = overview.recent_threads(q, since, MAX_MESSAGES)
        linked = [message.thread for message in (*reversed(requests), *state.queued)]
        return Briefing(
            now=moment,
            since=since,
            roster=q.snapshot.roster,
            status=state,
            owed=_owed(debts),
            requests=[_request(mailbox, q, message) for message in requests],
            requests_total=overview.awaited(q, None).total(),
            seats=_seats(q, debts, overview.awaited(q, since)),
            traffic=_traffic(q, since, moment),
            threads=sorted(
                _threads(mailbox, q, wanted, linked), key=lambda t: t.latest, reverse=True
            ),
            total=overview.count_between(q, None),
            total_since=overview.count_between(q, since),
        )

    return mailbox.index.query(ask)


def waiting_on(message: Header, found: list[Receipt]) -> list[Receipt]:
    """The receipts of those who still owe `message` an answer."""
    asked = set(message.to) - {message.sender} if message.type == "request" else set()
    return [r for r in found if r.recipient in asked and r.state != "answered"]


def _request(mailbox: Mailbox, q: Queries, message: Header) -> Request:
    message = _fewer_recipients(message)
    return Request(message, waiting_on(message, receipts(mailbox, q, message).receipts))


def _owed(debts: list[overview.Debt]) -> list[Owed]:
    by_debtor = defaultdict(list)
    for debt in debts:
        by_debtor[debt.asked].append(debt)
    return [
        Owed(by, sum(d.requests for d in owed), owed[0].oldest, [d.asker for d in owed])
        for by, owed in by_debtor.items()
    ]


def _seats(q: Queries, debts: list[overview.Debt], awaits: Counter[str]) -> list[Seat]:
    owes: Counter[str] = Counter()
    for debt in debts:
        owes[debt.asked] += debt.requests
    sent, read = overview.last_sent(q), overview.last_read(q)
    return [
        Seat(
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


def _threads(
    mailbox: Mailbox, q: Queries, recent: list[str], linked: list[str]
) -> Iterator[Thread]:
    """The `recent` threads and the `linked` ones, for as long as the bounds allow.

    They take turns, so that neither a busy morning nor a pile of old requests crowds out the other.
    """
    turns = sorted([*enumerate(recent), *enumerate(linked)], key=lambda turn: turn[0])
    messages, text = MAX_MESSAGES, MAX_TEXT
    for thread_id in dict.fromkeys(thread_id for _, thread_id in turns):
        ids = overview.thread_by_date(q, thread_id)
        kept = ids[:1] + ids[1:][1 - MAX_THREAD :]
        if len(kept) > messages or text <= 0:
            return
        letters = [_letter(mailbox, q, m) for m in thread_order(map(q.find, kept))]
        messages -= len(letters)
        text -= sum(len(letter.message.body) for letter in letters)
        if letters:
            yield Thread(thread_id, letters, len(ids))


def _letter(mailbox: Mailbox, q: Queries, whole: Message) -> Letter:
    message = replace(_fewer_recipients(whole), body=whole.body[:MAX_BODY_SHOWN])
    return Letter(
        message,
        receipts(mailbox, q, message).receipts,
        body_cut=len(whole.body) - len(message.body),
        recipients_cut=len(whole.recipients) - len(message.recipients),
        origin=message_id(message) if is_peer(message.sender) else None,
    )


def _fewer_recipients(message: H) -> H:
    to = message.to[:MAX_RECIPIENTS]
    return replace(message, to=to, cc=message.cc[: MAX_RECIPIENTS - len(to)])
