"""Mail between coding agents, carried over a git repository.

Names are loaded on first use: every command imports this file, and a hook needs none of them.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pibmo_relay.app.leases import Taken as Taken
    from pibmo_relay.app.relay import Relay as Relay
    from pibmo_relay.app.site_views import open_keystore as open_keystore
    from pibmo_relay.clients.blocking import SyncRelay as SyncRelay
    from pibmo_relay.clients.blocking import open_relay_sync as open_relay_sync
    from pibmo_relay.clients.opening import open_relay as open_relay
    from pibmo_relay.events import log_to as log_to
    from pibmo_relay.mailbox.activity import Event as Event
    from pibmo_relay.mailbox.results import Changed as Changed
    from pibmo_relay.mailbox.results import Flushed as Flushed
    from pibmo_relay.mailbox.results import Sent as Sent
    from pibmo_relay.mailbox.views import Listing as Listing
    from pibmo_relay.model.compose import Draft as Draft
    from pibmo_relay.model.errors import NoVerdictError as NoVerdictError
    from pibmo_relay.model.errors import RelayError as RelayError
    from pibmo_relay.model.errors import TimedOutError as TimedOutError
    from pibmo_relay.model.errors import TopologyGuardError as TopologyGuardError
    from pibmo_relay.model.errors import UnavailableError as UnavailableError
    from pibmo_relay.model.leases import Lease as Lease
    from pibmo_relay.model.message import Header as Header
    from pibmo_relay.model.message import Message as Message
    from pibmo_relay.model.roster import Roster as Roster
    from pibmo_relay.model.roster import parse_roster as parse_roster
    from pibmo_relay.store.queries import Filters as Filters
    from pibmo_relay.sync.policy import Policy as Policy

__version__ = "0.2.0"

_HOMES = {
    "Changed": "mailbox.results",
    "Draft": "model.compose",
    "Event": "mailbox.activity",
    "Filters": "store.queries",
    "Flushed": "mailbox.results",
    "Header": "model.message",
    "Lease": "model.leases",
    "Listing": "mailbox.views",
    "Message": "model.message",
    "NoVerdictError": "model.errors",
    "Policy": "sync.policy",
    "Relay": "app.relay",
    "RelayError": "model.errors",
    "Roster": "model.roster",
    "Sent": "mailbox.results",
    "SyncRelay": "clients.blocking",
    "Taken": "app.leases",
    "TimedOutError": "model.errors",
    "TopologyGuardError": "model.errors",
    "UnavailableError": "model.errors",
    "log_to": "events",
    "open_keystore": "app.site_views",
    "open_relay": "clients.opening",
    "open_relay_sync": "clients.blocking",
    "parse_roster": "model.roster",
}

if not TYPE_CHECKING:
    __all__ = [*_HOMES]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
