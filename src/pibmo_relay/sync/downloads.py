"""One long download at a time on a clone, since a second would only halve the speed of both."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from pibmo_relay.store.clone import Store
from pibmo_relay.store.fetches import forget_cut_downloads
from pibmo_relay.sync.transport import Flow, Patience

LONG_TRANSFER = 64 << 10
# A download that has been silent for so long is not waited for.
_PAUSE = 10.0


@asynccontextmanager
async def downloading(store: Store, patience: Patience) -> AsyncIterator[Flow]:
    """Wait for any long download to end, and give the flow for the block's own."""

    def on_data(flow: Flow) -> None:
        if flow.received > LONG_TRANSFER:
            store.touch("downloading")

    endless = trio.current_effective_deadline() == math.inf
    takes_over = endless and store.age("handed-over") is not None
    while not takes_over and (age := store.age("downloading")) is not None and age < _PAUSE:
        patience.waiting = True
        await trio.sleep(0.1)
    patience.waiting = False
    if takes_over:
        store.forget("handed-over")
    flow = patience.begin()
    flow.on_data = on_data
    try:
        yield flow
    finally:
        if takes_over or flow.received > LONG_TRANSFER:
            store.forget("downloading")
        if flow.finished and flow.received > LONG_TRANSFER:
            forget_cut_downloads(store)


def hand_over(store: Store, flow: Flow) -> None:
    """Keep the place of a download that was cut short, for the next caller with no deadline."""
    if flow.received > LONG_TRANSFER:
        store.touch("downloading")
        store.touch("handed-over")
