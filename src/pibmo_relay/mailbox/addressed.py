"""Telling a sender when the roster that its mail met on the branch is not the one it wrote for."""

import json
import os
from binascii import crc32
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header
from pibmo_relay.model.roster import Roster
from pibmo_relay.store.files import read_text, state_path, write_atomically


class Addressed(NamedTuple):
    """Whom one sender wrote to in one write. `id` is the last of its messages."""

    id: str
    sender: str
    recipients: list[str]
    broadcast: bool


def addressed(messages: Iterable[Header], *, broadcast: bool = False) -> list[Addressed]:
    last: dict[str, str] = {}
    recipients: dict[str, set[str]] = {}
    for message in messages:
        last[message.sender] = message.id
        recipients.setdefault(message.sender, set()).update(message.to, message.cc)
    return [Addressed(last[role], role, sorted(recipients[role]), broadcast) for role in last]


def remember(mailbox: Mailbox, queued: Iterable[Addressed]) -> None:
    """Have a later `review` see to these. There is one file for each audience, not each message."""
    for mail in queued:
        path = os.path.join(_folder(mailbox), f"{crc32(ascii(mail[1:]).encode()):08x}")
        with suppress(OSError):  # The mail is committed, so nothing may fail its write now.
            write_atomically(path, json.dumps(mail).encode())


def review(mailbox: Mailbox, delivered: Iterable[Addressed] = ()) -> None:
    """Raise a notice for each surprise: in `delivered`, and in remembered mail that has landed."""
    roster = mailbox.store.snapshot().roster
    mailbox.tell_identity(roster)
    for mail in (*delivered, *_take_landed(mailbox, roster)):
        roles = [address for address in mail.recipients if not is_peer(address)]
        if retired := [role for role in roles if role not in roster.addressable]:
            mailbox.store.notify(
                f"Your mail to {', '.join(retired)} is undeliverable: retired by the time it "
                f"arrived. Its id is {mail.id}."
            )
        known = {mail.sender, *roles}
        if mail.broadcast and (missed := [r for r in roster.addressable if r not in known]):
            mailbox.store.notify(
                f"The broadcast {mail.id} did not go to {', '.join(missed)}, who joined since. "
                "Send it to them if they need it."
            )


def remembered(mailbox: Mailbox) -> list[str]:
    """The files that `remember` wrote. This does not touch the repository."""
    try:
        return sorted(e.path for e in os.scandir(_folder(mailbox)) if not e.name.startswith("."))
    except OSError:
        return []


def _take_landed(mailbox: Mailbox, roster: Roster) -> Iterable[Addressed]:
    identity, base = mailbox.identity(roster), mailbox.store.base()
    for path in remembered(mailbox):
        try:
            mail = Addressed(*json.loads(read_text(path)))
        except ValueError, TypeError:
            mail = None
        if mail and not base.is_purged(mail.id):
            if (identity and identity.role != mail.sender) or base.locate(mail.id) is None:
                continue
            yield mail
        with suppress(OSError):
            os.unlink(path)


def _folder(mailbox: Mailbox) -> str:
    return state_path(mailbox.store.path, "addressed")
