"""The public API: every use case as a method of one object, and the way to open it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from pibmo_relay.app.doctor import Doctor
from pibmo_relay.app.leases import Leasing
from pibmo_relay.app.members import Members
from pibmo_relay.app.notices import Notifier, recording
from pibmo_relay.app.screening import Screen
from pibmo_relay.app.sites import Sites
from pibmo_relay.app.team import Teamwork
from pibmo_relay.app.upgrade import Upgrading
from pibmo_relay.app.waiting import Waiting
from pibmo_relay.app.writing import Content
from pibmo_relay.locate import find_store
from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.mailbox.writes import Writer
from pibmo_relay.model.clock import Clock
from pibmo_relay.model.errors import TopologyGuardError
from pibmo_relay.store.clone import Notify
from pibmo_relay.store.index import Progress, no_progress
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replica import open_replica
from pibmo_relay.sync.runtime import Runtime

__all__ = ["Content", "Policy", "Relay", "open_relay"]


class Relay(
    Doctor,
    Upgrading,
    Members,
    Waiting,
    Leasing,
    Teamwork,
    Sites,
):
    """One member's mail. Every method is safe to call from many tasks at once.

    A write is on disk when it returns, whatever the network did; with `queue=True` it is not
    pushed. A read fetches first unless `offline`. An id may be a unique prefix. Refusals raise
    RelayError, and commit nothing. Each result has its own call's `stale` and `notices`.
    """


@asynccontextmanager
async def open_relay(
    store: str | os.PathLike[str] | None = None,
    role: str | None = None,
    *,
    policy: Policy | None = None,
    clock: Clock | None = None,
    runtime: Runtime | None = None,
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
    path, runtime = Path(find_store(store)), runtime or Runtime()
    notifier = Notifier(path, on_notice)
    async with open_replica(
        path, notifier, policy or Policy(), progress=progress, one_shot=one_shot, runtime=runtime
    ) as replica:
        mailbox = Mailbox(replica.store, replica.index, role)
        with recording() as opening:
            try:
                await replica.call(mailbox.check)
            except TopologyGuardError:
                await replica.fetch()  # Someone may have corrected the roster since.
                await replica.call(mailbox.check)
        writer = Writer(
            mailbox, clock or runtime.clock, runtime.random, partial(Screen, replica.store)
        )
        relay = Relay(replica, mailbox, writer, notifier, [*opening.notices])
        try:
            yield relay
        except Exception:
            await relay._marked()  # The error is about to cancel all that the replica has started.
            raise
