"""Waiting for a file lock under trio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from pibmo_relay.store.locks import FileLock


@asynccontextmanager
async def holding(lock: FileLock, patience: float) -> AsyncIterator[None]:
    """Hold `lock` for the block, or raise RelayError after waiting `patience` seconds."""
    for pause in lock.pauses(patience, trio.current_time):
        await trio.sleep(pause)
    try:
        yield
    finally:
        lock.release()
