"""The ways in which a member can reach its store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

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


def write_attachments(request: Request, folder: Path) -> list[str]:
    """For the interfaces that attach by path."""
    paths = [folder / name for name, _ in request.attachments]
    for path, data in zip(paths, request.attached(), strict=True):
        path.write_bytes(data)
    return [*map(str, paths)]


def saved_intact(body: str, files: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the `files` that `save` reports are what a message with this body was sent with."""
    sent = Request("send", "", body=body, attachments=tuple((f["name"], f["size"]) for f in files))
    return [Path(file["path"]).read_bytes() for file in files] == sent.attached()


OpenClient = Callable[
    [Path, str, Clock, Callable[[str], None]], AbstractAsyncContextManager[Client]
]
"""Given a store, a role, a clock and somewhere for notices, opens a client."""
