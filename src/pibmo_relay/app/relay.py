"""The public API. The CLI and the MCP server only translate to it."""

import builtins
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, TypeVar, Unpack

from pibmo_relay.locate import find_store
from pibmo_relay.mailbox.flushing import flush, rehearse
from pibmo_relay.mailbox.results import Changed, Flushed, Rehearsed, Sent, Written
from pibmo_relay.mailbox.status import Status, Tracked, status, track
from pibmo_relay.mailbox.views import DEFAULT_LIMIT, Listing, Located, Mailbox, Opened, Who
from pibmo_relay.mailbox.waiting import replies_to, wait_for
from pibmo_relay.mailbox.writes import Clock, Writer
from pibmo_relay.model.compose import Draft, leaves_site
from pibmo_relay.model.errors import RelayError, TimedOutError, TopologyGuardError
from pibmo_relay.model.message import DEFAULT_WAIT, Message
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.text import duration
from pibmo_relay.store.adopt import check_branch
from pibmo_relay.store.clone import Notify
from pibmo_relay.store.index import Progress, no_progress
from pibmo_relay.store.queries import Filters
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.committer import Plan
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replica import Delivery, Replica, open_replica

if TYPE_CHECKING:
    from pibmo_relay.doctor.findings import Diagnosis

T = TypeVar("T")
Show = Callable[[Message], None]

# Refusals that may only mean that this clone has not fetched yet.
_MAYBE_STALE = ("unknown_recipient", "unknown_role", "no_roster", "not_found")


class Content(TypedDict, total=False):
    """The optional parts of a message. `Draft` describes them."""

    cc: str | Sequence[str]
    type: str
    priority: str
    key: str | None
    sender: str | None
    headers: Mapping[str, str]


