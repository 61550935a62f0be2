"""Adding and removing sites: their names go into the roster, and their routes stay here."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pibmo_relay.model.errors import RelayError, suggestion
from pibmo_relay.model.layout import ADDRESS
from pibmo_relay.model.roster import Roster, Site, build_roster
from pibmo_relay.model.text import inert
from pibmo_relay.sites.eml import NO_TEAM
from pibmo_relay.sites.outgoing import in_state
from pibmo_relay.sites.secrets import load_secrets
from pibmo_relay.sites.settings import LANE_MARK, LaneRoute, Route, Settings, VaultRoute, find_site
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.sgit import find_program
from pibmo_relay.store.clone import Store
from pibmo_relay.store.queries import Queries


def parse_addresses(given: str | Iterable[str]) -> list[str]:
    """Addresses that repeat or take commas. Raises RelayError for one that is malformed."""
    joined = given if isinstance(given, str) else ",".join(given)
    addresses = list(dict.fromkeys(filter(None, map(str.strip, joined.split(",")))))
    # An unset shell variable would otherwise pass for no option, which can mean the whole site.
    if given and not addresses:
        raise RelayError("bad_address", "An address is empty.")
    for address in addresses:
        if not re.fullmatch(ADDRESS, address):
            raise RelayError(
                "bad_address",
                f"'{inert(address, 80)}' is not a lower-case address like 'role.team'.",
            )
    return addresses


def parse_address(given: str) -> str:
    if len(found := parse_addresses(given)) != 1:
        raise RelayError(
            "bad_address", f"'{inert(given, 80)}' is not one address like 'role.team'."
        )
    return found[0]


def with_site(
    roster: Roster,
    name: str,
    speakers: Mapping[str, str],
    peers: str | Iterable[str],
    route: Route | None,
) -> Roster:
    """`roster`, with `peers` and the addresses of the roles in `speakers` added to a site."""
    old = roster.sites.get(name, Site(name, (), {}))
    addresses = dict(old.addresses)
    for role, address in speakers.items():
        roster.check_sender(role)
        addresses[role] = parse_address(address)
    listed = list(dict.fromkeys([*old.peers, *parse_addresses(peers)]))
    if not addresses:
        raise RelayError("bad_site", "Say who we are at the site, with --as ROLE=ADDRESS.")
    for peer in listed:
        if peer in addresses.values():
            raise RelayError("bad_address", f"{peer} cannot be both a peer and our own address.")
        if peer.endswith(NO_TEAM) and peer not in old.peers:
            raise RelayError(
                "bad_address", f"{peer} stands for a sender with no address, who has no mailroom."
            )
        if (other := roster.site_of(peer)) and other.name != name and peer not in old.peers:
            raise RelayError("bad_address", f"{peer} is already a peer at the site {other.name!r}.")
    sites = roster.data.get("sites", {})
    entry = sites.get(name, {}) | {"peers": listed, "as": addresses}
    if isinstance(route, LaneRoute):
        entry[LANE_MARK] = True
    elif route:
        entry.pop(LANE_MARK, None)
    return build_roster(roster.data | {"sites": sites | {name: entry}})


def without_site(roster: Roster, name: str, peers: str | Iterable[str]) -> Roster:
    """`roster` without some of a site's `peers` or, given none, without the site."""
    site, sites = find_site(roster, name), dict(roster.data["sites"])
    if dropped := parse_addresses(peers):
        if unknown := [peer for peer in dropped if peer not in site.peers]:
            hint = suggestion(unknown[0], site.peers)
            raise RelayError("bad_address", f"{unknown[0]} is not a peer at {name!r}.{hint}")
        sites[name] = sites[name] | {"peers": [p for p in site.peers if p not in dropped]}
    else:
        del sites[name]
    return build_roster(roster.data | {"sites": sites})


def vault_route(store: Store, name: str, folder: Path, brief: str | None) -> VaultRoute:
    """The route through the clone in `folder`. Raises RelayError if it is unfit or unsafe there."""
    root = folder.expanduser().resolve()
    clone = Clone(root)
    if clone.internals.is_dir():
        if repo := next((one for one in (root, *root.parents) if (one / ".git").exists()), None):
            raise RelayError(
                "vault_in_repo",
                f"{root} is inside the git repository {repo}, where its vault key could be "
                "committed. Move the clone out of it.",
            )
        if store.path.resolve().is_relative_to(root):
            raise RelayError(
                "vault_in_repo", f"The store is inside {root}, so sgit would publish all of it."
            )
    clone.check()
    find_program()
    settings = Settings(store.state_dir)
    secrets = load_secrets(settings)
    if brief and (kind := secrets.find(brief)):
        raise RelayError("credential", f"The brief holds {kind}, which must not enter a vault.")
    old = existing_route(store, name, VaultRoute) or VaultRoute(vault=str(root))
    if old.vault != str(root) and any(other.root == root for other in secrets.clones):
        raise RelayError("route_exists", f"{root} is already the vault of another site.")
    return replace(old, vault=str(root), brief=brief or old.brief)


def existing_route[R: (VaultRoute, LaneRoute)](store: Store, name: str, kind: type[R]) -> R | None:
    """This machine's route to a site, if any. Raises RelayError if it is of the other kind."""
    route = Settings(store.state_dir).load(name)
    if route is None or isinstance(route, kind):
        return route
    raise RelayError(
        "route_exists", f"{name!r} has another kind of route here. Run `site remove {name}` first."
    )


def lane_sender(site: Site) -> str:
    """Our address at a site that a lane reaches. Raises RelayError if there are several."""
    sender, *others = site.own_addresses
    if others:
        raise RelayError(
            "bad_address",
            f"A lane belongs to one address, so its roles must share it: not both {sender} and "
            f"{others[0]}.",
        )
    return sender


def check_removable(settings: Settings, name: str, *, required: bool) -> None:
    """Raise RelayError if the route has open lanes, which nobody would empty, or is missing."""
    try:
        route = settings.require(name) if required else settings.load(name)
    except RelayError as error:
        if error.code == "bad_route":
            return
        raise
    postmaster = route.postmaster if isinstance(route, VaultRoute) else None
    if postmaster and (senders := [lane.sender for lane in postmaster.lanes if not lane.revoked]):
        raise RelayError(
            "lanes_open", f"{name!r} has open lanes. Run `lane revoke {name} {senders[0]}` first."
        )


def check_nothing_stranded(q: Queries, name: str, after: Roster) -> None:
    """Raise RelayError if unsent mail would be left with no site to go to."""
    for message, peer in in_state(q, find_site(q.snapshot.roster, name), "unsent"):
        if after.site_of(peer) is None:
            raise RelayError(
                "mail_unsent", f"The message {message.id} to {peer} is unsent. Flush or purge it."
            )
