"""Changes to a roster that can be asked for without writing a team.json."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import ROLE
from pibmo_relay.model.roster import Roster, build_roster


def with_members(
    roster: Roster | None, roles: Iterable[str], source: str, groups: Sequence[str] = ()
) -> Roster:
    """The roster in which these roles can be addressed, and are in `groups` as well as their own.

    Nobody else changes. Raises RelayError, naming `source`, for a bad role or group.
    """
    groups = [group.removeprefix("@") for group in groups]
    if bad := [group for group in groups if not re.fullmatch(ROLE, group)]:
        raise RelayError(
            "bad_roster",
            f"{source}: the group {bad[0][:70]!r} must be 1-64 letters, digits, '_' or '-'.",
        )
    spelled = {name.lower(): name for name in (roster.groups if roster else ())}
    groups = [spelled.setdefault(group.lower(), group) for group in groups]
    entries = _by_role(roster)
    for role in roles:
        entry = entries.setdefault(role, {"role": role})
        known = roster.members.get(role) if roster else None
        if known and not known.addressable:
            entry["status"] = "active"
        if groups:
            entry["groups"] = list(dict.fromkeys([*(known.groups if known else ()), *groups]))
    return _rebuilt(roster, entries, source)


def with_retired(roster: Roster, role: str) -> Roster:
    """The roster in which `role` is retired. Raises RelayError if it is no member."""
    roster.check_member(role)
    entries = _by_role(roster)
    entries[role]["status"] = "retired"
    return _rebuilt(roster, entries, "member retire")


def keeping_former(roster: Roster, before: Roster) -> Roster:
    """`roster`, with the members of `before` that it leaves out kept as retired.

    Their mail can then still be read, and they are told why they cannot send.
    """
    entries, taken = _by_role(roster), {role.lower() for role in roster.members}
    former = {role: entry for role, entry in _by_role(before).items() if role.lower() not in taken}
    entries |= {role: entry | {"status": "retired"} for role, entry in former.items()}
    return _rebuilt(roster, entries, "--config")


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


def _rebuilt(roster: Roster | None, entries: dict[str, dict[str, Any]], source: str) -> Roster:
    return build_roster((roster.data if roster else {}) | {"members": [*entries.values()]}, source)
