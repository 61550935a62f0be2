"""Files outside the store: writing one whole, and taking turns by one."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from pibmo_relay.store.locks import FileLock


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Hold a kernel lock, waiting until cancelled. A child that gets the descriptor shares it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    while not lock.try_acquire():  # noqa: ASYNC110 (the holder is another process)
        await trio.sleep(0.05)
    try:
        assert lock.fd is not None
        yield lock.fd
    finally:
        lock.release()


def write_whole(path: Path, data: bytes, *, mode: int = 0o600, scratch: Path | None = None) -> None:
    """Replace `path`, making its folders. It is on disk when this returns.

    The temporary file is made in `scratch`, on the same file system, or else beside `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(prefix=".tmp-", dir=scratch or path.parent)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
