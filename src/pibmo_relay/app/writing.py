"""Sending, archiving, purging, and changing the roster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypedDict, Unpack

import trio

from pibmo_relay.app.core import Core, use_case
from pibmo_relay.mailbox.addressed import Addressed, addressed, remember
from pibmo_relay.mailbox.results import Changed, Sent, Written
from pibmo_relay.mailbox.views import Located
from pibmo_relay.model.compose import Attach, Draft
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import is_random
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.roster import Roster
from pibmo_relay.store.adopt import check_branch
from pibmo_relay.store.bundles import key_of
from pibmo_relay.store.changes import Add, Change
from pibmo_relay.store.grants import held_nonces
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.committer import Plan
from pibmo_relay.sync.replica import Delivery
lazy from pibmo_relay.app.attachments import read_files
lazy from pibmo_relay.mailbox.requests import find_parent, reply_notices, to_cancel
lazy from pibmo_relay.mailbox.workload import lost_leases
lazy from pibmo_relay.store.selections import finished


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
    any: bool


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
        """Send a message. Its type defaults to `info`, or with `any` to `request`."""
        draft = await _loaded(Draft(to=to, subject=subject, body=body, **content))
        if draft.names_group:
            await self._fetch_roster(queue)
        return await self._send(lambda tx: self._writer.send(tx, draft), queue)

    @use_case
    async def broadcast(
        self, *, subject: str, body: str = "", queue: bool = False, **content: Unpack[Content]
    ) -> Sent:
        """Send one message to every other addressable member, by the latest roster."""
        draft = await _loaded(Draft(subject=subject, body=body, **content))
        await self._fetch_roster(queue)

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
        if draft.names_group:
            await self._fetch_roster(queue)
        parent = await self._knowing_the_latest(
            lambda: self.replica.query(lambda q: find_parent(q, message_id, keyed=bool(draft.key))),
            offline=queue,
        )
        sent = await self._send(lambda tx: self._writer.reply(tx, draft, parent, all), queue)
        now = self.replica.store.clock()
        await self._tell(lambda q: reply_notices(q, parent.message, sent.message, now))
        return sent

    @use_case
    async def send_batch(
        self,
        drafts: Iterable[Draft | tuple[int, Draft]] | Mapping[int, Draft],
        *,
        queue: bool = False,
    ) -> Changed:
        """Send all of `drafts` in one commit, or none. An error gives the bad one's number.

        Given an iterator, this keeps no draft in memory during the push.
        """
        ids, mail, keyed = await self._commit_batch(drafts, queue)
        delivery = await self._deliver_batch(set(ids), keyed, queue)
        await self._follow_up(mail, delivery)
        return Changed(*delivery, ids)

    @use_case
    async def archive(self, message_ids: str | Sequence[str], *, queue: bool = False) -> Changed:
        """File received messages away, which also marks them read. Doing so twice is harmless."""
        ids = [message_ids] if isinstance(message_ids, str) else message_ids
        found = await self._knowing_the_latest(
            lambda: self._look(lambda mailbox: mailbox.received(ids)), offline=queue
        )
        return await self._archive(found, queue)

    @use_case
    async def archive_read(self, *, queue: bool = False) -> Changed:
        """File away all of the inbox that is read, except requests that are still owed."""

        def ask(q: Queries) -> list[Located]:
            ids = finished(q, self._mailbox.role(q.snapshot.roster))
            return [Located(one, q.volume(one)) for one in ids]

        await self._refresh(queue)
        return await self._archive(await self.replica.query(ask), queue)

    @use_case
    async def cancel(
        self, message_ids: str | Sequence[str], *, body: str = "", queue: bool = False
    ) -> Changed:
        """Withdraw requests that this member sent, and tell their recipients, with `body` as why.

        `ids` has those that are now cancelled. One that has been answered stays as it is.
        """
        ids = [message_ids] if isinstance(message_ids, str) else message_ids
        await self._refresh(queue)
        found = await self.replica.query(
            lambda q: to_cancel(q, self._mailbox.role(q.snapshot.roster), ids)
        )
        for one in found:
            if one.state == "answered":
                self._notifier(f"{one.request.id} has been answered, so it was not cancelled.")
        pending = [one.request for one in found if one.state == "open"]
        _, delivery = await self._write(lambda tx: self._writer.cancel(tx, pending, body), queue)
        return Changed(*delivery, [one.request.id for one in found if one.state != "answered"])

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

    async def _commit_batch(
        self, drafts: Iterable[Draft | tuple[int, Draft]] | Mapping[int, Draft], queue: bool
    ) -> tuple[list[str], list[Addressed], list[Change]]:
        """Of a large batch, only what this returns outlives the commit."""
        numbered: dict[int, Draft] = {}
        for place, item in enumerate(drafts.items() if isinstance(drafts, Mapping) else drafts, 1):
            number, draft = (place, item) if isinstance(item, Draft) else item
            numbered[number] = await _loaded(draft)
        if any(draft.names_group for draft in numbered.values()):
            await self._fetch_roster(queue)
        messages, owed = await self._knowing_the_latest(
            lambda: self.replica.commit(lambda tx: self._writer.batch(tx, numbered)), offline=queue
        )
        keyed = [change for change in owed if not _is_unkeyed(change)]
        return [message.id for message in messages], addressed(messages), keyed

    async def _deliver_batch(self, ids: set[str], keyed: list[Change], queue: bool) -> Delivery:
        """The queue has its own copy of each message, which stands in for those with no key."""
        try:
            queued = (
                await self.replica.call(self.replica.store.queued)
                if self.replica.has_remote()
                else []
            )
        except RelayError as error:
            return Delivery("queued", error.message)
        unkeyed = [change for change in queued if key_of(change) in ids and _is_unkeyed(change)]
        return await self.replica.deliver(keyed + unkeyed, offline=queue)

    async def _archive(self, found: Sequence[Located], queue: bool) -> Changed:
        _, delivery = await self._write(
            lambda tx: self._writer.mark(tx, found, ("read", "archived")), queue
        )
        return Changed(*delivery, [message.id for message in found])

    async def _fetch_roster(self, queue: bool) -> None:
        if not queue and (failure := await self.replica.fetch()):
            self._notifier.stale(f"Could not fetch, so a new member may be left out. {failure}")

    async def _tell(self, ask: Callable[[Queries], Iterable[str]]) -> None:
        with suppress(RelayError):  # The mail is committed, so nothing may fail its write now.
            for line in await self.replica.query(lambda q: [*ask(q)]):
                self._notifier(line)

    async def _send(self, plan: Plan[Message], queue: bool, *, broadcast: bool = False) -> Sent:
        message, delivery = await self._write(plan, queue)
        await self._follow_up(addressed([message], broadcast=broadcast), delivery)
        if held_nonces(store := self.replica.store):
            await self._tell(lambda q: lost_leases(store, q, message.sender))
        return Sent(*delivery, message)

    async def _follow_up(self, mail: Sequence[Addressed], delivery: Delivery) -> None:
        if delivery.state == "queued":
            remember(self._mailbox, mail)
        elif delivery.state == "pushed" or any(one.broadcast for one in mail):
            await self._review(mail)


def _is_unkeyed(change: Change) -> bool:
    return isinstance(change, Add) and is_random(change.entry.id)


async def _loaded(draft: Draft) -> Draft:
    if not draft.attach:
        return draft
    files = await trio.to_thread.run_sync(read_files, draft.attach, abandon_on_cancel=True)
    return replace(draft, attach=files)
