"""The short-lived process in which a hook syncs, so that a slow remote never holds an agent up."""

import sys
from pathlib import Path

import trio

from pibmo_relay.hooks.state import path_of
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replica import open_replica

_TIMEOUT = 25.0


async def sync(store: str) -> None:
    """Fetch, push any backlog, record how that went, and bring the index up to date."""
    async with open_replica(Path(store), lambda _: None, Policy(timeout=_TIMEOUT)) as replica:
        failure = await replica.fetch(_TIMEOUT)
        problem = failure and f"Could not fetch, so newer mail may be missing. {failure}"
        backlog = await replica.call(replica.store.queued)
        if backlog and not failure:
            reason = (await replica.deliver(None)).reason
            problem = reason and f"Mail is queued here and could not be pushed. {reason}"
        await trio.Path(path_of(store, "failure")).write_text(problem or "", "utf-8", "replace")
        await replica.query(lambda _: None)


if __name__ == "__main__":
    trio.run(sync, sys.argv[1])
