"""Simulated processes: groups of tasks that can be killed between any two steps.

A step is an event of the engine's, a call into a thread, or the renaming or removal of a file.
Python unwinds what it cannot abandon, so a dead process is barred from the disk: none of its
`finally` blocks can tidy up, and only its locks are released, as the kernel would release them.
"""

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import trio

_STEPS = {"os.rename": "file.renamed", "os.remove": "file.removed"}
_ON_DISK = frozenset({*_STEPS, "open", "os.mkdir", "os.rmdir", "os.utime"})

_current: ContextVar[Process | None] = ContextVar("process", default=None)


class Killed(BaseException):
    """Unwinds a dead process, past the handlers of a live one."""


class Process:
    """`is_fatal` is asked at each step. Only changes to files under `home` count as steps."""

    def __init__(self, home: str, is_fatal: Callable[[str], bool]) -> None:
        self.home = home
        self.dead = False
        self.ended = trio.Event()
        self._is_fatal = is_fatal
        self._scope = trio.CancelScope()
        _watch_the_disk()

    async def run(self, main: Callable[[], Awaitable[None]]) -> None:
        """Call this in a task of its own. It returns when `main` does, or has been killed."""
        self.enter()
        try:
            with self._scope:
                await main()
        except* Killed:
            pass
        finally:
            self.ended.set()

    def enter(self) -> None:
        """Make the calling task, and all that it starts, part of this process."""
        _current.set(self)

    def kill(self) -> None:
        self.dead = True
        self._scope.cancel()


def step(name: str) -> None:
    """Raises Killed if the calling process is dead, or dies here."""
    if process := _current.get():
        if not process.dead and process._is_fatal(name):
            process.kill()
        if process.dead:
            raise Killed


def pwrite(fd: int, data: bytes, offset: int, real: Callable[..., int] = os.pwrite) -> int:
    """For `os.pwrite`, which has no audit event. A dead holder's name must stay in its lock."""
    process = _current.get()
    return len(data) if process and process.dead else real(fd, data, offset)


@cache
def _watch_the_disk() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ON_DISK and (process := _current.get()):
            if process.dead:
                raise Killed
            if event in _STEPS and str(arguments[0]).startswith(process.home):
                step(_STEPS[event])

    sys.addaudithook(audit)
