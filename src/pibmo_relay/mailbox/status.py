"""Where things stand: the queue, open requests, and what became of a message."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple, get_args

from pibmo_relay.mailbox.views import DEFAULT_LIMIT, Mailbox
from pibmo_relay.mailbox.workload import Holding, task_leases, workload
from pibmo_relay.model.layout import is_peer, parse_stamp
from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import Header, format_date
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.model.results import Noted
from pibmo_relay.store.changes import Add
from pibmo_relay.store.open_requests import standing
from pibmo_relay.store.queries import PeerState, Queries
lazy from pibmo_relay.model.site_results import TaskFile

# A dataclass evaluates its annotations, and an alias puts that off.
type _TaskFiles = Sequence[TaskFile]

_PEER_STATES: tuple[PeerState, ...] = get_args(PeerState)


class Receipt(NamedTuple):
    """How far a message has got with one recipient.

    For a role: queued, delivered, read, taken, answered or undeliverable. For a peer: unsent,
    sent, delivered, handled or answered, with the `message_id` that it has in transit. `at` is
    when, if that is known.
    """

    recipient: str
    state: str
    at: datetime | None = None
    message_id: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "at": self.at and format_date(self.at)}


@dataclass(frozen=True)
class Tracked(Noted):
    """A message and its receipts. A request has a `state`: open, answered or cancelled.

    `lease` is the one by which a task is held.
    """

    message: Header
    receipts: list[Receipt]
    state: str | None = None
    lease: Lease | None = None

    def as_json(self) -> dict[str, Any]:
        recipients = [receipt.as_json() for receipt in self.receipts]
        return {
            **self.message.as_json(),
            "recipients": recipients,
            **({"state": self.state} if self.state else {}),
            **({"lease": self.lease.as_json()} if self.lease else {}),
            **self.notes_as_json(),
        }


class HeldBack(NamedTuple):
    """A change that the host declined, in its own words. `id` is a message's, or `team.json`."""

    id: str
    reason: str
    message: Header | None

    def as_json(self) -> dict[str, Any]:
        message = self.message.as_json() if self.message else {}
        return {"id": self.id, **message, "reason": self.reason}


@dataclass(frozen=True)
class Status(Noted):
    """This clone's backlog and this member's open business. Lists hold 50 messages at most.

    `owed` has the requests and free tasks for this member, and `unanswered` those that it sent,
    both most urgent and then oldest first. `holding` has its leases.
    `pending` counts all unpushed changes, and `queued` lists the messages among them.
    `fetched` is the age in seconds of the last successful fetch.
    """

    role: str | None
    upstream: str | None
    fetched: float | None
    pending: int
    queued: list[Header]
    held_back: list[HeldBack]
    unread: int
    owed: list[Header]
    owed_total: int
    holding: list[Holding]
    unanswered: list[Tracked]
    unanswered_total: int
    peer_mail: list[Tracked]
    tasks: _TaskFiles

    def as_json(self) -> dict[str, Any]:
        return {
            **{field.name: getattr(self, field.name) for field in fields(self)},
            "queued": [message.as_json() for message in self.queued],
            "held_back": [held.as_json() for held in self.held_back],
            "owed": [message.as_json() for message in self.owed],
            "holding": [holding.as_json() for holding in self.holding],
            "unanswered": [tracked.as_json() for tracked in self.unanswered],
            "peer_mail": [tracked.as_json() for tracked in self.peer_mail],
            "tasks": [vars(task) for task in self.tasks],
            **self.notes_as_json(),
        }


def track(mailbox: Mailbox, message_id: str) -> Tracked:
    """What became of one message. Archiving is private, so it shows only as read."""
    return mailbox.index.query(lambda q: receipts(mailbox, q, q.find(message_id)))


def receipts(mailbox: Mailbox, q: Queries, message: Header) -> Tracked:
    store = mailbox.store
    queued = store.has_remote() and store.base().locate(message.id, q.volume(message.id)) is None
    request = standing(q, message)
    # Nothing waits on other mail, so any reply to it is all the answer that it gets.
    answers = (
        request.answers
        if request
        else {r.message.sender: r.message for r in q.replies(message.id)[::-1]}
    )
    lease = task_leases(q, store.clock()).get(message.id) if request and request.awaited else None
    stuck = request.undeliverable(q.snapshot.roster) if request else ()
    found = []
    for recipient in message.recipients:
        if is_peer(recipient) and is_peer(message.sender):
            continue  # Not ours to carry.
        facts = q.facts(message.id, recipient)
        if is_peer(recipient):
            state: str = next((s for s in reversed(_PEER_STATES) if s in facts), "unsent")
            receipt = Receipt(recipient, state, parse_stamp(facts.get(state)), message_id(message))
        elif stamp := facts.get("read") or facts.get("archived"):
            receipt = Receipt(recipient, "read", parse_stamp(stamp))
        elif recipient not in q.snapshot.roster.addressable:
            receipt = Receipt(recipient, "undeliverable")
        else:
            receipt = Receipt(recipient, "queued" if queued else "delivered")
        if recipient in answers:
            receipt = receipt._replace(state="answered", at=answers[recipient].date)
        elif recipient in stuck:
            receipt = receipt._replace(state="undeliverable", at=None)
        elif lease and lease.holder == recipient:
            receipt = Receipt(recipient, "taken", lease.since)
        found.append(receipt)
    return Tracked(message, found, request.state if request else None, lease)


def status(
    mailbox: Mailbox, tasks: Sequence[TaskFile] = (), held: Sequence[tuple[str, str]] = ()
) -> Status:
    store, who = mailbox.store, mailbox.who()
    role = mailbox.viewer(who.roster)
    pending = store.queued() if who.upstream else []
    unsent = [c.entry.id for c in pending if isinstance(c, Add) and c.entry.kind == "message"]

    def ask(q: Queries) -> Status:
        own = workload(store, q, role or "", DEFAULT_LIMIT)
        to_peers = {
            message.id: message
            for site in who.roster.sites.values()
            for peer in site.peers
            for state in _PEER_STATES
            for message in q.for_peer(peer, state, DEFAULT_LIMIT)
        }
        return Status(
            role=role,
            upstream=who.upstream,
            fetched=store.age("fetched"),
            pending=len(pending),
            queued=_newest([m for one in unsent[-DEFAULT_LIMIT:] if (m := q.message(one))]),
            held_back=[HeldBack(key, why, q.message(key)) for key, why in held[:DEFAULT_LIMIT]],
            unread=q.total(role or "", "inbox", unread=True),
            owed=own.owed,
            owed_total=own.owed_total,
            holding=own.holding,
            unanswered=[receipts(mailbox, q, item.message) for item in own.unanswered],
            unanswered_total=own.unanswered_total,
            peer_mail=[receipts(mailbox, q, message) for message in _newest([*to_peers.values()])],
            tasks=tasks,
        )

    return mailbox.index.query(ask)


def _newest(messages: Sequence[Header]) -> list[Header]:
    return sorted(messages, key=lambda message: message.date, reverse=True)[:DEFAULT_LIMIT]
