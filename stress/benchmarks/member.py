"""`python member.py STORE ROLE trio|asyncio|blocking`: a long-lived user of the library.

Each line of stdin names a method and its arguments, and is answered with the seconds it took.
"""

import json
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

import pibmo_relay

_NOTIFY = partial(print, file=sys.stderr)


def answer(method: str, start: float, result: Any) -> None:
    seconds = time.perf_counter() - start
    if getattr(result, "delivery", "pushed") not in ("pushed", "local"):
        sys.exit(f"{method} was not pushed: {result.reason}")
    print(seconds, flush=True)


async def serve(store: str, role: str, in_thread: Callable[..., Awaitable[str]]) -> None:
    async with pibmo_relay.open_relay(store, role, on_notice=_NOTIFY) as relay:
        while line := await in_thread(sys.stdin.readline):
            method, arguments = json.loads(line)
            answer(method, time.perf_counter(), await getattr(relay, method)(**arguments))


def main(store: str, role: str, client: str) -> None:
    if client == "trio":
        trio.run(serve, store, role, trio.to_thread.run_sync)
    elif client == "asyncio":
        import asyncio

        asyncio.run(serve(store, role, asyncio.to_thread))
    else:
        with pibmo_relay.open_relay_sync(store, role, on_notice=_NOTIFY) as relay:
            for method, arguments in map(json.loads, sys.stdin):
                answer(method, time.perf_counter(), getattr(relay, method)(**arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
