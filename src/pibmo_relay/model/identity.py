"""Which member a session is."""

import os.path
from collections.abc import Mapping
from typing import NamedTuple

from pibmo_relay.model.roster import Roster


class Identity(NamedTuple):
    """A role and where it came from. `mismatch` says when the checkout belongs to another."""

    role: str
    source: str
    mismatch: str | None = None


def resolve_identity(
    roster: Roster, given: str | None, environ: Mapping[str, str], cwd: str
) -> Identity | None:
    """The given role, else RELAY_ROLE, ROLE, the deepest checkout_path, the folder's name.

    An ambiguous guess is no answer: the wrong one would open someone else's mailbox.
    """
    if given is not None:
        return Identity(given, "--role")
    owner = _checkout_owner(roster, cwd)
    for variable in ("RELAY_ROLE", "ROLE"):
        role = environ.get(variable)
        # ROLE is a common name that other tools set too, so it has to name a member.
        if role and (variable == "RELAY_ROLE" or role in roster.addressable):
            mismatch = f"{variable} makes you {role!r}, but this checkout belongs to {owner!r}."
            return Identity(role, variable, mismatch if owner not in (None, role) else None)
    if owner:
        return Identity(owner, "checkout_path")
    folder = os.path.basename(cwd)
    named = [role for role in roster.addressable if folder == role or folder.endswith(f"-{role}")]
    return Identity(named[0], "directory name") if len(named) == 1 else None


def _checkout_owner(roster: Roster, cwd: str) -> str | None:
    owners: dict[str, list[str]] = {}
    for member in roster.members.values():
        if member.addressable and member.checkout_path:
            checkout = os.path.join(os.path.realpath(member.checkout_path), "")
            if os.path.join(cwd, "").startswith(checkout):
                owners.setdefault(checkout, []).append(member.role)
    deepest = owners[max(owners, key=len)] if owners else []
    return deepest[0] if len(deepest) == 1 else None
