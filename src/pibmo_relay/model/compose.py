"""From what a sender asks for to a message that the roster allows."""

import json
import os
import re
import uuid
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from random import Random, SystemRandom
from typing import cast
lazy from hashlib import sha256

from pibmo_relay.model.errors import RelayError, check_choice
from pibmo_relay.model.layout import EARLIEST, LATEST, is_peer
from pibmo_relay.model.message import (
    BODILESS,
    MAX_SUBJECT,
    PRIORITIES,
    TYPES,
    Attachment,
    Header,
    Message,
)
from pibmo_relay.model.requests import expectation
from pibmo_relay.model.roster import Roster, is_group

# Part of the format: with another namespace, a repeated send would make a second message.
_KEYED = uuid.UUID("6f1d3c0e-52b7-4a59-9d0b-7c1e8a44f2d6")

TICK = timedelta(microseconds=1)
# What stands for a broadcast's recipients in its keyed id.
EVERYONE = "*"

_SYSTEM_RANDOM = SystemRandom()

# An attachment's name and bytes.
File = tuple[str, bytes]
Attach = Sequence[str | os.PathLike[str] | File]


@dataclass(frozen=True, kw_only=True, slots=True)
class Draft:
    """A message to be sent.

    Recipients are a list or one comma-separated string, where `@name` is a group. `sender` defaults
    to the relay's role. `any` makes it a task: a request that any one recipient may take.
    Sending the same content with the same `key` again, from any clone, gives the same message.
    `headers` are extra `X-` headers. `attach` holds paths, or pairs of a name and bytes.
    `allow_secret` lets what looks like a credential go to the team, but never to another site.
    """

    to: str | Sequence[str] = ()
    cc: str | Sequence[str] = ()
    subject: str = ""
    body: str = ""
    type: str = "info"
    priority: str = "normal"
    key: str | None = None
    sender: str | None = None
    headers: Mapping[str, str] = frozendict()
    attach: Attach = ()
    allow_secret: bool = False
    any: bool = False

    @property
    def names_group(self) -> bool:
        """Whether who gets it depends on the roster of the day."""
        return any(map(is_group, _addresses(self.to) + _addresses(self.cc)))

    @property
    def files(self) -> Sequence[File]:
        """`attach`, once its paths have been read."""
        return cast("Sequence[File]", self.attach)


def compose(
    draft: Draft,
    sender: str,
    roster: Roster,
    now: datetime,
    parent: Header | None = None,
    *,
    audience: str | None = None,
    random: Random = _SYSTEM_RANDOM,
) -> Message:
    """Check `draft` and give it an id and a date. Raises RelayError, naming what is wrong.

    `audience` stands for the recipients in a keyed id, where the roster of the day chose them.
    """
    roster.check_sender(sender)
    if draft.any and draft.type == "info":
        draft = replace(draft, type="request")
    to = roster.expand(_addresses(draft.to), sender)
    cc = tuple(one for one in roster.expand(_addresses(draft.cc), sender) if one not in to)
    if not to:
        raise RelayError("no_recipient", "The message has no recipient.")
    for address in to + cc:
        roster.check_recipient(address, sender)
    _check_content(draft)

    parent_id = parent.id if parent else None
    if draft.key is None:
        message_id = str(uuid.UUID(int=random.getrandbits(128), version=4))
    else:
        message_id = keyed_id(draft, sender, [audience] if audience else draft.to, parent_id)
    return Message(
        id=message_id,
        sender=sender,
        to=to,
        cc=cc,
        subject=draft.subject,
        type=draft.type,
        priority=draft.priority,
        thread=parent.thread if parent else message_id,
        in_reply_to=parent_id,
        # A reply sorts after its parent even when this machine's clock is behind.
        date=min(max(now, parent.date + TICK if parent else EARLIEST), LATEST),
        headers=tuple(draft.headers.items()),
        expects=expectation(draft.type, to, sender, task=draft.any),
        attachments=tuple(Attachment(name, len(data)) for name, data in draft.files),
        body=draft.body,
    )


