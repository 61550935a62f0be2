"""`Relay` for asyncio: the same object, with each method carried out on the engine's thread."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from copy import copy
from functools import partial, wraps
from typing import Any

from pibmo_relay.app.relay import Relay
from pibmo_relay.clients.engine import Engine, Handover, Job


@asynccontextmanager
async def open_on_thread(
    opener: Callable[[], AbstractAsyncContextManager[Relay]],
) -> AsyncIterator[Relay]:
    engine = Engine()
    async with _block(engine.opening(opener)) as relay:
        client: Relay = copy(relay)
        for name, method in inspect.getmembers(relay, inspect.ismethod):
            if name.startswith("_"):
                continue
            if inspect.iscoroutinefunction(method):
                setattr(client, name, _awaitable(engine, method))
            elif inspect.isasyncgenfunction(inspect.unwrap(method)):
                setattr(client, name, _stream(engine, method))
        yield client


def _awaitable(engine: Engine, method: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    @wraps(method)
    async def on_engine(*args: Any, **keywords: Any) -> Any:
        return await _result(engine.calling(partial(method, *args), keywords))

    return on_engine


def _stream(engine: Engine, method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that is entered with `async with`, and gives an async iterator."""

    @wraps(method)
    @asynccontextmanager
    async def on_engine(*args: Any, **keywords: Any) -> AsyncIterator[_Items]:
        async with _block(engine.entering(partial(method, *args, **keywords))) as items:
            yield _Items(engine, items)

    return on_engine


class _Items:
    def __init__(self, engine: Engine, items: AsyncIterator[Any]) -> None:
        self._engine = engine
        self._items = items

    def __aiter__(self) -> _Items:
        return self

    async def __anext__(self) -> Any:
        return await _result(self._engine.calling(self._items.__anext__, {}))


async def _result(job: Job) -> Any:
    with job.arriving():
        async with aclosing(_handovers(job)) as handovers:
            async for handover in handovers:
                with handover as callback:
                    if inspect.isawaitable(returned := callback()):
                        await returned
        return job.result()


@asynccontextmanager
async def _block(job: Job) -> AsyncIterator[Any]:
    async with aclosing(_handovers(job)) as handovers:
        async for handover in handovers:
            with handover as value:
                yield value
    job.result()


async def _handovers(job: Job) -> AsyncGenerator[Handover]:
    """Run `job` to its end. Cancelling or closing this cancels it, and waits until it stops."""
    loop = asyncio.get_running_loop()
    posted: asyncio.Queue[Handover | None] = asyncio.Queue()

    def post(handover: Handover | None) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(posted.put_nowait, handover)

    job.post = post
    job.start()
    try:
        while handover := await posted.get():
            yield handover
    finally:
        if job.cancel():
            while await posted.get():
                pass
