"""Three-way merge of team.json, by key and by role."""

from typing import Any

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Member, Roster, build_roster

_ABSENT: Any = object()


def merge_rosters(
    ancestor: Roster | None, ours: Roster, theirs: Roster
) -> tuple[Roster, list[str]]:
    """The merged roster, and a phrase for each change of ours that lost to theirs.

    With no ancestor, the result is the union. `theirs` itself comes back if ours adds nothing.
    """
    if ancestor == theirs:
        return ours, []
    clashes: list[str] = []
    target = _by_role(theirs)
    merged = _merge(_by_role(ancestor or build_roster({})), _by_role(ours), target, (), clashes)
    if merged == target:
        return theirs, clashes
    merged["members"] = [{"role": role, **keys} for role, keys in merged["members"].items()]
    try:
        roster = build_roster(merged)
        roster.check_topology()
    except RelayError as error:
        return theirs, [f"all of it, since together they are refused ({error})"]
    return roster, clashes


def _by_role(roster: Roster) -> dict[str, Any]:
    """The roster's JSON with members keyed by role, and without their default values."""
    defaults: dict[str, Any] = {**Member._field_defaults, "groups": []}
    members = {
        member["role"]: {
            key: value
            for key, value in member.items()
            if key != "role" and value != defaults.get(key, _ABSENT)
        }
        for member in roster.data["members"]
    }
    return roster.data | {"members": members}


def _merge(old: Any, ours: Any, theirs: Any, path: tuple[str, ...], clashes: list[str]) -> Any:
    if ours in (old, theirs):
        return theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        old = old if isinstance(old, dict) else {}
        merged = {
            key: _merge(
                old.get(key, _ABSENT),
                ours.get(key, _ABSENT),
                theirs.get(key, _ABSENT),
                (*path, key),
                clashes,
            )
            for key in theirs | ours
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if theirs == old:
        return ours
    if isinstance(ours, list) and isinstance(theirs, list):
        old = old if isinstance(old, list) else []
        kept = [item for item in theirs if item in ours or item not in old]
        return kept + [item for item in ours if item not in old and item not in theirs]
    clashes.append(".".join(path) + (" unset" if ours is _ABSENT else f" = {ours!r}"))
    return theirs