class Relay:
    """One member's mail. Every method is safe to call from many trio tasks at once.

    A write is on disk when it returns, whatever the network did; with `queue=True` it is not
    pushed. A read fetches first unless `offline`. An id may be a unique prefix. Refusals raise
    RelayError, and commit nothing.
    """

    def __init__(self, replica: Replica, mailbox: Mailbox, clock: Clock) -> None:
        self.replica = replica
        self.stats = replica.stats
        self._mailbox = mailbox
        self._writer = Writer(mailbox, clock)

    async def send(
        self,
        *,
        to: str | Sequence[str],
        subject: str,
        body: str = "",
        queue: bool = False,
        **content: Unpack[Content],
    ) -> Sent:
        """Send a message. Its type defaults to `info`."""
        draft = Draft(to=to, subject=subject, body=body, **content)
        message, delivery = await self._write(lambda tx: self._writer.send(tx, draft), queue)
        return Sent(*delivery, message)

    async def broadcast(
        self, *, subject: str, body: str = "", queue: bool = False, **content: Unpack[Content]
    ) -> Sent:
        """Send one message to every other addressable member."""
        draft = Draft(subject=subject, body=body, **content)
        message, delivery = await self._write(lambda tx: self._writer.broadcast(tx, draft), queue)
        return Sent(*delivery, message)

    async def reply(
        self,
        message_id: str,
        *,
        body: str = "",
        all: bool = False,
        subject: str = "",
        queue: bool = False,
        **content: Unpack[Content],
    ) -> Sent:
        """Answer a message's sender, or `all` on it, and mark it read. The type is `report`."""
        content.setdefault("type", "report")
        draft = Draft(subject=subject, body=body, **content)
        parent, volume = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: (found := q.find(message_id), q.volume(found.id))),
            offline=queue,
        )
        message, delivery = await self._write(
            lambda tx: self._writer.reply(tx, draft, parent, volume, all), queue
        )
        return Sent(*delivery, message)

    async def send_batch(
        self, drafts: Sequence[Draft] | Mapping[int, Draft], *, queue: bool = False
    ) -> Changed:
        """Send all of `drafts` in one commit, or none. An error gives the bad one's number."""
        numbered = drafts if isinstance(drafts, Mapping) else dict(enumerate(drafts, 1))
        messages, delivery = await self._write(lambda tx: self._writer.batch(tx, numbered), queue)
        return Changed(*delivery, [message.id for message in messages])

    async def ask(
        self,
        *,
        to: str | Sequence[str],
        subject: str,
        body: str,
        timeout: float = DEFAULT_WAIT,
        on_sent: Callable[[Sent], None] | None = None,
        show: Show | None = None,
        **content: Unpack[Content],
    ) -> Message:
        """Send a request, wait for the first reply, and `read` that. Raises TimedOutError."""
        content.setdefault("type", "request")
        sent = await self.send(to=to, subject=subject, body=body, **content)
        if on_sent:
            on_sent(sent)
        replies = await self.wait(reply_to=sent.id, timeout=timeout)
        return await self.read(replies.messages[0].message.id, show=show)

    async def wait(
        self, *, reply_to: str | None = None, timeout: float = DEFAULT_WAIT, offline: bool = False
    ) -> Listing:
        """Wait for unread mail, or for a reply to `reply_to`. Raises TimedOutError.

        Mail that is already there counts. Nothing is marked.
        """

        def look() -> Listing:
            if reply_to is None:
                return self._mailbox.list(unread=True)
            return replies_to(self._mailbox, reply_to)

        stale = await self._refresh(offline)
        abroad = False
        if reply_to is not None and not offline:
            abroad = await self.replica.query(lambda q: leaves_site(q.find(reply_to)))
        found = await wait_for(self.replica, look, timeout, offline=offline, abroad=abroad)
        if found.total:
            return found
        if found.stale and not stale:
            self._say_stale(found.stale)
        raise TimedOutError(timeout, reply_to)

    async def view(self, look: Callable[[Mailbox], T], *, offline: bool = False) -> T:
        """Fetch, then call `look` on the local copy. If the fetch fails, a notice says so."""
        stale = await self._refresh(offline)
        seen = await self.replica.call(lambda: look(self._mailbox))
        return seen._replace(stale=stale) if isinstance(seen, Listing) else seen

    async def list(
        self,
        folder: str = "inbox",
        *,
        unread: bool = False,
        limit: int = DEFAULT_LIMIT,
        offline: bool = False,
    ) -> Listing:
        """`inbox`, `archive` or `sent`, newest first. A `limit` of 0 means all. Marks nothing."""
        return await self.view(
            lambda m: m.list(folder, unread=unread, limit=limit), offline=offline
        )

    async def notify(self, *, offline: bool = False) -> str:
        """A short banner of unread mail, fit for a prompt. Empty if there is none."""
        return await self.view(lambda m: m.unread().banner, offline=offline)

    async def thread(self, message_id: str, *, offline: bool = False) -> builtins.list[Message]:
        """The whole conversation, each parent before its replies. Marks nothing."""
        return await self.view(lambda m: m.thread(message_id), offline=offline)

    async def search(
        self,
        words: str,
        filters: Filters | None = None,
        *,
        limit: int = DEFAULT_LIMIT,
        offline: bool = False,
    ) -> Listing:
        """Messages that hold all of `words`, best first. The words are text, never syntax."""
        return await self.view(
            lambda m: m.search(words, filters or Filters(), limit), offline=offline
        )

    async def status(self, *, offline: bool = False) -> Status:
        """The queue, this member's unanswered requests, and mail to other sites."""
        return await self.view(status, offline=offline)

    async def track(self, message_id: str, *, offline: bool = False) -> Tracked:
        """How far one message has got with each of its recipients."""
        return await self.view(lambda m: track(m, message_id), offline=offline)

    async def who(self, *, offline: bool = False) -> Who:
        """The store, its roster, and which member this is."""
        return await self.view(Mailbox.who, offline=offline)

    async def read(
        self, message_id: str, *, show: Show | None = None, offline: bool = False
    ) -> Message:
        """One message, marked read if it is this member's, but only once `show` has returned."""
        stale = await self._refresh(offline)
        opened = await self.replica.call(lambda: self._mailbox.open(message_id))
        await self._show_and_mark([opened], show, queue=offline or bool(stale))
        return opened.message

    async def read_all(
        self, *, show: Show | None = None, offline: bool = False
    ) -> builtins.list[Message]:
        """All unread mail, oldest first. What `show` accepted is marked read, in one commit."""
        stale = await self._refresh(offline)
        opened = await self.replica.call(self._mailbox.open_unread)
        await self._show_and_mark(opened, show, queue=offline or bool(stale))
        return [item.message for item in opened]

    async def archive(self, message_ids: str | Sequence[str], *, queue: bool = False) -> Changed:
        """File received messages away, which also marks them read. Doing so twice is harmless."""
        ids = [message_ids] if isinstance(message_ids, str) else message_ids
        found = await self._knowing_the_latest(
            lambda: self.replica.call(lambda: self._mailbox.received(ids)), offline=queue
        )
        _, delivery = await self._write(
            lambda tx: self._writer.mark(tx, found, ("read", "archived")), queue
        )
        return Changed(*delivery, [message.id for message in found])

    async def purge(self, message_id: str, *, queue: bool = False) -> Changed:
        """Remove a message from every clone's view for good. git's history still holds it."""
        found = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: q.resolve_to_purge(message_id)), offline=queue
        )
        _, delivery = await self._write(lambda tx: tx.purge(found), queue)
        return Changed(*delivery, [found])

    async def set_roster(
        self, roster: Roster, *, base: Roster | None = None, queue: bool = False
    ) -> Written:
        """Commit `roster`. Given the `base` it was edited from, only that edit is applied."""

        def plan(tx: Transaction) -> None:
            check_branch(self.replica.store, roster)
            tx.set_roster(roster, base)

        _, delivery = await self._write(plan, queue)
        return Written(*delivery)

    async def flush(self, *, timeout: float | None = None) -> Flushed:
        """Fetch, and deliver everything queued: other members' parked mail and other sites' too."""
        return await flush(
            self.replica, self.replica.policy.timeout if timeout is None else timeout
        )

    async def dry_run(self, folder: str | os.PathLike[str]) -> Rehearsed:
        """Write under `folder` exactly what a flush would send to other sites, and nothing else."""
        return await rehearse(self.replica, Path(folder))

    async def report(self, *, since: datetime | None = None, offline: bool = False) -> str:
        """The briefing page, as one self-contained HTML document."""
        from pibmo_relay.mailbox.briefing import gather
        from pibmo_relay.report.page import render

        return await self.view(lambda m: render(gather(m, since)), offline=offline)

    async def doctor(self, *, fix: bool = False, offline: bool = False) -> "Diagnosis":
        """Check the store and its set-up. With `fix`, repair what is safe to, and flush."""
        from pibmo_relay.doctor.examine import examine

        return await examine(self.replica, self._mailbox, fix=fix, offline=offline)

    async def _write(self, plan: Plan[T], queue: bool) -> tuple[T, Delivery]:
        value, owed = await self._knowing_the_latest(
            lambda: self.replica.commit(plan), offline=queue
        )
        return value, await self.replica.deliver(owed, offline=queue)

    async def _show_and_mark(
        self, opened: Sequence[Opened], show: Show | None, *, queue: bool
    ) -> None:
        shown: list[Located] = []
        try:
            for item in opened:
                if show:
                    show(item.message)
                if item.unread:
                    shown.append(item.place)
        finally:
            if shown:
                _, delivery = await self._write(
                    lambda tx: self._writer.mark(tx, shown, ("read",)), queue
                )
                if delivery.state == "queued" and not queue:
                    self.replica.store.notify(
                        f"Marked read here, but not pushed. {delivery.reason}"
                    )

    async def _knowing_the_latest(self, attempt: Callable[[], Awaitable[T]], *, offline: bool) -> T:
        """Before refusing an unknown name or id, fetch and try once more."""
        try:
            return await attempt()
        except RelayError as error:
            if offline or error.code not in _MAYBE_STALE:
                raise
            if failure := await self.replica.fetch():
                error.message += f" This clone may be out of date: {failure}"
                raise
        return await attempt()

    async def _refresh(self, offline: bool) -> str | None:
        failure = None if offline else await self.replica.fetch()
        return failure and self._say_stale(failure)

    def _say_stale(self, failure: str) -> str:
        age = self.replica.store.age("fetched")
        when = "has never been fetched" if age is None else f"was fetched {duration(age)} ago"
        notice = f"Could not fetch, so this is the local copy, which {when}. {failure}"
        self.replica.store.notify(notice)
        return notice


@asynccontextmanager
async def open_relay(
    store: str | os.PathLike[str] | None = None,
    role: str | None = None,
    *,
    policy: Policy | None = None,
    clock: Clock = lambda: datetime.now(UTC),
    on_notice: Notify | None = None,
    progress: Progress = no_progress,
    one_shot: bool = False,
) -> AsyncIterator[Relay]:
    """Open a store as one member. Raises RelayError if it is not a store.

    `store` and `role` default as they do for the CLI. `on_notice` receives, possibly on another
    thread, each line that the CLI would print to stderr; by default they are logged as warnings.
    The checkout is refreshed when the relay is idle and when it closes, or with `one_shot`
    beside its first push.
    """
    if on_notice is None:
        import logging

        on_notice = logging.getLogger("pibmo_relay").warning
    path = Path(find_store(store))
    async with open_replica(
        path, on_notice, policy or Policy(), progress=progress, one_shot=one_shot
    ) as replica:
        mailbox = Mailbox(replica.store, replica.index, role)
        try:
            await replica.call(mailbox.check)
        except TopologyGuardError:
            await replica.fetch()  # Someone may have corrected the roster since.
            await replica.call(mailbox.check)
        yield Relay(replica, mailbox, clock)
