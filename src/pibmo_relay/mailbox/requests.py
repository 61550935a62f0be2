"""What follows from where a request stands: for a wait, a reply, a reader and its sender."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from pibmo_relay.mailbox.workload import task_leases
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.leases import closing_fact, held_error
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.requests import Standing, asked, is_task, standings
from pibmo_relay.model.text import count, inert
from pibmo_relay.store import selections
from pibmo_relay.store.open_requests import standing
from pibmo_relay.store.queries import Listed, Queries
from pibmo_relay.store.transaction import Transaction


class Parent(NamedTuple):
    """A message to reply to. Under an open task, `line` has it and all that are above it.

    For a keyed reply, `replies` has those that the message has had.
    """

    message: Header
    volume: int
    line: Sequence[Header]
    replies: Sequence[Header]


def find_parent(q: Queries, message_id: str, *, keyed: bool) -> Parent:
    message = q.find(message_id)
    line = selections.line_to(q, message) if selections.is_under_open_task(q, message) else ()
    replies = [reply.message for reply in q.replies(message.id)] if keyed else ()
    return Parent(message, q.volume(message.id), line, replies)


def ending_wait(q: Queries, message: Header, role: str | None, now: datetime) -> list[Listed]:
    """The mail that ends a wait for a reply to `message`, oldest first.

    Raises RelayError if it is a request that nobody is going to answer.
    """
    found = standing(q, message)
    if found is None or not asked(message):
        replies = q.replies(message.id, role)
        direct = [reply for reply in replies if reply.message.sender in message.recipients]
        return direct or [reply for reply in replies if reply.message.sender != message.sender]
    ending = [*found.answers.values()] or _asking_back(q, found, now)
    if found.cancellation and not ending:
        raise RelayError("cancelled", f"{message.id} was cancelled, so no answer is coming.")
    if not ending and (gone := found.undeliverable(q.snapshot.roster)) == found.awaited:
        raise RelayError(
            "undeliverable",
            f"Nobody can answer {message.id}: {', '.join(gone)} left the team. "
            "Cancel it, and ask another member.",
        )
    return [Listed(one, q.folders_of(one.id, role or "").get("inbox", True)) for one in ending]


def _asking_back(q: Queries, found: Standing, now: datetime) -> list[Header]:
    """Requests to the asker from those whom it awaits, who may be waiting for it in turn."""
    request = found.request
    holders = {task: lease.holder for task, lease in task_leases(q, now).items()}
    awaited = (holders[request.id],) if found.awaited and request.id in holders else found.awaited

    def needs_asker(other: Header) -> bool:
        """A free task that others can take keeps nobody waiting for this member."""
        takers = (holders[other.id],) if other.id in holders else asked(other)
        return not is_task(other) or takers == (request.sender,)

    def is_news(other: Header) -> bool:
        read = q.folders_of(other.id, request.sender).get("inbox", True)
        return other.date > request.date or not read

    theirs = selections.requests_from(q, request.sender, awaited)
    return [other for other in theirs if needs_asker(other) and is_news(other)]


def wait_notice(q: Queries, request: Header, ending: Header) -> str | None:
    """What to say if a wait was ended by something other than an answer."""
    found = standing(q, request)
    if found is None or found.answers or not found.awaited:
        return None
    return (
        f"{request.id} is still open: {ending.sender} has a request for you first. "
        f"Answer {ending.id}, then `wait --reply-to {request.id}`."
    )


def mark_closed(tx: Transaction, line: Sequence[Header], message: Header, now: datetime) -> None:
    """Tell judges of a task that `message` closes. `line` is its parent and what is above that."""
    for found in standings([*line, message]).values() if line else ():
        if is_task(task := found.request) and found.is_settled_by(message):
            tx.mark(task.sender, task.id, closing_fact(message.id), now)


def to_cancel(q: Queries, role: str, message_ids: Sequence[str]) -> list[Standing]:
    """Raises RelayError for a message that is not one of `role`'s requests."""
    chosen = []
    for message_id in dict.fromkeys(map(q.resolve, message_ids)):
        found = standing(q, q.find(message_id))
        if found is None:
            raise RelayError("not_a_request", f"{message_id} is not a request.")
        if (sender := found.request.sender) != role:
            raise RelayError("not_yours", f"Only {sender}, who sent {message_id}, can cancel it.")
        chosen.append(found)
    return chosen


def as_read(q: Queries, message: Message) -> Message:
    """A message as its reader sees it: one that was cancelled has a header that says so."""
    found = standing(q, message)
    if not (found and found.cancellation):
        return message
    note = f"by {message.sender}, in {found.cancellation.id}"
    return replace(message, headers=(("cancelled", note), *message.headers))


def task_notice(q: Queries, message: Header, role: str, now: datetime) -> str | None:
    """What the reader of a task has to know before starting on it."""
    found = standing(q, message) if is_task(message) and role in asked(message) else None
    if found is None or found.cancellation or role in found.answers:
        return None
    if found.answers:
        return f"The task {message.id} is done: {next(iter(found.answers))} answered it."
    if lease := task_leases(q, now).get(message.id):
        return held_error(lease).message
    return f"{message.id} is a task for one member. `take {message.id}` before you start on it."


def reply_notices(q: Queries, parent: Header, reply: Header, now: datetime) -> Iterator[str]:
    """What the writer of `reply` has passed over."""
    role = reply.sender
    if newer := [m for m in selections.unread_after(q, role, parent) if m.type != "ack"]:
        ids = ", ".join(f"{m.id} ({m.sender}, {inert(m.priority, 12)})" for m in newer[-3:])
        yield f"This thread has {count(len(newer), 'newer unread message')}: {ids}."
    found = standing(q, parent) if role in asked(parent) else None
    if found and found.cancellation:
        yield f"{parent.sender} has cancelled {parent.id}."
    elif found and is_task(parent):
        lease = task_leases(q, now).get(parent.id)
        if others := [one for one in found.answers if one != role]:
            yield f"{others[0]} has answered the task {parent.id} too."
        elif not found.answers and not (lease and lease.holder == role):
            yield f"You do not hold the task {parent.id}. Only `take` makes it yours."
