"""What each kind of write adds to a transaction. These run under the commit lock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from random import Random
from typing import Protocol

from pibmo_relay.mailbox.views import Located, Mailbox
from pibmo_relay.model.clock import Clock
from pibmo_relay.model.compose import (
    EVERYONE,
    TICK,
    Draft,
    File,
    address_broadcast,
    address_reply,
    cancellation_of,
    compose,
    keyed_id,
)
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.requests import CANCEL
from pibmo_relay.store.grants import note_activity
from pibmo_relay.store.transaction import Transaction
lazy from pibmo_relay.mailbox.requests import Parent, mark_closed
lazy from pibmo_relay.model.batch import line_error


class MessageCheck(Protocol):
    """Refuses a message that must not be sent."""

    def check(self, message: Message, files: Sequence[File], *, allow_secret: bool) -> None: ...


class Writer:
    """One member's writes. Its messages get strictly rising dates, so their order is stable.

    `new_screen` is called once for each write.
    """

    def __init__(
        self, mailbox: Mailbox, clock: Clock, random: Random, new_screen: Callable[[], MessageCheck]
    ) -> None:
        self._mailbox = mailbox
        self._clock = clock
        self._random = random
        self._new_screen = new_screen
        self._last: datetime | None = None

    def send(
        self,
        tx: Transaction,
        draft: Draft,
        parent: Header | None = None,
        audience: str | None = None,
    ) -> Message:
        message = self._compose(tx, draft, self._new_screen(), parent, audience)
        note_activity(self._mailbox.store, message.sender)
        return _add(tx, message, draft)

    def broadcast(self, tx: Transaction, draft: Draft, similar: Iterable[Header] = ()) -> Message:
        """`similar` is earlier mail that may be this very broadcast, as release 0.1.0 sent it."""
        sender = self._sender(tx, draft)
        draft = address_broadcast(draft, sender, tx.roster)
        # That release made a keyed id from the recipients of the day.
        for to in (*(header.to for header in similar), draft.to) if draft.key else ():
            earlier = keyed_id(draft, sender, to, None)
            if message := _stored(tx, earlier):
                return _add(tx, message, draft)
            if tx.is_purged(earlier):
                return self.send(tx, draft)
        return self.send(tx, draft, audience=EVERYONE)

    def reply(self, tx: Transaction, draft: Draft, parent: Parent, to_all: bool) -> Message:
        """Add a reply and, since its writer has seen the parent, mark that read."""
        sender, header = self._sender(tx, draft), parent.message
        if repeated := _repeated_reply(tx, draft, sender, parent, to_all):
            message = _add(tx, repeated, draft)
        else:
            among = tx.roster.reachable_by(sender)
            draft = address_reply(draft, sender, among, header, to_all=to_all)
            message = self.send(tx, draft, header)
        if tx.snapshot.has(Entry("pointer", parent.volume, header.id, sender, "inbox")):
            tx.mark(sender, header.id, "read", self._clock(), parent.volume)
        mark_closed(tx, parent.line, message, self._clock())
        return message

    def cancel(self, tx: Transaction, requests: Sequence[Header], why: str) -> None:
        """Add a cancellation of each of these, or of none."""
        screen, messages = self._new_screen(), []
        for request in requests:
            draft = cancellation_of(request, why, tx.roster)
            messages.append(replace(self._compose(tx, draft, screen, request), type=CANCEL))
            tx.check(messages[-1])
        for request, message in zip(requests, messages, strict=True):
            note_activity(self._mailbox.store, message.sender)
            mark_closed(tx, [request], tx.add_message(message), self._clock())

    def batch(self, tx: Transaction, drafts: Mapping[int, Draft]) -> list[Message]:
        """Add all of the numbered drafts, or none."""
        messages, screen = [], self._new_screen()
        for number, draft in drafts.items():
            try:
                messages.append(self._compose(tx, draft, screen))
                tx.check(messages[-1])
            except DamagedError:
                raise
            except RelayError as error:
                raise line_error(number, error.message, error.code) from None
        for sender in {message.sender for message in messages}:
            note_activity(self._mailbox.store, sender)
        return [_add(tx, *pair) for pair in zip(messages, drafts.values(), strict=True)]

    def mark(self, tx: Transaction, messages: Sequence[Located], facts: Sequence[str]) -> None:
        role, now = self._mailbox.role(tx.roster), self._clock()
        note_activity(self._mailbox.store, role)
        for message in messages:
            if "archived" in facts and tx.is_purged(message.id):
                raise RelayError("purged", f"The message {message.id} was purged.")
            for fact in facts:
                tx.mark(role, message.id, fact, now, message.volume)

    def _sender(self, tx: Transaction, draft: Draft) -> str:
        return self._mailbox.role(tx.roster) if draft.sender is None else draft.sender

    def _compose(
        self,
        tx: Transaction,
        draft: Draft,
        screen: MessageCheck,
        parent: Header | None = None,
        audience: str | None = None,
    ) -> Message:
        now, sender = self._clock(), self._sender(tx, draft)
        self._last = now if self._last is None else max(now, self._last + TICK)
        message = compose(
            draft, sender, tx.roster, self._last, parent, audience=audience, random=self._random
        )
        screen.check(message, draft.files, allow_secret=draft.allow_secret)
        return message


def _repeated_reply(
    tx: Transaction, draft: Draft, sender: str, parent: Parent, to_all: bool
) -> Message | None:
    """What this keyed reply made before. Its id holds recipients who may have left since."""
    for earlier in (one for one in parent.replies if one.sender == sender):
        among = tx.roster.reachable_by(sender).union(earlier.recipients)
        again = address_reply(draft, sender, among, parent.message, to_all=to_all)
        if keyed_id(again, sender, again.to, parent.message.id) == earlier.id:
            return _stored(tx, earlier.id)
    return None


def _stored(tx: Transaction, message_id: str) -> Message | None:
    volume = tx.locate(message_id)
    return None if volume is None else tx.snapshot.message(volume, message_id)


def _add(tx: Transaction, message: Message, draft: Draft) -> Message:
    return tx.add_message(message, attached=[data for _, data in draft.files])
