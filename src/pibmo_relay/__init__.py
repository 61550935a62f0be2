"""Mail between coding agents, carried over a git repository."""

# Every command imports this file, and a hook needs none of these.
lazy from pibmo_relay.app.leases import Taken
lazy from pibmo_relay.app.relay import Relay
lazy from pibmo_relay.app.site_views import open_keystore
lazy from pibmo_relay.clients.blocking import SyncRelay, open_relay_sync
lazy from pibmo_relay.clients.opening import open_relay
lazy from pibmo_relay.events import log_to
lazy from pibmo_relay.mailbox.activity import Event
lazy from pibmo_relay.mailbox.results import Changed, Flushed, Sent
lazy from pibmo_relay.mailbox.views import Listing
lazy from pibmo_relay.model.compose import Draft
lazy from pibmo_relay.model.errors import (
    NoVerdictError,
    RelayError,
    TimedOutError,
    TopologyGuardError,
    UnavailableError,
)
lazy from pibmo_relay.model.leases import Lease
lazy from pibmo_relay.model.message import Header, Message
lazy from pibmo_relay.model.roster import Roster, parse_roster
lazy from pibmo_relay.store.queries import Filters
lazy from pibmo_relay.sync.policy import Policy

__version__ = "0.2.0"

__all__ = [
    "Changed",
    "Draft",
    "Event",
    "Filters",
    "Flushed",
    "Header",
    "Lease",
    "Listing",
    "Message",
    "NoVerdictError",
    "Policy",
    "Relay",
    "RelayError",
    "Roster",
    "Sent",
    "SyncRelay",
    "Taken",
    "TimedOutError",
    "TopologyGuardError",
    "UnavailableError",
    "log_to",
    "open_keystore",
    "open_relay",
    "open_relay_sync",
    "parse_roster",
]
