"""A nursery for code whose callers expect a RelayError or Cancelled, not a group of them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def plain_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that lets a lone exception out as itself, as any other `async with` would.

    Tasks that were cancelled count only if nothing else went wrong, and then as one.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        errors = [one for one in group.exceptions if not isinstance(one, trio.Cancelled)]
        if len(errors) > 1:
            raise
        error = (errors or group.exceptions)[0]
    else:
        return
    raise error
