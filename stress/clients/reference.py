"""The baseline: add, commit, fetch, rebase and push with the git program, backing off on a loss."""

import random
import uuid
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trio

from stress.format import message_files
from stress.git import HarnessError, try_git
from stress.history import Outcome, Request

TRIES = 8
BACKOFF_SECONDS = 39.0
"""The seven waits add up to this on average."""


@dataclass
class ReferenceLoop:
    """Sends from one ordinary clone, which it must have to itself. It keeps one flat volume."""

    store: Path

    @classmethod
    def open(cls, store: Path, *_: object) -> AbstractAsyncContextManager[Self]:
        return nullcontext(cls(store))

    async def perform(self, request: Request) -> Outcome:
        if request.kind == "flush":
            pushed, _ = await self.deliver()
            return Outcome("ok", delivery="pushed" if pushed else "queued")
        if request.kind != "send":
            raise HarnessError(f"the reference loop cannot {request.kind}")
        return await self.send(request)

    async def send(self, request: Request) -> Outcome:
        """Commit and deliver a message. After the last try it stays `queued`."""
        message_id = str(uuid.uuid4())
        await self.commit(message_files(request, message_id))
        pushed, rounds = await self.deliver()
        return Outcome("ok", message_id, "pushed" if pushed else "queued", rounds)

    async def commit(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            path = self.store / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        if not (await self.git("add", *files) and await self.git("commit", "-qm", "Send")):
            raise HarnessError(f"the reference loop could not commit in {self.store}")

    async def deliver(self) -> tuple[bool, int]:
        """Returns whether the clone's commits reached the branch, and the rounds it took."""
        first_wait = BACKOFF_SECONDS / (2 ** (TRIES - 1) - 1)
        for lost in range(TRIES):
            if lost:
                await trio.sleep(first_wait * 2 ** (lost - 1) * random.uniform(0.5, 1.5))
            if await self.round():
                return True, lost + 1
        return False, TRIES

    async def round(self) -> bool:
        if not (await self.git("fetch", "-q") and await self.git("rebase", "-q", "origin/main")):
            return False
        return await self.git("push", "-q", "origin", "HEAD:main")

    async def git(self, *args: str) -> bool:
        # The baseline at its best: without the housekeeping check that each command would start.
        return await try_git(self.store, "-c", "maintenance.auto=false", *args) is not None
