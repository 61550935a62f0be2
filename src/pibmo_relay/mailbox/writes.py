"""What each kind of write adds to a transaction. These run under the commit lock."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from pibmo_relay.mailbox.views import Located, Mailbox
from pibmo_relay.model.batch import line_error
from pibmo_relay.model.clock import Clock
from pibmo_relay.model.compose import (
    TICK,
    Draft,
    address_broadcast,
    address_reply,
    compose,
)
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import Header, Message
from pibmo_relay.store.transaction import Transaction


class Writer:
    """One session's writes. Its messages get strictly rising dates, so their order is stable."""

    def __init__(self, mailbox: Mailbox, clock: Clock, screen: Callable[[Message], None]) -> None:
        self._screen = screen
        self._mailbox = mailbox
        self._clock = clock
        self._last: datetime | None = None

    def send(self, tx: Transaction, draft: Draft) -> Message:
        return tx.add_message(self._compose(tx, draft))

    def broadcast(self, tx: Transaction, draft: Draft) -> Message:
        return self.send(tx, address_broadcast(draft, self._sender(tx, draft), tx.roster))

    def reply(
        self, tx: Transaction, draft: Draft, parent: Header, volume: int, to_all: bool
    ) -> Message:
        """Add a reply and, since its writer has seen the parent, mark that read."""
        sender = self._sender(tx, draft)
        draft = address_reply(draft, sender, tx.roster, parent, to_all=to_all)
        message = tx.add_message(self._compose(tx, draft, parent))
        if tx.snapshot.blob(Entry("pointer", volume, parent.id, sender, "inbox").path):
            tx.mark(sender, parent.id, "read", self._clock(), volume)
        return message

    def batch(self, tx: Transaction, drafts: Mapping[int, Draft]) -> list[Message]:
        """Add all of the numbered drafts, or none."""
        messages = []
        for number, draft in drafts.items():
            try:
                messages.append(self._compose(tx, draft))
                tx.check(messages[-1])
            except DamagedError:
                raise
            except RelayError as error:
                raise line_error(number, error.message, error.code) from None
        return [tx.add_message(message) for message in messages]

    def mark(self, tx: Transaction, messages: Sequence[Located], facts: Sequence[str]) -> None:
        role, now = self._mailbox.role(tx.roster), self._clock()
        for message in messages:
            for fact in facts:
                tx.mark(role, message.id, fact, now, message.volume)

    def _sender(self, tx: Transaction, draft: Draft) -> str:
        return self._mailbox.role(tx.roster) if draft.sender is None else draft.sender

    def _compose(self, tx: Transaction, draft: Draft, parent: Header | None = None) -> Message:
        now = self._clock()
        self._last = now if self._last is None else max(now, self._last + TICK)
        message = compose(draft, self._sender(tx, draft), tx.roster, self._last, parent)
        self._screen(message)
        return message
