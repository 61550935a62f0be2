"""Choosing the unread mail that fits in one answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pibmo_relay.mailbox.views import Mailbox, Opened
from pibmo_relay.model.message import Message
from pibmo_relay.model.results import Noted
from pibmo_relay.store.queries import Listed, Queries

# With what is said about the rest, a page stays under 24,000 bytes, which every host shows whole.
PAGE_BYTES = 22_000
_NAMED_LONG = 3


@dataclass(frozen=True)
class Page(Noted):
    """The `messages` just read. `remaining` counts the mail that is still unread.

    `too_long` names the most urgent of those that no page could hold. Read them by id.
    """

    messages: list[Message]
    too_long: list[Listed]
    remaining: int

    def rest_as_json(self) -> dict[str, Any]:
        too_long = [
            {"id": item.message.id, "from": item.message.sender, "size": item.size}
            for item in self.too_long
        ]
        return {"remaining": self.remaining, **({"too_long": too_long} if too_long else {})}


class Chosen(NamedTuple):
    opened: list[Opened]
    page: Page


def choose_page(mailbox: Mailbox, budget: int, size: Callable[[Message], int]) -> Chosen:
    """The most urgent, and then the oldest, whose `size`s come to `budget` bytes at most."""

    def ask(q: Queries) -> Chosen:
        role, room = mailbox.role(q.snapshot.roster), budget
        opened: list[Opened] = []
        too_long: list[Listed] = []
        for item in q.unread(role, oldest_first=True):
            one = mailbox.opened(q, item.message.id) if item.size <= budget else None
            if one is None or (needed := size(one.message) + len(one.notice or "")) > budget:
                too_long += [item][: _NAMED_LONG - len(too_long)]
            elif (room := room - needed) < 0:
                break
            else:
                opened.append(one)
        remaining = q.total(role, "inbox", unread=True) - len(opened)
        return Chosen(opened, Page([one.message for one in opened], too_long, remaining))

    return mailbox.index.query(ask)
