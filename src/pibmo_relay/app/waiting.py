"""Blocking until mail arrives, and asking, which waits for an answer."""

import random
from collections.abc import Callable, Sequence
from typing import Unpack

import trio

from pibmo_relay.app.callbacks import Callback, call_back
from pibmo_relay.app.core import use_case
from pibmo_relay.app.flushing import Flushing
from pibmo_relay.app.reading import Reading
from pibmo_relay.app.results import ReadMessage
from pibmo_relay.app.writing import Content, Writing
from pibmo_relay.mailbox.results import Sent
from pibmo_relay.mailbox.views import Listing, Mailbox
from pibmo_relay.model.compose import leaves_site
from pibmo_relay.model.errors import TimedOutError
from pibmo_relay.model.message import DEFAULT_WAIT, Message
from pibmo_relay.store import refs
from pibmo_relay.sync.nursery import plain_nursery

_LOCAL_POLL = 0.04
# Hosts limit how often a repository may be read, so the remote is asked less and less often.
_FIRST_REMOTE_POLL = 0.5
_SLOWEST_REMOTE_POLL = 15.0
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
        """Send a request, wait for the first reply, and `read` that. Raises TimedOutError."""
        content.setdefault("type", "request")
        sent = await self.send(to=to, subject=subject, body=body, **content)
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

        await self._refresh(offline)
        abroad = False
        if reply_to is not None and not offline:
            abroad = await self.replica.query(lambda q: leaves_site(q.find(reply_to)))
        found = await self._wait_for(look, timeout, offline=offline, abroad=abroad)
        if not found.total:
            raise TimedOutError(timeout, reply_to)
        return found

    async def _wait_for(
        self, look: Callable[[Mailbox], Listing], timeout: float, *, offline: bool, abroad: bool
    ) -> Listing:
        """Call `look` now and whenever the store changes, until it finds mail or time runs out.

        `abroad` says that the mail is to come from another site, which only a flush can bring.
        """
        replica = self.replica
        found = await self._look(look)
        if found.total:
            return found
        failure: str | None = None

        async def poll_remote() -> None:
            nonlocal failure
            pause = _FIRST_REMOTE_POLL
            while True:
                # No answer can come to a request that is still queued here.
                backlog = await replica.call(replica.store.queued)
                failure = await replica.fetch()
                if backlog and not failure and (reason := (await replica.deliver(backlog)).reason):
                    replica.store.notify(f"Mail is still queued here. {reason}")
                await trio.sleep(pause * random.uniform(0.8, 1.2))
                pause = min(pause * 1.3, _SLOWEST_REMOTE_POLL)

        with trio.move_on_after(timeout):
            async with plain_nursery() as nursery:
                if not offline and replica.has_remote():
                    nursery.start_soon(poll_remote)
                seen, flush_at, pause = None, trio.current_time(), _FIRST_FLUSH
                while not found.total:
                    if abroad and trio.current_time() >= flush_at:
                        # Not in a task, so that the answer does not cut its check-in short.
                        for route in (await self.flush()).routes:
                            if route.error:
                                replica.store.notify(f"{route.site}: {route.error}")
                        flush_at = trio.current_time() + pause
                        pause = min(pause * 1.5, _SLOWEST_FLUSH)
                    await trio.sleep(_LOCAL_POLL)
                    commit = await replica.call(lambda: replica.store.ref(refs.LOCAL))
                    if commit != seen:
                        seen, found = commit, await self._look(look)
                nursery.cancel_scope.cancel()
        if failure and not found.total:
            self._say_stale(failure)
        return found
