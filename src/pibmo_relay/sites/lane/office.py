"""Opening and revoking the lanes into a vault.

The server replaces its whole list of lanes at each change and never shows it. So every
postmaster keeps its lanes' anchors in the vault, where the others find them.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import trio

from pibmo_relay.model.errors import RelayError, suggestion
from pibmo_relay.sites.lane import api
from pibmo_relay.sites.lane.keys import Keystore
from pibmo_relay.sites.lane.postmaster import enum_key
from pibmo_relay.sites.secrets import load_secrets
from pibmo_relay.sites.settings import Lane, Postmaster, VaultRoute, check_url, check_variable
from pibmo_relay.sites.vault import session, zone
from pibmo_relay.sites.vault.clone import Clone, anchor_of
from pibmo_relay.sites.vault.workcopy import open_work_copy
from pibmo_relay.sites.visit import Visit


def settle(
    route: VaultRoute,
    keystore: Keystore,
    *,
    url: str | None,
    key: str | None,
    enum_variable: str | None,
) -> Postmaster:
    """The postmaster's settings, without its lanes. What is not given stays as it was."""
    old = route.postmaster
    url = url or (old.url if old else Clone(Path(route.vault)).local("base_url"))
    if not url:
        raise RelayError("bad_url", "The clone does not name its server. Give --url.")
    pair = keystore.pair(key or (old.key if old else None)).fingerprint
    if old and pair != old.key and not all(lane.revoked for lane in old.lanes):
        raise RelayError("key_in_use", f"Open lanes encrypt to {old.key}. Revoke them first.")
    variable = enum_variable or (old.enum_variable if old else None)
    return Postmaster(
        url=check_url(url),
        keystore=str(keystore.root),
        key=pair,
        enum_variable=variable and check_variable(variable),
        lanes=[],
    )


async def open_lane(
    visit: Visit, office: Postmaster, lane: Lane, keep: Collection[str], timeout: float
) -> None:
    """Add `lane`, with `office` for the other settings. `keep` holds other tools' anchors.

    Raises RelayError unless the lane is open. A failure after that is in `visit.problems`.
    """
    if lane.sender in visit.site.own_addresses:
        raise RelayError("bad_address", f"{lane.sender} is our own address at this site.")

    def change(before: Postmaster | None) -> Postmaster:
        lanes = before.lanes if before else []
        if any(old.anchor == lane.anchor and old.sender != lane.sender for old in lanes):
            raise RelayError("token_in_use", "That token belongs to another sender's lane.")
        return replace(office, lanes=[*(old for old in lanes if old.anchor != lane.anchor), lane])

    await _configure(visit, change, keep, timeout)


async def revoke_lanes(visit: Visit, which: str, timeout: float) -> list[Lane]:
    """Close every lane of the sender `which`, or the one whose anchor starts with it."""
    chosen: list[Lane] = []

    def change(before: Postmaster | None) -> Postmaster:
        lanes = before.lanes if before else []
        for lane in lanes:
            if lane.sender == which or (len(which) >= 8 and lane.anchor.startswith(which)):
                chosen.append(lane)
        if not (before and chosen):
            hint = suggestion(which, dict.fromkeys(lane.sender for lane in lanes))
            raise RelayError("no_lane", f"This machine opened no such lane.{hint}")
        closed = [replace(lane, revoked=True) if lane in chosen else lane for lane in lanes]
        return replace(before, lanes=closed)

    await _configure(visit, change, (), timeout)
    return [replace(lane, revoked=True) for lane in chosen]


async def _configure(
    visit: Visit,
    change: Callable[[Postmaster | None], Postmaster],
    keep: Collection[str],
    timeout: float,
) -> None:
    name, settings = visit.site.name, visit.settings
    clone = Clone(Path(settings.require_vault(name).vault))
    confirmed = False
    with visit.attempt("The change", timeout):
        async with open_work_copy(clone, visit.site.own_addresses, visit.secrets) as copy:
            before = settings.require_vault(name)
            office = change(before.postmaster)
            route = replace(before, postmaster=office)
            await copy.refresh()
            anchors = _open_anchors(clone, office) | set(keep)
            # Saved first, so that the server never takes mail for a lane that we do not know.
            settings.save(name, route)
            try:
                await _tell_server(clone, office, anchors)
                confirmed = True
            finally:
                if not confirmed:
                    settings.save(name, before)
            visit.secrets = load_secrets(settings)
            for anchor in keep:
                session.replace(clone, zone.anchor(visit.site.own_addresses[0], anchor), b"kept\n")
            edits = zone.Edits(clone.root)
            session.join(clone, edits, visit.site.own_addresses, route)
            if not await copy.publish(edits):
                visit.problems.append("The vault's list of lanes will follow at the next flush.")
            # Pushing merges, and another postmaster may have made a change in the same seconds.
            if (merged := _open_anchors(clone, office)) != anchors:
                await _tell_server(clone, office, merged)
    if not confirmed:
        raise RelayError("lane_failed", " ".join(visit.problems))


def _open_anchors(clone: Clone, office: Postmaster) -> set[str]:
    anchors = zone.anchors(clone.root) | {lane.anchor for lane in office.lanes}
    return anchors - {lane.anchor for lane in office.lanes if lane.revoked}


async def _tell_server(clone: Clone, office: Postmaster, anchors: set[str]) -> None:
    listing, write_key = await trio.to_thread.run_sync(
        lambda: (enum_key(clone, office), clone.write_key)
    )
    async with api.connect(office.url, clone.vault_id) as server:
        await server.configure(anchors, anchor_of(listing), write_key, clone.local("token"))
