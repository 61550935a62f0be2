"""team.json: who can be addressed, and where the store syncs to."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pibmo_relay.model.errors import RelayError, TopologyGuardError, closest, suggestion
from pibmo_relay.model.layout import ADDRESS, ROLE, is_peer
from pibmo_relay.model.text import decode_file

MAX_ROSTER = 1 << 20
TOPOLOGIES = ("per-member-clone", "shared-clone")
STATUSES = ("active", "planned", "retired")

TEAM_DEFAULTS: dict[str, Any] = {
    "topology": "per-member-clone",
    "instance_name": "mail",
    "remote": "origin",
    "branch": "main",
    "members": [],
}

# What git refuses in a ref's name, and a leading dash, which it would read as an option.
_BAD_REF = r"^$|^[-+/.]|[/.]$|^@$|^HEAD$|\.\.|//|/\.|@\{|\.lock(/|$)|[\x00-\x20\x7f~^:?*\[\\]"


class Member(NamedTuple):
    """One role of the team. Any status but `active` and `planned` makes it unaddressable."""

    role: str
    persona: str = ""
    status: str = "active"
    kind: str = "agent"
    os_user: str | None = None
    checkout_path: str | None = None
    groups: tuple[str, ...] = ()

    @property
    def addressable(self) -> bool:
        return self.status in ("active", "planned")

    @property
    def problem(self) -> str | None:
        """A sentence about a status that is probably a typo."""
        if self.status in STATUSES:
            return None
        return (
            f"{self.role!r} has the unknown status {self.status!r} and cannot be addressed."
            + suggestion(self.status, STATUSES)
        )


class Site(NamedTuple):
    """Another site: its peers, and the address that each of our roles has there."""

    name: str
    peers: tuple[str, ...]
    addresses: dict[str, str]

    @property
    def own_addresses(self) -> tuple[str, ...]:
        """Each once. The first one signs commits and acts as postmaster."""
        return tuple(dict.fromkeys(self.addresses.values()))


@dataclass(frozen=True)
class Roster:
    """A checked team.json. `data` is its JSON with defaults filled in and unknown keys kept."""

    data: dict[str, Any]
    topology: str
    instance_name: str
    remote: str
    branch: str
    members: dict[str, Member]
    sites: dict[str, Site]

    @cached_property
    def addressable(self) -> tuple[str, ...]:
        return tuple(role for role, member in self.members.items() if member.addressable)

    @cached_property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """Each group that any member is in, with its addressable members."""
        names = sorted({name for member in self.members.values() for name in member.groups})
        return {
            name: tuple(role for role in self.addressable if name in self.members[role].groups)
            for name in names
        }

    @property
    def problems(self) -> list[str]:
        """What is legal in this roster but probably not meant."""
        return [member.problem for member in self.members.values() if member.problem]

    def encode(self) -> bytes:
        return (json.dumps(self.data, indent=2, ensure_ascii=False) + "\n").encode()

    def site_of(self, peer: str) -> Site | None:
        return next((site for site in self.sites.values() if peer in site.peers), None)

    def speaks_to(self, role: str, peer: str) -> bool:
        """Whether `peer` is listed at a site where `role` has an address."""
        site = self.site_of(peer)
        return site is not None and role in site.addresses

    def reachable_by(self, role: str) -> set[str]:
        """Every address that `role` can send to."""
        peers = (peer for site in self.sites.values() for peer in site.peers)
        return {*self.addressable, *(peer for peer in peers if self.speaks_to(role, peer))}

    def check_topology(self) -> None:
        """Raise TopologyGuardError if a shared clone would be shared between users."""
        users = sorted({m.os_user for m in self.members.values() if m.os_user and m.addressable})
        if self.topology == "shared-clone" and len(users) > 1:
            raise TopologyGuardError(
                "topology_guard",
                "SECURITY GUARD REFUSAL: 'topology: shared-clone' is incompatible with distinct "
                f"operating-system users {users}. Install with 'per-member-clone'.",
            )

    def check_member(self, role: str) -> Member:
        """The member with this role, whatever its status. Raises RelayError if there is none."""
        if not self.members:
            raise RelayError(
                "no_roster",
                "The store has no roster, so nobody can be addressed. "
                "Add members with `pibmo-relay-install --members a,b`.",
            )
        if role not in self.members:
            raise RelayError(
                "unknown_role",
                f"Unknown role {role!r} (not in roster allowlist)."
                + suggestion(role, self.addressable),
            )
        return self.members[role]

    def check_sender(self, role: str) -> None:
        member = self.check_member(role)
        if not member.addressable:
            raise RelayError("unknown_role", member.problem or f"{role!r} is retired.")

    def expand(self, addresses: Iterable[str], sender: str) -> tuple[str, ...]:
        """`addresses`, once each, with every `@group` replaced by its members but the sender."""
        found: list[str] = []
        for address in addresses:
            found += self._others_in(address, sender) if is_group(address) else [address]
        return tuple(dict.fromkeys(found))

    def _others_in(self, group: str, sender: str) -> list[str]:
        if group[1:] not in self.groups:
            hint = suggestion(group, [f"@{name}" for name in self.groups])
            raise RelayError(
                "unknown_group",
                f"Unknown group {group[:70]!r}."
                + (hint or " Make one with `pibmo-relay member add ROLE --group NAME`."),
            )
        others = [role for role in self.groups[group[1:]] if role != sender]
        if not others:
            raise RelayError("empty_group", f"The group {group!r} has nobody else to send to.")
        return others

    def check_recipient(self, address: str, sender: str) -> None:
        member = self.members.get(address)
        if (member and member.addressable) or self.speaks_to(sender, address):
            return
        if site := self.site_of(address):
            raise RelayError(
                "unknown_recipient",
                f"{sender!r} has no address at the site {site.name!r}, where {address!r} is. "
                f"Give it one with `pibmo-relay site add {site.name} --as {sender}=ADDRESS`.",
            )
        peers = [peer for site in self.sites.values() for peer in site.peers]
        hint = suggestion(address, peers if is_peer(address) and peers else self.addressable)
        if is_peer(address) and self.sites:
            hint += " To list a new peer, run `pibmo-relay site add NAME --peer ADDRESS`."
        if member:
            hint = f" {member.problem}" if member.problem else f" {address!r} is retired.{hint}"
        raise RelayError(
            "unknown_recipient",
            f"Unknown recipient address {address!r} (not in roster allowlist).{hint}",
        )


def is_group(address: str) -> bool:
    return address.startswith("@")


def parse_roster(data: bytes, name: str = "team.json", *, strict: bool = False) -> Roster:
    """Read a team.json. `strict`, for a file that a person wrote, also refuses unknown keys."""
    if len(data) > MAX_ROSTER:
        raise RelayError("too_large", f"{name} is over the limit of 1 MiB.")
    text = decode_file(data, name)
    try:
        return build_roster(json.loads(text, object_pairs_hook=_unique_keys), name, strict=strict)
    except json.JSONDecodeError as error:
        cause = error.msg
        if text.startswith(("//", "/*", "#"), error.pos):
            cause = "JSON does not allow comments; remove this comment"
        elif not text.strip():
            cause = "the file is empty"
        elif re.search(r",\s*[\]}]$", text[: error.pos + 1]):
            cause = "JSON does not allow a trailing comma"
        raise RelayError("bad_roster", f"{name}, line {error.lineno}: {cause}.") from None
    except (ValueError, RecursionError) as error:
        raise RelayError("bad_roster", f"{name}: {error}.") from None


def build_roster(data: object, name: str = "team.json", *, strict: bool = False) -> Roster:
    """Check the JSON value of a team.json. Raises RelayError, naming the key at fault."""
    try:
        team = TEAM_DEFAULTS | _object(data, "the file", [*TEAM_DEFAULTS, "sites"], strict)
        json.dumps(team, ensure_ascii=False).encode()  # A \ud800 escape parses but is not text.
        for key in ("topology", "instance_name", "remote", "branch"):
            _expect(isinstance(team[key], str), f"{key!r} must be a string.")
        if (topology := team["topology"]) not in TOPOLOGIES:
            raise ValueError(f"unknown topology {topology!r}.{suggestion(topology, TOPOLOGIES)}")
        _expect(
            re.fullmatch(r"\w[\w.-]{0,63}", team["instance_name"]),
            "'instance_name' must be one word of letters, digits, '.', '_' or '-'.",
        )
        for key in ("remote", "branch"):
            _expect(not re.search(_BAD_REF, team[key]), f"{team[key]!r} is not a git {key} name.")
        members = _members(team["members"], strict)
        sites = _sites(team.get("sites", {}), strict)
    except ValueError as error:
        raise RelayError("bad_roster", f"{name}: {error}") from None
    return Roster(
        team, topology, team["instance_name"], team["remote"], team["branch"], members, sites
    )


def _members(entries: Any, strict: bool) -> dict[str, Member]:
    _expect(isinstance(entries, list), "'members' must be a list.")
    members: dict[str, Member] = {}
    spellings: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        where = f"member {number}"
        given = _object(entry, where, Member._fields, strict)
        fields = {key: given[key] for key in Member._fields if given.get(key) is not None}
        _expect("role" in fields, f"{where} has no 'role'.")
        groups = fields.pop("groups", [])
        for key, value in fields.items():
            _expect(isinstance(value, str), f"{key!r} of {where} must be a string.")
        member = Member(**fields, groups=_groups(groups, where, strict))
        role = member.role
        _expect(
            re.fullmatch(ROLE, role), f"the role {role!r} must be 1-64 letters, digits, '_' or '-'."
        )
        _expect(role not in members, f"the role {role!r} is listed twice.")
        twin = spellings.setdefault(role.lower(), role)
        _expect(twin == role, f"the roles {twin!r} and {role!r} differ only by letter case.")
        _expect(
            (member.checkout_path or "/").startswith("/"),
            f"'checkout_path' of {role!r} must be an absolute path.",
        )
        for group in member.groups if strict else ():
            twin = spellings.setdefault(f"@{group.lower()}", group)
            _expect(twin == group, f"the groups {twin!r} and {group!r} differ only by letter case.")
        members[role] = member
    return members


def _groups(names: Any, where: str, strict: bool) -> tuple[str, ...]:
    """A committed roster may use the key for something else, since unknown keys are kept."""
    _expect(isinstance(names, list) or not strict, f"'groups' of {where} must be a list.")
    groups = []
    for name in names if isinstance(names, list) else ():
        if isinstance(name, str) and re.fullmatch(ROLE, name):
            groups.append(name)
        elif strict:
            raise ValueError(f"the group {name!r} must be 1-64 letters, digits, '_' or '-'.")
    return tuple(dict.fromkeys(groups))


def _sites(entries: Any, strict: bool) -> dict[str, Site]:
    _expect(isinstance(entries, dict), "'sites' must be an object.")
    sites = {}
    for name, entry in entries.items():
        where = f"the site {name!r}"
        _expect(re.fullmatch(ROLE, name), f"{where} must be named with letters, digits, '_', '-'.")
        given = _object(entry, where, ("peers", "as"), strict)
        peers, addresses = given.get("peers", []), given.get("as", {})
        _expect(isinstance(peers, list), f"'peers' of {where} must be a list.")
        _expect(isinstance(addresses, dict), f"'as' of {where} must map roles to addresses.")
        for address in (*peers, *addresses.values()):
            _expect(
                isinstance(address, str) and re.fullmatch(ADDRESS, address),
                f"{address!r} in {where} is not a lower-case address like 'role.team'.",
            )
        sites[name] = Site(name, tuple(peers), addresses)
    return sites


def _object(value: Any, where: str, keys: Any, strict: bool) -> dict[str, Any]:
    _expect(isinstance(value, dict), f"{where} must be a JSON object.")
    for key in value if strict else ():
        if key not in keys and (closest(key, keys) or not key.startswith(("$", "_", "x-"))):
            raise ValueError(f"unknown key {key!r} in {where}.{suggestion(key, keys)}")
    return dict(value)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        _expect(key not in result, f"the key {key!r} appears twice")
        result[key] = value
    return result


def _expect(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
