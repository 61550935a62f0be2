"""Changes to a roster that can be asked for without writing a team.json."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.identity import resolve_identity
from pibmo_relay.model.roster import Roster, build_roster

# Each role, and its checkout if one was named.
Seats = Mapping[str, Path | None]


def parse_seats(text: str) -> Seats:
    """A list like `lead,analyst=../app-analyst`. Raises RelayError."""
    seats: dict[str, Path | None] = {}
    for item in filter(str.strip, text.split(",")):
        role, named, folder = (part.strip() for part in item.partition("="))
        checkout = Path(os.path.expanduser(folder)).resolve() if named else None
        if role in seats:
            raise RelayError("bad_roster", f"--members: the role {role!r} is listed twice.")
        if checkout and not (folder and checkout.is_dir()):
            raise RelayError("bad_roster", f"--members: {folder!r}, for {role!r}, is not a folder.")
        seats[role] = checkout
    if not seats:
        raise RelayError("bad_roster", "--members names nobody.")
    return seats


def with_seats(current: Roster | None, seats: Seats, worktrees: Sequence[Path] = ()) -> Roster:
    """The roster in which exactly `seats` are addressable. Others retire, and keep their mail.

    A role with no checkout gets the worktree that is named after it, so that it is still
    recognised in that worktree's subfolders.
    """
    members = _by_role(current)
    for role in seats:
        members.setdefault(role, {"role": role})
        if current and role in current.members and role not in current.addressable:
            members[role]["status"] = "active"
    for role in current.addressable if current else ():
        if role not in seats:
            members[role]["status"] = "retired"
    roster = _rebuilt(current, members, "--members")
    for role, checkout in seats.items():
        if checkout:
            roster = with_checkout(roster, role, checkout)
    for tree in worktrees:
        guess = resolve_identity(roster, None, {}, str(tree))
        if guess and not roster.members[guess.role].checkout_path:
            roster = with_checkout(roster, guess.role, tree)
    return roster


def with_checkout(roster: Roster, role: str, checkout: Path) -> Roster:
    """The roster in which `checkout` is this member's and nobody else's."""
    roster.check_sender(role)
    members = _by_role(roster)
    for member in members.values():
        if member.get("checkout_path") == str(checkout) and member["role"] != role:
            del member["checkout_path"]
    members[role]["checkout_path"] = str(checkout)
    return _rebuilt(roster, members, "--role")


def describe_change(before: Roster, after: Roster) -> list[str]:
    """A phrase for each member that differs."""
    phrases = []
    for role, new in after.members.items():
        old = before.members.get(role)
        if old is None:
            phrases.append(f"added {role}")
        elif old.status != new.status:
            phrases.append(f"{role} is now {new.status}")
        elif old != new:
            phrases.append(f"changed {role}")
    return phrases + [f"removed {role}" for role in before.members if role not in after.members]


def _by_role(roster: Roster | None) -> dict[str, dict[str, Any]]:
    return {member["role"]: dict(member) for member in roster.data["members"]} if roster else {}


def _rebuilt(roster: Roster | None, members: dict[str, dict[str, Any]], source: str) -> Roster:
    return build_roster((roster.data if roster else {}) | {"members": [*members.values()]}, source)
