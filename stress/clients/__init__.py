"""The ways in which a member can reach its store."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Protocol

from stress.history import Outcome, Request


class Client(Protocol):
    async def perform(self, request: Request) -> Outcome: ...


@dataclass
class Clock:
    """A member's own idea of the time."""

    true: Callable[[], datetime] = lambda: datetime.now(UTC)
    skew: timedelta = timedelta()

    def __call__(self) -> datetime:
        return self.true() + self.skew


OpenClient = Callable[
    [Path, str, Clock, Callable[[str], None]], AbstractAsyncContextManager[Client]
]
"""Given a store, a role, a clock and somewhere for notices, opens a client."""
