"""`open_relay`, under whichever event loop is running."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial, wraps

import trio

from pibmo_relay.app import relay
lazy from pibmo_relay.clients.asyncio_relay import open_on_thread


def _under_either_loop[**P](
    opener: Callable[P, AbstractAsyncContextManager[relay.Relay]],
) -> Callable[P, AbstractAsyncContextManager[relay.Relay]]:
    @wraps(opener)
    @asynccontextmanager
    async def open_relay(*args: P.args, **keywords: P.kwargs) -> AsyncIterator[relay.Relay]:
        if trio.lowlevel.in_trio_task():
            opening = opener(*args, **keywords)
        else:
            opening = open_on_thread(partial(opener, *args, **keywords))
        async with opening as opened:
            yield opened

    return open_relay


open_relay = _under_either_loop(relay.open_relay)
