"""The order in which a conversation is read."""

from collections.abc import Iterable

from pibmo_relay.model.message import Header


def thread_order[H: Header](messages: Iterable[H]) -> list[H]:
    """Oldest first, except that a parent always precedes its replies, whatever the clocks said."""
    waiting = {m.id: m for m in sorted(messages, key=lambda m: (m.date, m.id))}
    ordered: list[H] = []
    for message_id in list(waiting):
        chain = []
        link: str | None = message_id
        while link in waiting:
            chain.append(waiting.pop(link))
            link = chain[-1].in_reply_to
        ordered.extend(reversed(chain))
    return ordered
