"""The Message-IDs by which other sites know a message."""

import re

from pibmo_relay.model.layout import ID, is_peer
from pibmo_relay.model.message import Header

# Reserved by RFC 2606, so a gateway to real email can deliver nothing by mistake.
DOMAIN = "pibmo-relay.invalid"

# The header in which an imported reply names a parent that was not in the store yet.
AWAITED_PARENT = "In-Reply-To"


def message_id(message: Header) -> str:
    """The Message-ID that an imported message came with, else the one made from its id."""
    kept = dict(message.headers).get("Message-ID", "") if is_peer(message.sender) else ""
    return kept if re.fullmatch(r"<[!-~]{1,900}>", kept) else f"<{message.id}@{DOMAIN}>"


def store_id(message_id: str) -> str | None:
    """The id of the message that `message_id` was made from, if a relay made it."""
    match = re.fullmatch(rf"<({ID})@{re.escape(DOMAIN)}>", message_id)
    return match[1] if match else None


def has_crossed(message: Header) -> bool:
    """Whether another site knows of it. Mail that never left the team has no Message-ID."""
    return any(map(is_peer, (message.sender, *message.to, *message.cc)))
