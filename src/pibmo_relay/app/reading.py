"""Looking at mail, and reading it, which marks it."""

import builtins
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import trio

from pibmo_relay.app.callbacks import Callback, call_back
from pibmo_relay.app.core import Core, use_case
from pibmo_relay.app.transit import transit
from pibmo_relay.mailbox.paging import PAGE_BYTES, Page, choose_page
from pibmo_relay.mailbox.views import DEFAULT_LIMIT, Listing, Located, Mailbox, Opened
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import Message
from pibmo_relay.store.changes import Change
from pibmo_relay.store.open_requests import standing
from pibmo_relay.store.queries import Filters, Queries
from pibmo_relay.store.transaction import Transaction
lazy from pibmo_relay.app.attachments import Saved, save_files
lazy from pibmo_relay.app.offline import status
lazy from pibmo_relay.app.report import briefing_page
lazy from pibmo_relay.app.results import Messages, ReadMessage, Text
lazy from pibmo_relay.app.work_views import Presence, who
lazy from pibmo_relay.mailbox.status import Status, Tracked, track


def json_size(message: Message) -> int:
    return len(json.dumps(message.as_json_with_body())) + len(", ")


class Reading(Core):
    async def list(
        self,
        folder: str = "inbox",
        *,
        unread: bool = False,
        sender: str | None = None,
        type: str | None = None,
        open: bool = False,
        limit: int = DEFAULT_LIMIT,
        offline: bool = False,
    ) -> Listing:
        """`inbox`, `archive` or `sent`, newest first. A `limit` of 0 means all. Marks nothing.

        `open` keeps the requests that this member has yet to answer, or still awaits.
        """
        return await self.view(
            lambda m: m.list(
                folder, unread=unread, sender=sender, type=type, open=open, limit=limit
            ),
            offline=offline,
        )

    async def notify(self, *, offline: bool = False) -> Text:
        """A short banner of unread mail, fit for a prompt. Empty if there is none."""
        return await self.view(lambda m: Text(m.unread().banner), offline=offline)

    async def thread(self, message_id: str, *, offline: bool = False) -> Messages:
        """The whole conversation, each parent before its replies. Marks nothing."""
        return await self.view(lambda m: Messages(m.thread(message_id)), offline=offline)

    async def search(
        self,
        words: str = "",
        filters: Filters | None = None,
        *,
        limit: int = DEFAULT_LIMIT,
        offline: bool = False,
    ) -> Listing:
        """Messages that hold all of `words`, best first. The words are text, never syntax.

        With `filters` no words are needed, and the newest come first.
        """
        return await self.view(
            lambda m: m.search(words, filters or Filters(), limit), offline=offline
        )

    async def status(self, *, offline: bool = False) -> Status:
        """The queue, what this member owes, holds and awaits, and mail to other sites."""
        return await self.view(status, offline=offline)

    async def track(self, message_id: str, *, offline: bool = False) -> Tracked:
        """How far one message has got with each of its recipients."""
        return await self.view(lambda m: track(m, message_id), offline=offline)

    async def who(self, *, offline: bool = False) -> Presence:
        """The store, its roster, which member this is, and when each was last active."""
        return await self.view(who, offline=offline)

    async def report(self, *, since: datetime | None = None, offline: bool = False) -> Text:
        """The briefing page, as one self-contained HTML document."""
        return await self.view(lambda m: Text(briefing_page(m, since).html), offline=offline)

    @use_case
    async def read(
        self,
        message_id: str,
        *,
        show: Callback[Message] | None = None,
        offline: bool = False,
        queue: bool = False,
    ) -> ReadMessage:
        """One message, marked read if it is this member's, but only once `show` has returned.

        It fetches only if the message is not here. With `queue`, the marker is not pushed.
        """
        (message,) = await self.read_many([message_id], show=show, offline=offline, queue=queue)
        return ReadMessage.of(message)

    @use_case
    async def read_many(
        self,
        message_ids: Sequence[str],
        *,
        show: Callback[Message] | None = None,
        offline: bool = False,
        queue: bool = False,
    ) -> Messages:
        """As `read`, for each of these, in one commit. One unknown id refuses them all."""
        opened = await self._knowing_the_latest(
            lambda: self._look(lambda mailbox: mailbox.open(message_ids)), offline=offline
        )
        return await self._show_and_mark(opened, show, queue=queue or offline)

    @use_case
    async def read_all(
        self, *, show: Callback[Message] | None = None, offline: bool = False, queue: bool = False
    ) -> Messages:
        """All unread mail, oldest first. What `show` accepted is marked read, in one commit."""
        failure = await self._refresh(offline)
        opened = await self._look(Mailbox.open_unread)
        return await self._show_and_mark(opened, show, queue=queue or offline or bool(failure))

    @use_case
    async def read_next(
        self,
        *,
        show: Callback[Message] | None = None,
        budget: int = PAGE_BYTES,
        size: Callable[[Message], int] = json_size,
        offline: bool = False,
        queue: bool = False,
    ) -> Page:
        """As `read_all`, for the most urgent unread mail whose `size`s fit in `budget` bytes."""
        failure = await self._refresh(offline)
        opened, page = await self._look(lambda mailbox: choose_page(mailbox, budget, size))
        await self._show_and_mark(opened, show, queue=queue or offline or bool(failure))
        return page

    @use_case
    async def save(
        self,
        message_id: str,
        out: str | os.PathLike[str] = ".",
        *,
        within: Path | None = None,
        offline: bool = False,
    ) -> Saved:
        """Write a message's attachments into the folder `out`. Replaces no file, marks nothing.

        Given `within`, `out` starts at that folder and cannot leave it.
        """

        def ask(q: Queries) -> Saved:
            message = q.find(message_id)
            if not message.attachments:
                raise RelayError("no_attachments", f"{message.id} has no attachments.")
            names = (name for name, _ in message.attachments)
            files = [(name, q.attachment(message.id, index)) for index, name in enumerate(names)]
            return Saved(message.id, message.attachments, save_files(files, os.fspath(out), within))

        return await self._knowing_the_latest(lambda: self.replica.query(ask), offline=offline)

    async def _show_and_mark(
        self, opened: Sequence[Opened], show: Callback[Message] | None, *, queue: bool
    ) -> Messages:
        shown: builtins.list[Located] = []
        try:
            for item in opened:
                await call_back(show, item.message)
                if item.notice:
                    self._notifier(item.notice)
                if item.unread:
                    shown.append(item.place)
        finally:
            # With no `show`, the caller has the mail only once it has the result.
            if shown and not show and (under_way := transit.get()):
                under_way.if_arrived.append(lambda: self._mark_later(shown, queue))
            elif shown:
                await self._mark_read(shown, queue, must_return=not show)
        return Messages(item.message for item in opened)

    def _mark_later(self, shown: Sequence[Located], queue: bool) -> None:
        self._marking.add(committed := trio.Event())

        async def mark() -> None:
            try:
                _, owed = await self.replica.commit(
                    lambda tx: self._writer.mark(tx, shown, ("read",))
                )
            except RelayError as error:
                self._notifier(f"Mail that was read stays unread. {error.message}")
                return
            finally:
                self._marking.remove(committed)
                committed.set()
            if not queue:
                await self._push_markers(shown, owed)

        self.replica.start(mark)

    async def _mark_read(self, shown: Sequence[Located], queue: bool, *, must_return: bool) -> None:
        """With `must_return`, a cancellation that comes too late to stop the commit only cuts
        the push short. It is raised at the caller's next checkpoint.
        """
        # A commit runs in a thread and outlives a caller who is cancelled, so they race for this.
        race: dict[str, str] = {}

        def plan(tx: Transaction) -> None:
            if race.setdefault("winner", "commit") == "commit":
                self._writer.mark(tx, shown, ("read",))

        try:
            _, owed = await self.replica.commit(plan)
            if not queue:
                await self._push_markers(shown, owed)
        except trio.Cancelled:
            if race.setdefault("winner", "cancellation") != "commit" or not must_return:
                raise

    async def _push_markers(self, shown: Sequence[Located], owed: Sequence[Change]) -> None:
        def replies(q: Queries) -> dict[str, int]:
            return {place.id: len(q.replies(place.id)) for place in shown}

        if not self.replica.has_remote():
            return
        with suppress(RelayError):  # The mail is marked, so nothing may keep it from its reader.
            before = await self.replica.query(replies)
            delivery = await self.replica.deliver(owed)
            if delivery.state == "queued":
                self._notifier.stale(f"Marked read here, but not pushed. {delivery.reason}")
            await self.replica.query(lambda q: self._tell_news(q, before, replies(q)))

    def _tell_news(self, q: Queries, before: dict[str, int], after: dict[str, int]) -> None:
        """Say what pushing the markers has brought about the messages that were just shown."""
        for message_id, known in before.items():
            if q.snapshot.is_purged(message_id):
                self._notifier(f"{message_id} has since been purged.")
            elif after[message_id] > known:
                found = standing(q, q.find(message_id))
                news = "was cancelled" if found and found.cancellation else "has newer replies"
                self._notifier(f"{message_id} {news}, which its thread shows.")
