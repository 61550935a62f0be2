"""Which member a session is."""

import os.path
from collections.abc import Mapping
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError, suggestion
from pibmo_relay.model.roster import Member, Roster

RECORDED = ".relay/role"


class Caller(NamedTuple):
    """What a process says, and what its surroundings say, about who it is.

    `root` is the checkout around `folder`, and `recorded` is the role recorded there. `outer` are
    the checkouts that `root` is nested in, and whose roles it must not inherit.
    """

    given: str | None = None
    environ: Mapping[str, str] = frozendict()
    folder: str | None = None
    root: str | None = None
    outer: tuple[str, ...] = ()
    recorded: str | None = None


class Identity(NamedTuple):
    """A role and where it came from. `mismatch` says when the checkout belongs to another."""

    role: str
    source: str
    mismatch: str | None = None


def identify(roster: Roster, caller: Caller) -> Identity | None:
    """The given role, else RELAY_ROLE, ROLE, the recorded role, checkout_path, a folder's name.

    An ambiguous guess is no answer: the wrong one would open someone else's mailbox.
    """
    if caller.given is not None:
        return Identity(caller.given, "--role")
    owners = _path_owners(roster, caller)
    owner = caller.recorded or _only_addressable(owners)
    for variable in ("RELAY_ROLE", "ROLE"):
        role = caller.environ.get(variable)
        # ROLE is a common name that other tools set too, so it has to name a member.
        if role and (variable == "RELAY_ROLE" or role in roster.addressable):
            mismatch = f"{variable} makes you {role!r}, but this checkout belongs to {owner!r}."
            return Identity(role, variable, mismatch if owner not in (None, role) else None)
    if owner:
        return Identity(owner, RECORDED if caller.recorded else "checkout_path")
    named = _only_addressable(_namesakes(roster, caller))
    return Identity(named, "directory name") if named else None


def require_role(roster: Roster, caller: Caller) -> str:
    """The caller's role. Raises RelayError if it has none, or one that is not a member."""
    identity = identify(roster, caller)
    if identity is None and roster.members:
        cause = _retirement(roster, caller, None) or "Cannot tell which member you are."
        raise RelayError(
            "no_role",
            f"{cause} Pass --role or set RELAY_ROLE.{suggestion('', roster.addressable)}",
        )
    return roster.check_member(identity.role if identity else "").role


def identity_notices(roster: Roster, caller: Caller, identity: Identity | None) -> list[str]:
    """What the caller should be told about who it is, given what `identify` found."""
    notices = (identity and identity.mismatch, _retirement(roster, caller, identity))
    return [notice for notice in notices if notice]


def _retirement(roster: Roster, caller: Caller, identity: Identity | None) -> str | None:
    if identity:
        members = [roster.members[identity.role]] if identity.role in roster.members else []
    else:
        members = _path_owners(roster, caller) or _namesakes(roster, caller)
    if len(members) != 1 or members[0].status != "retired":
        return None
    role = members[0].role
    return (
        f"{role!r} is retired, and can neither send nor be sent mail. "
        f"`pibmo-relay member add {role}` undoes that."
    )


def _path_owners(roster: Roster, caller: Caller) -> list[Member]:
    """The members whose checkout_path is the nearest at or above the caller's folder."""
    owners: dict[str, list[Member]] = {}
    for member in roster.members.values():
        # No folder's name holds a NUL, and `realpath` raises for one.
        if caller.folder is None or not member.checkout_path or "\0" in member.checkout_path:
            continue
        path = os.path.realpath(member.checkout_path)
        if f"{caller.folder}/".startswith(os.path.join(path, "")):
            owners.setdefault(path, []).append(member)
    nearest = max(owners, key=len, default=None)
    return [] if nearest is None or nearest in caller.outer else owners[nearest]


def _namesakes(roster: Roster, caller: Caller) -> list[Member]:
    """The members that the checkout is named after, or else the current folder."""
    for name in map(os.path.basename, filter(None, (caller.root, caller.folder))):
        if named := [m for m in roster.members.values() if f"-{name}".endswith(f"-{m.role}")]:
            # A retired dev-ops must not leave its checkout to ops.
            closest = max(named, key=lambda member: len(member.role))
            return named if closest.addressable else [closest]
    return []


def _only_addressable(members: list[Member]) -> str | None:
    roles = [member.role for member in members if member.addressable]
    return roles[0] if len(roles) == 1 else None
