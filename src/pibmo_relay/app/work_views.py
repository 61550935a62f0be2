"""Looks at the team's work that need no event loop, and the types that they give."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pibmo_relay.mailbox.views import Mailbox, Who
from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import format_date
from pibmo_relay.model.results import Noted
lazy from pibmo_relay.app.paths import repo_path
lazy from pibmo_relay.mailbox import workload
lazy from pibmo_relay.mailbox.claims import reserved_by_others
lazy from pibmo_relay.mailbox.reminder import REMINDER_LINES, reminder
lazy from pibmo_relay.mailbox.workload import Awaited, Holding, TeamStatus, Workload

__all__ = [
    "Awaited",
    "Holding",
    "Leases",
    "Presence",
    "TeamStatus",
    "Workload",
    "open_work",
    "reserved",
    "team_status",
    "who",
]


class Leases(list[Lease], Noted):
    """A list of leases, with `stale` and `notices`."""

    def as_json(self) -> dict[str, object]:
        return {"leases": [lease.as_json() for lease in self], **self.notes_as_json()}


@dataclass(frozen=True)
class Presence(Who):
    """`last_active` has each member of whom the store has any sign."""

    last_active: dict[str, datetime]

    def as_json(self) -> dict[str, Any]:
        found = super().as_json()
        for member in found["members"]:
            at = self.last_active.get(member["role"])
            member["last_active"] = at and format_date(at)
        return found


def who(mailbox: Mailbox) -> Presence:
    return Presence(**vars(mailbox.who()), last_active=mailbox.index.query(workload.last_active))


def team_status(mailbox: Mailbox) -> TeamStatus:
    return mailbox.index.query(lambda q: workload.team_status(mailbox.store, q))


def open_work(mailbox: Mailbox, role: str, command: str) -> str:
    """What `role` owes, holds and awaits, fit for a prompt. `command` runs pibmo-relay there."""
    work = mailbox.index.query(lambda q: workload.workload(mailbox.store, q, role, REMINDER_LINES))
    return reminder(work, command)


def reserved(
    paths: Sequence[str], root: str | os.PathLike[str] | None = None
) -> Callable[[Mailbox], Leases]:
    """A look for other members' reservations of these paths. With no role, all are others."""
    wanted = [repo_path(path, root) for path in paths]

    def look(mailbox: Mailbox) -> Leases:
        snapshot = mailbox.store.snapshot()
        role = mailbox.viewer(snapshot.roster)
        return Leases(reserved_by_others(snapshot, role, wanted, mailbox.store.clock()))

    return look
