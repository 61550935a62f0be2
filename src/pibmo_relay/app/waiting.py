"""Blocking until mail arrives, and asking, which waits for an answer."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Unpack

import trio

from pibmo_relay.app.callbacks import Callback, call_back
from pibmo_relay.app.core import use_case
from pibmo_relay.app.flushing import Flushing
from pibmo_relay.app.notices import Notifier
from pibmo_relay.app.reading import Reading
from pibmo_relay.app.writing import Content, Writing
from pibmo_relay.mailbox.results import Sent
from pibmo_relay.mailbox.views import Listing, Mailbox
from pibmo_relay.model.compose import leaves_site
from pibmo_relay.model.errors import TimedOutError
from pibmo_relay.model.message import DEFAULT_WAIT, Message
from pibmo_relay.store.contact import last_failure
from pibmo_relay.sync.fetching import CURRENT
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replica import open_replica
lazy from pibmo_relay.app.results import ReadMessage
lazy from pibmo_relay.mailbox.workload import never_seen

# Seconds between looks at whether the remote has stopped answering.
_TICK = 1.0
_FIRST_FLUSH = 2.0
_SLOWEST_FLUSH = 60.0


class Waiting(Reading, Writing, Flushing):
    @use_case
    async def ask(
        self,
        *,
        to: str | Sequence[str],
        subject: str,
        body: str,
        timeout: float = DEFAULT_WAIT,
        on_sent: Callback[Sent] | None = None,
        show: Callback[Message] | None = None,
        **content: Unpack[Content],
    ) -> ReadMessage:
        """Send a request, wait for what answers it, and `read` that. Raises TimedOutError."""
        content.setdefault("type", "request")
        sent = await self.send(to=to, subject=subject, body=body, **content)
        await call_back(on_sent, sent)
        return await self.read_reply(sent.id, timeout=timeout, show=show)

    @use_case
    async def ask_back(
        self,
        message_id: str,
        *,
        body: str,
        all: bool = False,
        subject: str = "",
        timeout: float = DEFAULT_WAIT,
        on_sent: Callback[Sent] | None = None,
        show: Callback[Message] | None = None,
        **content: Unpack[Content],
    ) -> ReadMessage:
        """As `ask`, with the request sent as a `reply`. A request that it replies to stays open."""
        content.setdefault("type", "request")
        sent = await self.reply(message_id, body=body, all=all, subject=subject, **content)
        await call_back(on_sent, sent)
        return await self.read_reply(sent.id, timeout=timeout, show=show)

    @use_case
    async def read_reply(
        self,
        message_id: str,
        *,
        timeout: float = DEFAULT_WAIT,
        show: Callback[Message] | None = None,
        queue: bool = False,
    ) -> ReadMessage:
        """Wait for the first reply to a message, and `read` it. Raises TimedOutError."""
        unseen = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: never_seen(q, q.find(message_id).to)),
            offline=False,
        )
        if unseen:
            self._notifier(f"{', '.join(unseen)}: never seen in this store, and maybe not running.")
        replies = await self.wait(reply_to=message_id, timeout=timeout)
        return await self.read(replies.messages[0].message.id, show=show, queue=queue)

    @use_case
    async def wait(
        self, *, reply_to: str | None = None, timeout: float = DEFAULT_WAIT, offline: bool = False
    ) -> Listing:
        """Wait for unread mail, or for a reply to `reply_to`. Raises TimedOutError.

        Mail that is already there counts. Nothing is marked.
        """

        def look(mailbox: Mailbox) -> Listing:
            return mailbox.list(unread=True) if reply_to is None else mailbox.replies_to(reply_to)

        replica, started = self.replica, trio.current_time()
        online = not offline and replica.has_remote()
        found = await self._knowing_the_latest(lambda: self._look(look), offline=offline)
        if found.total and online:
            await self._refresh(offline)  # It may have been read, taken or purged elsewhere.
            found = await self._look(look)
        if found.total:
            return found
        abroad = False
        if reply_to is not None and not offline:
            abroad = await replica.query(lambda q: leaves_site(q.find(reply_to)))
        async with replica.watching() if online else nullcontext():
            with trio.move_on_after(timeout):
                found = await self._until_found(look, online=online, abroad=abroad)
        # The watcher's polls serve every waiter, so one fetches only if it has not seen them.
        age = replica.store.age(CURRENT)
        unseen = age is None or age > trio.current_time() - started
        if online and unseen and not found.total:
            await self._refresh(offline)
        elif online and (failure := replica.failure()):
            self._say_stale(failure)
        # The deadline may have come between the mail's arrival and the look at it.
        found = found if found.total else await self._look(look)
        if not found.total:
            raise TimedOutError(timeout, reply_to)
        return found

    async def _until_found(
        self, look: Callable[[Mailbox], Listing], *, online: bool, abroad: bool
    ) -> Listing:
        """`abroad` says that the mail is to come from another site, which takes a flush."""
        replica, seen = self.replica, None
        flush_at, pause = trio.current_time(), _FIRST_FLUSH
        while True:
            if abroad and trio.current_time() >= flush_at:
                # Not in a task, so that the answer does not cut its check-in short.
                for route in (await self.flush()).routes:
                    if route.error:
                        self._notifier(f"{route.site}: {route.error}")
                flush_at, pause = trio.current_time() + pause, min(pause * 1.5, _SLOWEST_FLUSH)
            with trio.move_on_after(_TICK) as tick:
                seen = await replica.changed(seen)
            if not tick.cancelled_caught and (found := await self._look(look)).total:
                return found
            if tick.cancelled_caught and online:
                await self._review()
                if problem := last_failure(replica.store.path):
                    self._notifier(problem)


@asynccontextmanager
async def watching_store(store: Path) -> AsyncIterator[None]:
    """Keep a clone current during the block, as no member. Its notices are stored."""
    async with open_replica(store, Notifier(store, None), Policy()) as replica, replica.watching():
        yield