def keyed_id(draft: Draft, sender: str, to: str | Sequence[str], parent_id: str | None) -> str:
    """The id that `draft`, which has a key, gets when it is sent to `to`."""
    to = _addresses(to)
    cc = [address for address in _addresses(draft.cc) if address not in to]
    content = [sender, draft.key, to, cc, draft.subject, draft.type, draft.priority, parent_id]
    files = [[name, sha256(data).hexdigest()] for name, data in draft.files]
    text = json.dumps([*content, sorted(draft.headers.items()), draft.body, *files])
    return str(uuid.uuid5(_KEYED, text))


def address_broadcast(draft: Draft, sender: str, roster: Roster) -> Draft:
    """`draft`, addressed to every addressable role but the sender."""
    roster.check_sender(sender)
    others = [role for role in roster.addressable if role != sender]
    if not others:
        raise RelayError("no_recipient", "The roster has nobody else to broadcast to.")
    return replace(draft, to=others)


def address_reply(
    draft: Draft, sender: str, among: Container[str], parent: Header, *, to_all: bool
) -> Draft:
    """`draft`, addressed and titled as a reply. A reply to one's own mail follows it up.

    Of the parent's recipients, it goes only to those `among` these addresses.
    """
    to, cc = [parent.sender], list(_addresses(draft.cc))
    if parent.sender == sender:
        # With nobody left, the refusal should name who has gone.
        to = [one for one in parent.to if one in among] or list(parent.to)
    if to_all:
        to += _others(parent.to, sender, among)
        cc += _others(parent.cc, sender, among)
    subject = parent.subject if parent.subject[:3].lower() == "re:" else f"Re: {parent.subject}"
    return replace(draft, to=to, cc=cc, subject=draft.subject or subject[:MAX_SUBJECT])


def cancellation_of(request: Header, why: str, roster: Roster) -> Draft:
    """Tells a request's recipients that it is withdrawn. With none left, its sender gets it."""
    among = roster.reachable_by(request.sender)
    to, cc = (_others(some, request.sender, among) for some in (request.to, request.cc))
    return Draft(
        to=to or cc or [request.sender],
        cc=cc,
        subject=f"Cancelled: {request.subject}"[:MAX_SUBJECT],
        body=why if why.strip() else "This request is withdrawn, and needs no answer.",
        priority=request.priority if request.priority in PRIORITIES else "normal",
    )


def leaves_site(header: Header) -> bool:
    """Whether any recipient is at another site."""
    return any(map(is_peer, header.to + header.cc))


def _others(addresses: Sequence[str], sender: str, among: Container[str]) -> list[str]:
    return [address for address in addresses if address != sender and address in among]


def _addresses(given: str | Sequence[str]) -> tuple[str, ...]:
    names = (given if isinstance(given, str) else ",".join(given)).split(",")
    return tuple(dict.fromkeys(name.strip(" ") for name in names if name.strip(" ")))


def _check_content(draft: Draft) -> None:
    check_choice("type", draft.type, TYPES)
    check_choice("priority", draft.priority, PRIORITIES)
    if not draft.subject.strip():
        raise RelayError("empty_subject", "The subject is empty.")
    if len(draft.subject) > MAX_SUBJECT:
        raise RelayError(
            "too_large",
            f"The subject is {len(draft.subject):,} characters; the limit is {MAX_SUBJECT}.",
        )
    if (not draft.body or draft.body.isspace()) and draft.type not in BODILESS:
        raise RelayError("empty_body", "The body is empty. Only a ping or an ack may have none.")
    if draft.key == "":
        raise RelayError("bad_key", "The key is empty. Give one, or leave it out.")
    for name in draft.headers:
        if not re.fullmatch(r"[Xx]-[A-Za-z0-9-]{1,76}", name):
            raise RelayError(
                "bad_header", f"The header name {name!r} must look like 'X-Some-Name'."
            )
