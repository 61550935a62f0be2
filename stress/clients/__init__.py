"""The ways in which a member can reach its store."""

from typing import Protocol

from stress.history import Outcome, Request


class Client(Protocol):
    async def perform(self, request: Request) -> Outcome: ...
