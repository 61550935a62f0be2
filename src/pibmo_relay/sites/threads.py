"""Translating between the store's `in_reply_to` and the Message-IDs that other sites use."""

from collections.abc import Sequence

from pibmo_relay.model.message import Header
from pibmo_relay.model.message_ids import has_crossed, message_id, store_id
from pibmo_relay.store.queries import Queries

MAX_REFERENCES = 20


def references(q: Queries, message: Header) -> list[str]:
    """The Message-IDs of the nearest ancestors that another site has seen, the parent's last."""
    found: list[str] = []
    seen = {message.id}
    link = message.in_reply_to
    while link and link not in seen and len(found) < MAX_REFERENCES:
        seen.add(link)
        parent = q.message(link)
        if parent and has_crossed(parent):
            found.append(message_id(parent))
        link = parent.in_reply_to if parent else None
    return found[::-1]


def named_by(q: Queries, reference: str) -> Sequence[Header]:
    """The messages that have this Message-ID."""
    own = q.message(link) if (link := store_id(reference)) else None
    if own and has_crossed(own):
        return [own]
    return q.with_header("Message-ID", reference)
