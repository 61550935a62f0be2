"""One flush: the git remote, and beside it the routes to other sites."""

from typing import TYPE_CHECKING

from pibmo_relay.mailbox.results import Flushed
from pibmo_relay.store.adopt import adopt_head
from pibmo_relay.sync.queue import FlushQueue

if TYPE_CHECKING:
    from pibmo_relay.sites.routes import RouteReport


async def flush(queue: FlushQueue, timeout: float) -> Flushed:
    """Fetch, and deliver everything that is queued. Each of its steps gets `timeout` seconds."""
    store = queue.store
    await queue.call(lambda: adopt_head(store))
    delivery = await queue.deliver(None, timeout)
    routes: list[RouteReport] = []
    if await queue.call(lambda: bool(store.snapshot().roster.sites)):
        from pibmo_relay.sites.routes import carry

        routes = await carry(queue, timeout=timeout)
        if delivery.state == "pushed" and (progress := await queue.call(store.queued)):
            delivery = await queue.deliver(progress, timeout)
    pending = len(await queue.call(store.queued)) if delivery.state == "queued" else 0
    return Flushed(*delivery, pending + sum(route.pending for route in routes), routes)
