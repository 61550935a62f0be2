"""Where a request stands. Every view, every wait and the index ask this module."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.threads import thread_order

# The type of the reply by which a sender withdraws a request. Only `cancel` writes it.
CANCEL = "cancel"


@dataclass(frozen=True)
class Standing:
    """A request, the first answer of each recipient that gave one, and its cancellation."""

    request: Header
    answers: dict[str, Header]
    cancellation: Header | None = None

    @property
    def awaited(self) -> tuple[str, ...]:
        """Who has yet to answer. The request is open for as long as there is anyone."""
        if self.cancellation or (self.answers and is_task(self.request)):
            return ()
        return tuple(one for one in asked(self.request) if one not in self.answers)

    @property
    def state(self) -> str:
        """`open`, `answered` or `cancelled`."""
        return "cancelled" if self.cancellation else "open" if self.awaited else "answered"

    def is_settled_by(self, message: Header) -> bool:
        """Whether `message` is one of its answers, or its cancellation."""
        closers = (*self.answers.values(), self.cancellation)
        return any(one and one.id == message.id for one in closers)

    def undeliverable(self, roster: Roster) -> tuple[str, ...]:
        """Those awaited who can no longer answer, having been retired or removed."""
        return tuple(
            one for one in self.awaited if one not in roster.addressable and not roster.site_of(one)
        )


def standings(conversation: Iterable[Header]) -> dict[str, Standing]:
    """Where each request among these messages stands, by its id."""
    found: dict[str, Standing] = {}
    # For each message, the nearest request that is above it.
    above: dict[str, Header | None] = {}
    for message in thread_order(conversation):
        parent = found.get(message.in_reply_to or "")
        above[message.id] = parent.request if parent else above.get(message.in_reply_to or "")
        if message.type == "request":
            found[message.id] = Standing(message, {})
        if parent and message.sender == parent.request.sender:
            if message.type == CANCEL and not parent.cancellation:
                found[parent.request.id] = replace(parent, cancellation=message)
        elif parent and _any_reply_answers(parent.request, message.sender):
            parent.answers.setdefault(message.sender, message)
        request = above[message.id] if message.type == "report" else None
        while request and not _reports_on(message, request):
            request = above[request.id]
        if request:
            found[request.id].answers.setdefault(message.sender, message)
    return found


def asked(request: Header) -> tuple[str, ...]:
    """Who a request is put to: not those in `cc`, and not its own sender."""
    return tuple(one for one in request.to if one != request.sender)


def is_task(message: Header) -> bool:
    return message.type == "request" and message.expects == "any"


def expectation(kind: str, to: Sequence[str], sender: str, *, task: bool) -> str | None:
    """The `expects` header of a new message of this type. Raises RelayError for a bad task."""
    if task and kind != "request":
        raise RelayError("bad_task", f"A task is a request, and cannot be {kind!r}.")
    if task and any(map(is_peer, to)):
        raise RelayError("bad_task", "A task cannot go to another site, where nobody can take it.")
    if task and all(one == sender for one in to):
        raise RelayError("bad_task", "A task needs a recipient other than its sender.")
    return "any" if task else "each" if kind == "request" else None


def _any_reply_answers(request: Header, author: str) -> bool:
    """Older requests, and other sites, know no difference between a report and an ack."""
    return author in request.to and (request.expects is None or is_peer(author))


def _reports_on(report: Header, request: Header) -> bool:
    return report.sender in asked(request) and request.sender in report.recipients
