"""What this machine knows about other sites. Nothing here needs an event loop or the network."""

import os
from pathlib import Path

from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Site
from pibmo_relay.model.site_results import LaneState, Quarantined, SiteRoute
from pibmo_relay.sites.lane.extra import require_extra
from pibmo_relay.sites.quarantine import Quarantine
from pibmo_relay.sites.settings import Settings, find_site
lazy from pibmo_relay.sites.lane.keys import Keystore


def open_keystore(folder: str | os.PathLike[str] | None = None) -> Keystore:
    """The keys for lanes, by default in `~/.sg-send`. Raises RelayError without the extra."""
    require_extra()
    return Keystore(Path(folder or "~/.sg-send").expanduser().resolve())


def sites(mailbox: Mailbox) -> list[SiteRoute]:
    def describe(site: Site) -> SiteRoute:
        route = Settings(store.state_dir).load(site.name)
        quarantined = len(Quarantine(store, site.name).items())
        return SiteRoute(site, route.place if route else None, quarantined)

    store = mailbox.store
    return [describe(site) for site in store.snapshot().roster.sites.values()]


def quarantine(mailbox: Mailbox, name: str, *, clear: bool) -> list[Quarantined]:
    kept = Quarantine(mailbox.store, find_site(mailbox.store.snapshot().roster, name).name)
    items = kept.items()
    if clear:
        kept.clear(items)
    return items


def original(mailbox: Mailbox, message_id: str) -> bytes:
    try:
        data = mailbox.index.query(lambda q: q.original(q.resolve(message_id)))
    except ValueError:
        raise RelayError("too_large", "The original is over the limit of 16 MiB.") from None
    if data is None:
        raise RelayError("no_original", f"No .eml is kept for {message_id}: `read` shows it all.")
    return data


def lanes(mailbox: Mailbox, name: str) -> list[LaneState]:
    postmaster = Settings(mailbox.store.state_dir).require_vault(name).postmaster
    return [lane.summary for lane in postmaster.lanes] if postmaster else []
