"""Changing one member of the team."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pibmo_relay.app.core import Core, use_case
from pibmo_relay.mailbox.results import Written
from pibmo_relay.model.roster import Member, Roster
from pibmo_relay.store.transaction import Transaction
lazy from pibmo_relay.model.members import with_members, with_retired


@dataclass(frozen=True)
class MemberWritten(Written):
    """The `member` as the roster now has it. `changed` is False if it was so already."""

    member: Member
    changed: bool

    def as_json(self) -> dict[str, Any]:
        return {**self.member._asdict(), "changed": self.changed, **super().as_json()}


class Members(Core):
    @use_case
    async def add_member(
        self, role: str, *, groups: str | Sequence[str] = (), queue: bool = False
    ) -> MemberWritten:
        """Add a member or bring a retired one back, and put it in `groups` as well as its own."""
        names = [groups] if isinstance(groups, str) else groups
        return await self._change_member(
            role, lambda roster: with_members(roster, [role], "member add", names), queue
        )

    @use_case
    async def retire_member(self, role: str, *, queue: bool = False) -> MemberWritten:
        """Stop a member from sending and from being addressed. It keeps its mail."""
        return await self._change_member(role, lambda roster: with_retired(roster, role), queue)

    async def _change_member(
        self, role: str, edit: Callable[[Roster], Roster], queue: bool
    ) -> MemberWritten:
        def plan(tx: Transaction) -> tuple[Member, bool]:
            before = tx.snapshot.roster
            after = edit(before)
            if changed := after.members != before.members:
                tx.set_roster(after, before)
            return after.members[role], changed

        # On a stale roster, bringing back a member that was retired elsewhere would do nothing.
        await self._refresh(queue)
        (member, changed), delivery = await self._write(plan, queue)
        return MemberWritten(*delivery, member, changed)
