"""Looking at the remote: fetches whose results stay reachable until they have been rebased on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio

from pibmo_relay.store import fetches, refs
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync.failures import TransientError
from pibmo_relay.sync.transport import Transport
from pibmo_relay.sync.worker import Worker


class Sighting(NamedTuple):
    """One fetch. `when` is its end, and `base_before` is the base ref from before it began."""

    when: float
    fetched: fetches.Fetched
    base_before: Oid | None


class Lookout(NamedTuple):
    """Each look downloads only what the one before it did not."""

    worker: Worker
    transport: Transport
    namespace: str

    async def look(self, parked: str = "") -> Sighting:
        """Fetch the branch, and the parked refs whose names begin with `parked`."""
        store = self.worker.store
        base_before = await self.worker.call(lambda: store.ref(refs.BASE))
        fetches.forget(store, f"{self.namespace}/parked")
        try:
            await self.transport.fetch(self.namespace, parked)
        except TransientError as error:
            fetches.forget_named(store, error.message)
            raise
        fetched = await self.worker.call(lambda: fetches.read_fetched(store, self.namespace))
        return Sighting(trio.current_time(), fetched, base_before)


@contextmanager
def open_lookout(worker: Worker, transport: Transport) -> Iterator[Lookout]:
    with fetches.namespace(worker.store) as namespace:
        yield Lookout(worker, transport, namespace)
