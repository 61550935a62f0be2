"""Members at work, with every operation recorded. It knows nothing of how the remote is reached."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import trio

from stress.clients import Client, Clock
from stress.history import Entry, History, Outcome, Request, Violation

_FINAL_FLUSH = 60.0


class Actor(Protocol):
    """What the workload needs of a member."""

    @property
    def role(self) -> str: ...
    @property
    def store(self) -> Path: ...
    @property
    def client(self) -> Client: ...
    @property
    def clock(self) -> Clock: ...


class Team:
    """`tip` gives the remote branch's commit. Making a team starts its history's clock."""

    hangs_after = 180.0
    """Seconds, well past every deadline that the product sets itself."""

    def __init__(self, members: Sequence[Actor], history: History, tip: Callable[[], str]) -> None:
        self.members = members
        self.history = history
        self.tip = tip
        self.stores = sorted({member.store for member in members})
        history.clones = {member.role: self.stores.index(member.store) for member in members}
        history.restart_clock()
        self._skews = {0.0}

    async def perform(self, client: Client, request: Request, fault: str | None = None) -> Outcome:
        """Do one operation and record it."""
        history = self.history
        start, before, began = history.now(), self.tip(), self._true_time()
        outcome = Outcome("unknown", defect=f"no answer in {self.hangs_after:g} s")
        with trio.move_on_after(self.hangs_after):
            outcome = await client.perform(request)
        tip, ended = self.tip(), self._true_time()
        clocks = (began + min(self._skews), ended + max(self._skews))
        entry = Entry(request, outcome, start, history.now(), tip, fault, before, clocks)
        history.entries.append(entry)
        return outcome

    def _true_time(self) -> float:
        """It also notes each skew that a member's clock has now."""
        self._skews.update(member.clock.skew.total_seconds() for member in self.members)
        return self.members[0].clock.true().timestamp()

    async def flush(self) -> None:
        """Flush every clone until the branch stands still."""
        one_each = {member.store: member for member in self.members}.values()
        # One pass delivers, the next spreads, and a git that outlived its parent may cost a third.
        for _ in range(4):
            before, stuck = self.tip(), []
            for member in one_each:
                flush = Request("flush", member.role, timeout=_FINAL_FLUSH)
                outcome = await member.client.perform(flush)
                if outcome.delivery != "pushed" or outcome.pending:
                    stuck.append(f"{member.role}: {outcome.defect or outcome.reason}")
            if self.tip() == before:
                break
        else:
            stuck.append("flushing never stopped moving the branch")
        self.history.violations += [Violation("stuck", detail) for detail in stuck]

    async def settle(self) -> None:
        """Flush, and note what each member then sees."""
        await self.flush()
        for member in self.members:
            if view := getattr(member.client, "view", None):
                self.history.views[member.role] = await view()
