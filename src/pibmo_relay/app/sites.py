"""Managing sites and lanes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pibmo_relay.app.core import use_case
from pibmo_relay.app.writing import Writing
from pibmo_relay.mailbox.results import Written
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
lazy from pibmo_relay.app import site_views
lazy from pibmo_relay.model.site_results import LaneState, OpenedLane, Quarantined, SiteRoute
lazy from pibmo_relay.sites import joining, routes
lazy from pibmo_relay.sites.exchange import Exchange
lazy from pibmo_relay.sites.lane import opening
lazy from pibmo_relay.sites.lane.extra import require_extra
lazy from pibmo_relay.sites.settings import (
    LaneRoute,
    Route,
    Settings,
    check_url,
    check_variable,
    check_vault_id,
    find_site,
)

type Addresses = str | Sequence[str]
type StrPath = str | os.PathLike[str]


class Sites(Writing):
    """Names go into the roster, for the whole team. Routes and keys are this machine's alone.

    `addresses` maps roles to their addresses at the site. A `bundle` or a `door` is a file of
    public keys, or a contact's fingerprint. `key` names our own pair, if there are several.
    """

    @use_case
    async def add_site(
        self,
        name: str,
        *,
        vault: StrPath | None = None,
        addresses: Mapping[str, str] | None = None,
        peers: Addresses = (),
        brief: str | None = None,
    ) -> Written:
        """Add names to a site. Given `vault`, an sgit clone's folder, join it and check in."""
        replica = self.replica
        if vault is None:
            if brief is not None:
                raise RelayError("bad_site", "A brief needs a vault.")
            return await self._add_names(name, addresses, peers, None)
        route = joining.vault_route(replica.store, name, Path(vault), brief)
        written = await self._add_names(name, addresses, peers, route)
        site = (await self._roster(offline=True)).sites[name]
        if error := (await routes.carry_site(replica, site, timeout=replica.policy.timeout)).error:
            replica.store.notify(f"Added, but `flush` must finish the check-in. {error}")
        await replica.push_backlog()
        return written

    @use_case
    async def add_lane(
        self,
        name: str,
        *,
        url: str,
        vault_id: str,
        token_env: str,
        door: StrPath,
        addresses: Mapping[str, str] | None = None,
        peers: Addresses = (),
        key: str | None = None,
        keystore: StrPath | None = None,
    ) -> Written:
        """Reach a site through a lane. The variable `token_env` must hold its token at a flush."""
        keys = site_views.open_keystore(keystore)
        route = LaneRoute(
            sender="",  # It may be in the roster already, so `_add_names` fills it in.
            url=check_url(url),
            vault_id=check_vault_id(vault_id),
            token_variable=check_variable(token_env),
            door=keys.find(door).as_json(),
            keystore=str(keys.root),
            key=keys.pair(key).fingerprint,
        )
        joining.existing_route(self.replica.store, name, LaneRoute)
        return await self._add_names(name, addresses, peers, route)

    @use_case
    async def remove_site(
        self, name: str, *, peers: Addresses = (), everywhere: bool = False
    ) -> Written | None:
        """Forget this machine's route, and with `everywhere` the site. Or only remove `peers`.

        Returns None if the roster stays as it is. Refuses to strand unsent mail or an open lane.
        """
        if peers and everywhere:
            raise RelayError("bad_site", "Remove some peers or the whole site, not both.")
        settings, written = Settings(self.replica.store.state_dir), None
        if not peers:
            joining.check_removable(settings, name, required=not everywhere)
        if peers or everywhere:
            before = await self._roster()
            roster = joining.without_site(before, name, peers)
            await self.replica.query(lambda q: joining.check_nothing_stranded(q, name, roster))
            written = await self.set_roster(roster, base=before)
        if not peers:
            settings.path(name).unlink(missing_ok=True)
        return written

    @use_case
    async def open_lane(
        self,
        name: str,
        *,
        sender: str,
        bundle: StrPath,
        to: Addresses = (),
        keep: Sequence[str] = (),
        only_postmaster: bool = False,
        token_env: str | None = None,
        enum_key_env: str | None = None,
        url: str | None = None,
        key: str | None = None,
        keystore: StrPath | None = None,
    ) -> OpenedLane:
        """Open a lane into our vault for `sender`, who may then write `to` these addresses.

        A vault's first lane needs the anchors of other programs' lanes to `keep`, or else
        `only_postmaster`, which says that there are none.
        """
        require_extra()
        exchange = await self._exchange(name)
        route = exchange.settings.require_vault(name)
        keystore = keystore or (route.postmaster.keystore if route.postmaster else None)
        keys = site_views.open_keystore(keystore)
        postmaster = opening.settle(route, keys, url=url, key=key, enum_variable=enum_key_env)
        lane, token = opening.new_lane(exchange.site, sender, keys.find(bundle), to, token_env)
        vault_id = await opening.open_lane(exchange, postmaster, lane, keep, only_postmaster)
        return OpenedLane(lane.summary, postmaster.url, vault_id, postmaster.key, token)

    @use_case
    async def revoke_lanes(self, name: str, which: str) -> list[LaneState]:
        """Close every lane of the sender `which`, or the one whose anchor starts with it."""
        require_extra()
        closed = await opening.revoke_lanes(await self._exchange(name), which)
        return [lane.summary for lane in closed]

    async def sites(self, *, offline: bool = False) -> list[SiteRoute]:
        """Each site, with this machine's route to it."""
        return await self.view(site_views.sites, offline=offline)

    async def lanes(self, name: str) -> list[LaneState]:
        """The lanes that this machine has opened into a vault."""
        return await self.view(lambda m: site_views.lanes(m, name), offline=True)

    async def quarantine(self, name: str, *, clear: bool = False) -> list[Quarantined]:
        """What came to this machine from a site and was refused. `clear` then deletes it."""
        return await self.view(lambda m: site_views.quarantine(m, name, clear=clear), offline=True)

    async def original(self, message_id: str, *, offline: bool = False) -> bytes:
        """The `.eml` of a message that shows only part of it. Raises RelayError for any other."""
        return await self.view(lambda m: site_views.original(m, message_id), offline=offline)

    async def _add_names(
        self, name: str, addresses: Mapping[str, str] | None, peers: Addresses, route: Route | None
    ) -> Written:
        settings, before = Settings(self.replica.store.state_dir), await self._roster()
        if route is None and name not in before.sites:
            raise RelayError("no_route", "A new site needs --vault DIR, or else `lane add`.")
        roster = joining.with_site(before, name, addresses or {}, peers, route)
        if isinstance(route or settings.load(name), LaneRoute):
            sender = joining.lane_sender(roster.sites[name])
            route = replace(route, sender=sender) if isinstance(route, LaneRoute) else None
        written = await self.set_roster(roster, base=before)
        if route:
            settings.save(name, route)
        return written

    async def _roster(self, *, offline: bool = False) -> Roster:
        return await self.view(lambda m: m.store.snapshot().roster, offline=offline)

    async def _exchange(self, name: str) -> Exchange:
        return Exchange.begin(self.replica, find_site(await self._roster(offline=True), name))
