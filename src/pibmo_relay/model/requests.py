"""Where a request stands. Every view, every wait and the index ask this module."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import PRIORITIES, Header, Message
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


def urgency(message: Header) -> int:
    """0 for the most urgent. A priority that this release does not know counts as normal."""
    return PRIORITIES[::-1].index(message.priority if message.priority in PRIORITIES else "normal")


def with_expectation(message: Message, *, task: bool) -> Message:
    """A new message, saying who has to answer it if it is a request. Raises RelayError."""
    if task and message.type != "request":
        raise RelayError("bad_task", f"A task is a request, and cannot be {message.type!r}.")
    if task and any(map(is_peer, message.to)):
        raise RelayError("bad_task", "A task cannot go to another site, where nobody can take it.")
    if task and not asked(message):
        raise RelayError("bad_task", "A task needs a recipient other than its sender.")
    if message.type != "request":
        return message
    return replace(message, expects="any" if task else "each")


def _any_reply_answers(request: Header, author: str) -> bool:
    """Older requests, and other sites, know no difference between a report and an ack."""
    return author in request.to and (request.expects is None or is_peer(author))


def _reports_on(report: Header, request: Header) -> bool:
    return report.sender in asked(request) and request.sender in report.recipients
