"""What all use cases stand on: one replica, one member's view of it, and a call's notices."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate

import trio

from pibmo_relay.app.notices import Notifier, recording
from pibmo_relay.mailbox import addressed
from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.mailbox.writes import Writer
from pibmo_relay.model.errors import MAYBE_STALE, RelayError
from pibmo_relay.model.text import duration
from pibmo_relay.store.grants import has_claims
from pibmo_relay.store.leases import has_abandoned
from pibmo_relay.sync.committer import Plan
from pibmo_relay.sync.replica import Delivery, Replica


def use_case[C: Core, **P, T](
    method: Callable[Concatenate[C, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[C, P], Coroutine[Any, Any, T]]:
    """Give each call notices of its own, and put them on its result or its RelayError."""

    @wraps(method)
    async def called(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        await self._marked()
        with recording() as call:
            while self._opening:
                self._notifier.attach(self._opening.pop(0))
            self._notifier.show_stored()
            return call.stamp(await method(self, *args, **kwargs))

    return called


class Core:
    """`opening` holds the notices from opening the store, which go with the first result."""

    def __init__(
        self,
        replica: Replica,
        mailbox: Mailbox,
        writer: Writer,
        notifier: Notifier,
        opening: list[str],
    ) -> None:
        self.replica = replica
        self.stats = replica.stats
        self._mailbox = mailbox
        self._writer = writer
        self._notifier = notifier
        self._opening = opening
        self._marking: set[trio.Event] = set()

    @use_case
    async def view[T](self, look: Callable[[Mailbox], T], *, offline: bool = False) -> T:
        """Fetch, then call `look` on the local copy. If the fetch fails, a notice says so."""
        await self._refresh(offline)
        return await self._look(look)

    async def _marked(self) -> None:
        """Wait for the markers of mail that a caller on another thread has just been given."""
        for committed in [*self._marking]:
            await committed.wait()

    async def _look[T](self, look: Callable[[Mailbox], T]) -> T:
        return await self.replica.call(lambda: self._mailbox.look(look))

    async def _write[T](self, plan: Plan[T], queue: bool) -> tuple[T, Delivery]:
        value, owed = await self._knowing_the_latest(
            lambda: self.replica.commit(plan), offline=queue
        )
        return value, await self.replica.deliver(owed, offline=queue)

    async def _knowing_the_latest[T](
        self, attempt: Callable[[], Awaitable[T]], *, offline: bool
    ) -> T:
        """Before refusing an unknown name or id, fetch and try once more."""
        try:
            return await attempt()
        except RelayError as error:
            if offline or error.code not in MAYBE_STALE:
                raise
            if failure := await self.replica.fetch():
                error.message += f" This clone may be out of date: {failure}"
                raise
        return await attempt()

    async def _refresh(self, offline: bool) -> str | None:
        """Fetch. If that fails, the call is stale, and this returns why."""
        failure = None if offline else await self.replica.fetch()
        if failure:
            self._say_stale(failure)
        elif not offline:
            await self._review()
            await self._release_abandoned()
        return failure

    async def _release_abandoned(self) -> None:
        """Give back what a claim was granted after its caller had given up, or died."""
        store = self.replica.store
        if has_claims(store) and await self.replica.call(lambda: has_abandoned(store)):
            await self.replica.push_backlog(self.replica.policy.read_timeout)

    async def _review(self, delivered: Sequence[addressed.Addressed] = ()) -> None:
        """Tell the sender if mail that has reached the branch met another roster there."""
        if delivered or addressed.remembered(self._mailbox):
            with suppress(RelayError):  # The mail is committed, so nothing may fail its write now.
                await self.replica.call(lambda: addressed.review(self._mailbox, delivered))

    def _say_stale(self, failure: str) -> None:
        age = self.replica.store.age("fetched")
        when = "has never been fetched" if age is None else f"was fetched {duration(age)} ago"
        self._notifier.stale(f"Could not fetch, so this is the local copy, which {when}. {failure}")
