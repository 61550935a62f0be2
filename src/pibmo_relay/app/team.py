"""The whole team's work: as it stands, and as it happens."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

import trio

from pibmo_relay.app.core import Core
from pibmo_relay.app.transit import if_lost
from pibmo_relay.sync.replica import Replica
lazy from pibmo_relay.app.work_views import team_status
lazy from pibmo_relay.mailbox.activity import Activity
lazy from pibmo_relay.mailbox.activity import Event as Event
lazy from pibmo_relay.mailbox.workload import TeamStatus

# Seconds within which a watch says that the remote has stopped answering.
_FAILURE_CHECK = 5.0


class Teamwork(Core):
    async def team(self, *, offline: bool = False) -> TeamStatus:
        """What every member owes, holds and awaits, and when each was last active."""
        return await self.view(team_status, offline=offline)

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[Event]]:
        """`async with relay.watch() as events`: the team's events from now on, without end."""
        replica, store = self.replica, self.replica.store
        await self._refresh(offline=False)
        activity = await replica.call(lambda: Activity(store.snapshot(), store.clock()))
        async with replica.watching():
            yield _Events(replica, activity)


class _Events:
    """Not a generator, which a caller's timeout would end for good."""

    def __init__(self, replica: Replica, activity: Activity) -> None:
        self._replica = replica
        self._activity = activity
        self._ready: list[Event] = []
        self._failure: str | None = None

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> Event:
        replica, activity, clock = self._replica, self._activity, self._replica.store.clock
        while not self._ready:
            expiry = activity.next_expiry
            pause = (expiry - clock()).total_seconds() if expiry else inf
            with trio.move_on_after(min(max(pause, 0), _FAILURE_CHECK)):
                await replica.changed(activity.commit)
            await replica.query(lambda q: self._ready.extend(activity.advance(q, clock())))
            if (failure := replica.failure()) and not self._failure:
                replica.store.notify(f"Events may come late: the remote cannot be read. {failure}")
            self._failure = failure
        event = self._ready.pop(0)
        if_lost(lambda: self._ready.insert(0, event))
        return event
