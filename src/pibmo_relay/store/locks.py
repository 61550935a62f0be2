"""Kernel file locks, which a killed holder cannot leave behind."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pibmo_relay.model.errors import RelayError


class FileLock:
    """An exclusive `flock` on `path`. Two instances exclude each other, even in one process.

    The file holds the holder's pid, so a waiter can name it and a successor can tell that it died.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fd: int | None = None
        self.holder_died = False

    def try_acquire(self) -> bool:
        """Take the lock if it is free. Never blocks."""
        fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self.fd = fd
        self.holder_died = bool(os.pread(fd, 16, 0).strip())
        self._sign(str(os.getpid()))
        return True

    def release(self) -> None:
        """Give the lock up, if it is held."""
        if self.fd is not None:
            self._sign("")
            os.close(self.fd)
            self.fd = None

    def pauses(self, patience: float, now: Callable[[], float] = time.monotonic) -> Iterator[float]:
        """Take the lock. Yields the seconds to sleep, in the caller's own way, between tries.

        Raises RelayError, naming the holder, after `patience` seconds.
        """
        deadline, pause = now() + patience, 0.0005
        while not self.try_acquire():
            if now() >= deadline:
                holder = self.path.read_text().strip() or "unknown"
                raise RelayError(
                    "locked",
                    f"Gave up after {patience:g} s waiting for {self.path}, which process "
                    f"{holder} holds. If that process is stuck, end it; nothing is lost.",
                )
            yield pause
            pause = min(pause * 1.5, 0.01)

    @contextmanager
    def held(self, patience: float, tick: Callable[[], None] | None = None) -> Iterator[None]:
        """Hold the lock for the block, or raise RelayError after waiting `patience` seconds.

        `tick` is called while waiting, and may raise to give up sooner.
        """
        for pause in self.pauses(patience):
            if tick:
                tick()
            time.sleep(pause)
        try:
            yield
        finally:
            self.release()

    def _sign(self, name: str) -> None:
        assert self.fd is not None
        with suppress(OSError):  # On a full disk the lock still works, unsigned.
            os.pwrite(self.fd, name.ljust(16).encode(), 0)
