"""The chores that follow a command. None of them can fail it: its mail is already safe."""

from contextlib import suppress

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.checkout import refresh_checkout
from pibmo_relay.store.clone import Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.files import read_text
from pibmo_relay.store.packing import packing_is_due, start_packing, sweep


def tidy(store: Store, patience: float = 10.0, *, timeout: float = 10.0) -> None:
    """Sweep, refresh the checkout, and start a repack if one is due, within `timeout` seconds.

    At most `patience` of them go to waiting for another refresh. What is left waits for next time.
    """
    try:
        with explained(store.path):
            sweep(store)
            if packing_is_due(store):
                start_packing(store)
    except RelayError as error:
        store.notify(f"The store could not be packed. {error}")
    told = store.state_dir / "behind"
    try:
        refresh_checkout(store, patience, timeout=timeout)
    except RelayError as error:
        # The first two pass by themselves. Any other cause is told once, not by every command.
        if error.code not in ("locked", "unfinished", read_text(told)):
            store.notify(f"The files in {store.path} are behind its mail, which is safe. {error}")
            with suppress(OSError):
                told.write_text(error.code)
    else:
        with suppress(OSError):
            told.unlink()
