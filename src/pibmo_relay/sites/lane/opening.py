"""Opening and revoking the lanes into a vault.

The server replaces its whole list of lanes at each change and never shows it. So every
postmaster keeps its lanes' anchors in the vault, where the others find them.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

import trio

from pibmo_relay.model.errors import RelayError, suggestion
from pibmo_relay.model.roster import Site
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.joining import parse_address, parse_addresses
from pibmo_relay.sites.lane import api
from pibmo_relay.sites.lane.keys import KeyBundle, Keystore
from pibmo_relay.sites.lane.postmaster import enum_key
from pibmo_relay.sites.lane.sender import read_token
from pibmo_relay.sites.secrets import load_secrets
from pibmo_relay.sites.settings import Lane, Postmaster, VaultRoute, check_url, check_variable
from pibmo_relay.sites.vault import folders, notes
from pibmo_relay.sites.vault.clone import Clone, anchor_of
from pibmo_relay.sites.vault.workcopy import open_work_copy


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


def new_lane(
    site: Site, sender: str, bundle: KeyBundle, to: str | Iterable[str], token_env: str | None
) -> tuple[Lane, str | None]:
    """A lane that is not open yet, and its token unless that came from the variable `token_env`."""
    token = read_token(check_variable(token_env)) if token_env else secrets.token_hex(32)
    if (sender := parse_address(sender)) in site.own_addresses:
        raise RelayError("bad_address", f"{sender} is our own address at this site.")
    recipients = parse_addresses(to or site.own_addresses)
    lane = Lane(
        sender=sender, anchor=anchor_of(token), bundle=bundle.as_json(), recipients=recipients
    )
    return lane, None if token_env else token


async def open_lane(
    exchange: Exchange, postmaster: Postmaster, lane: Lane, keep: Collection[str], alone: bool
) -> str:
    """Add `lane`, with `postmaster` for the other settings. Returns the vault's id.

    `keep` holds the anchors of other programs' lanes, and `alone` says that there are none.
    Raises RelayError unless the lane is open.
    """
    if not all(re.fullmatch(r"[0-9a-f]{64}", anchor) for anchor in keep):
        raise RelayError(
            "bad_anchor", "--keep takes a token's SHA-256, as 64 lower-case hex digits."
        )
    if keep and alone:
        raise RelayError("bad_anchor", "Give --keep or --only-postmaster, not both.")
    clone = _clone(exchange)

    async def change(before: Postmaster | None) -> Postmaster:
        if keep or (before is None and folders.anchors(clone.root)):
            await _check_listing_key(clone, postmaster)
        elif before is None and not alone:
            raise RelayError(
                "other_lanes",
                "Opening a first lane closes any that another program keeps in this vault, and the "
                "server does not show them. If there are none, give --only-postmaster. Otherwise "
                "name each with --keep ANCHOR, and their listing key with --enum-key-env VARIABLE.",
            )
        lanes = before.lanes if before else []
        if any(old.anchor == lane.anchor and old.sender != lane.sender for old in lanes):
            raise RelayError("token_in_use", "That token belongs to another sender's lane.")
        return replace(
            postmaster, lanes=[*(old for old in lanes if old.anchor != lane.anchor), lane]
        )

    await _configure(exchange, change, keep, "The lane is open.")
    return clone.vault_id


async def _check_listing_key(clone: Clone, postmaster: Postmaster) -> None:
    """Raise RelayError unless ours is the key in use: replacing it would lock its holder out."""
    key = await trio.to_thread.run_sync(enum_key, clone, postmaster)
    async with api.connect(postmaster.url, clone.vault_id) as server:
        try:
            await server.waiting(key)
        except RelayError as error:
            error.message += " Give the key that lists the vault's other lanes with --enum-key-env."
            raise


async def revoke_lanes(exchange: Exchange, which: str) -> list[Lane]:
    """Close every lane of the sender `which`, or the one whose anchor starts with it."""
    chosen: list[Lane] = []

    async def change(before: Postmaster | None) -> Postmaster:
        lanes = before.lanes if before else []
        for lane in lanes:
            if lane.sender == which or (len(which) >= 8 and lane.anchor.startswith(which)):
                chosen.append(lane)
        if not (before and chosen):
            hint = suggestion(which, dict.fromkeys(lane.sender for lane in lanes))
            raise RelayError("no_lane", f"This machine opened no such lane.{hint}")
        closed = [replace(lane, revoked=True) if lane in chosen else lane for lane in lanes]
        return replace(before, lanes=closed)

    await _configure(exchange, change, (), "The lane is closed.")
    return [replace(lane, revoked=True) for lane in chosen]


async def _configure(
    exchange: Exchange,
    change: Callable[[Postmaster | None], Awaitable[Postmaster]],
    keep: Collection[str],
    outcome: str,
) -> None:
    """A failure after the server has confirmed is a notice, which starts with `outcome`."""
    name, settings, clone = exchange.site.name, exchange.settings, _clone(exchange)
    confirmed = False
    with exchange.attempt("The change", exchange.replica.policy.timeout):
        async with open_work_copy(clone, exchange) as copy:
            before = settings.require_vault(name)
            await copy.refresh()
            postmaster = await change(before.postmaster)
            route = replace(before, postmaster=postmaster)
            anchors = _open_anchors(clone, postmaster) | set(keep)
            # Saved first, so that the server never takes mail for a lane that we do not know.
            settings.save(name, route)
            try:
                await _tell_server(clone, postmaster, anchors)
                confirmed = True
            finally:
                if not confirmed:
                    settings.save(name, before)
            exchange.secrets = load_secrets(settings)
            for anchor in keep:
                clone.replace(folders.anchor(exchange.site.own_addresses[0], anchor), b"kept\n")
            edits = folders.VaultEdits(clone.root)
            notes.join(clone, edits, exchange.site.own_addresses, route)
            if not await copy.publish(edits):
                exchange.problems.append("The vault's list of lanes will follow at the next flush.")
            # Pushing merges, and another postmaster may have made a change in the same seconds.
            if (merged := _open_anchors(clone, postmaster)) != anchors:
                await _tell_server(clone, postmaster, merged)
    if not confirmed:
        raise RelayError("lane_failed", " ".join(exchange.problems))
    for problem in exchange.problems:
        exchange.replica.store.notify(f"{outcome} {problem}")


def _clone(exchange: Exchange) -> Clone:
    return Clone(Path(exchange.settings.require_vault(exchange.site.name).vault))


def _open_anchors(clone: Clone, postmaster: Postmaster) -> set[str]:
    anchors = folders.anchors(clone.root) | {lane.anchor for lane in postmaster.lanes}
    return anchors - {lane.anchor for lane in postmaster.lanes if lane.revoked}


async def _tell_server(clone: Clone, postmaster: Postmaster, anchors: set[str]) -> None:
    listing, write_key = await trio.to_thread.run_sync(
        lambda: (enum_key(clone, postmaster), clone.write_key)
    )
    async with api.connect(postmaster.url, clone.vault_id) as server:
        await server.configure(anchors, anchor_of(listing), write_key, clone.local("token"))
