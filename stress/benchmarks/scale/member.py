"""`python member.py STORE ROLE`: a long-lived user of the library.

Each line of stdin names a method and its arguments, and is answered with the seconds it took.
"""

import json
import sys
import time
from functools import partial

import trio

from pibmo_relay import open_relay


async def serve(store: str, role: str) -> None:
    async with open_relay(store, role, on_notice=partial(print, file=sys.stderr)) as relay:
        while line := await trio.to_thread.run_sync(sys.stdin.readline):
            method, arguments = json.loads(line)
            start = time.perf_counter()
            result = await getattr(relay, method)(**arguments)
            seconds = time.perf_counter() - start
            if getattr(result, "delivery", "pushed") != "pushed":
                sys.exit(f"{method} was not pushed: {result.reason}")
            print(seconds, flush=True)


if __name__ == "__main__":
    trio.run(serve, sys.argv[1], sys.argv[2])
