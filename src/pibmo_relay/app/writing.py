"""Sending, archiving, purging, and changing the roster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

import trio

from pibmo_relay.app.core import Core, use_case
from pibmo_relay.mailbox.addressed import addressed, remember
from pibmo_relay.mailbox.results import Changed, Sent, Written
from pibmo_relay.model.compose import Attach, Draft
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.roster import Roster
from pibmo_relay.store.adopt import check_branch
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.committer import Plan
from pibmo_relay.sync.replica import Delivery


class Content(TypedDict, total=False):
    """The optional parts of a message. `Draft` describes them."""

    cc: str | Sequence[str]
    type: str
    priority: str
    key: str | None
    sender: str | None
    headers: Mapping[str, str]
    attach: Attach
    allow_secret: bool


class Writing(Core):
    @use_case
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
        draft = await _loaded(Draft(to=to, subject=subject, body=body, **content))
        return await self._send(lambda tx: self._writer.send(tx, draft), queue)

    @use_case
    async def broadcast(
        self, *, subject: str, body: str = "", queue: bool = False, **content: Unpack[Content]
    ) -> Sent:
        """Send one message to every other addressable member, by the latest roster."""
        draft = await _loaded(Draft(subject=subject, body=body, **content))
        if not queue and (failure := await self.replica.fetch()):
            self._notifier.stale(f"Could not fetch, so a new member may be left out. {failure}")

        def similar(q: Queries) -> list[Header]:
            sender = draft.sender or self._mailbox.role(q.snapshot.roster)
            return q.sent_with_subject(sender, subject)

        earlier = await self.replica.query(similar) if draft.key else []
        return await self._send(
            lambda tx: self._writer.broadcast(tx, draft, earlier), queue, broadcast=True
        )

    @use_case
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
        draft = await _loaded(Draft(subject=subject, body=body, **content))
        parent, volume = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: (found := q.find(message_id), q.volume(found.id))),
            offline=queue,
        )
        return await self._send(
            lambda tx: self._writer.reply(tx, draft, parent, volume, all), queue
        )

    @use_case
    async def send_batch(
        self, drafts: Sequence[Draft] | Mapping[int, Draft], *, queue: bool = False
    ) -> Changed:
        """Send all of `drafts` in one commit, or none. An error gives the bad one's number."""
        pairs = drafts.items() if isinstance(drafts, Mapping) else enumerate(drafts, 1)
        numbered = {number: await _loaded(draft) for number, draft in pairs}
        messages, delivery = await self._write(lambda tx: self._writer.batch(tx, numbered), queue)
        await self._follow_up(messages, delivery)
        return Changed(*delivery, [message.id for message in messages])

    @use_case
    async def archive(self, message_ids: str | Sequence[str], *, queue: bool = False) -> Changed:
        """File received messages away, which also marks them read. Doing so twice is harmless."""
        ids = [message_ids] if isinstance(message_ids, str) else message_ids
        found = await self._knowing_the_latest(
            lambda: self._look(lambda mailbox: mailbox.received(ids)), offline=queue
        )
        _, delivery = await self._write(
            lambda tx: self._writer.mark(tx, found, ("read", "archived")), queue
        )
        return Changed(*delivery, [message.id for message in found])

    @use_case
    async def purge(self, message_id: str, *, queue: bool = False) -> Changed:
        """Remove a message from every clone's view for good. git's history still holds it."""
        found = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: q.resolve_to_purge(message_id)), offline=queue
        )
        _, delivery = await self._write(lambda tx: tx.purge(found), queue)
        return Changed(*delivery, [found])

    @use_case
    async def set_roster(
        self, roster: Roster, *, base: Roster | None = None, queue: bool = False
    ) -> Written:
        """Commit `roster`. Given the `base` it was edited from, only that edit is applied."""

        def plan(tx: Transaction) -> None:
            check_branch(self.replica.store, roster)
            tx.set_roster(roster, base)

        _, delivery = await self._write(plan, queue)
        return Written(*delivery)

    async def _send(self, plan: Plan[Message], queue: bool, *, broadcast: bool = False) -> Sent:
        message, delivery = await self._write(plan, queue)
        await self._follow_up([message], delivery, broadcast=broadcast)
        return Sent(*delivery, message)

    async def _follow_up(
        self, messages: Sequence[Header], delivery: Delivery, *, broadcast: bool = False
    ) -> None:
        mail = addressed(messages, broadcast=broadcast)
        if delivery.state == "queued":
            remember(self._mailbox, mail)
        elif delivery.state == "pushed" or broadcast:
            await self._review(mail)


async def _loaded(draft: Draft) -> Draft:
    if not draft.attach:
        return draft
    from pibmo_relay.app.attachments import read_files

    files = await trio.to_thread.run_sync(read_files, draft.attach, abandon_on_cancel=True)
    return replace(draft, attach=files)
