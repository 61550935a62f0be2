"""The ways in which a member can reach its store."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Protocol

from stress.history import Outcome, Request


class Client(Protocol):
    async def perform(self, request: Request) -> Outcome: ...


class Clock:
    """A member's own idea of the time."""

    skew = timedelta()

    def __call__(self) -> datetime:
        return datetime.now(UTC) + self.skew


OpenClient = Callable[
    [Path, str, Clock, Callable[[str], None]], AbstractAsyncContextManager[Client]
]
"""Given a store, a role, a clock and somewhere for notices, opens a client."""
