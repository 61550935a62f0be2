"""The chores that follow a command. None of them can fail it: its mail is already safe."""

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.checkout import refresh_checkout
from pibmo_relay.store.clone import Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.packing import packing_is_due, start_packing
from pibmo_relay.store.shortcuts import update_shortcuts


def tidy(store: Store, patience: float = 10.0) -> None:
    """Refresh the checkout, waiting `patience` seconds for another refresh; pack if it is due."""
    try:
        refresh_checkout(store, patience)
    except RelayError as error:
        if error.code != "locked" or patience:
            store.notify(f"The files in {store.path} are behind its mail, which is safe. {error}")
    try:
        with explained(store.path):
            update_shortcuts(store)
            if packing_is_due(store):
                start_packing(store)
    except RelayError as error:
        store.notify(f"The store could not be packed. {error}")
