"""Renewing an agent's leases from its hooks. Every hook loads this, so it imports very little."""

import os
import time

from pibmo_relay.store.files import read_text, state_path
from pibmo_relay.sync.spawn import sync_in_background

# A renewal is due halfway through a lease, so this leaves several tries before it ends.
_CHECKS_PER_LEASE = 8


def keep_leases(store: str, role: str) -> None:
    """Record that `role` is at work, and now and then have its leases renewed in the background.

    `store/grants.py` keeps the file that this touches.
    """
    active, checked = (
        state_path(store, "leases", f"{role}.{end}") for end in ("active", "checked")
    )
    try:
        os.utime(active)
        if not (seconds := read_text(active)).isdecimal():
            return
        last = os.stat(checked).st_mtime if os.path.exists(checked) else 0
        if abs(time.time() - last) > int(seconds) / _CHECKS_PER_LEASE:
            with open(checked, "w"):
                sync_in_background(store)
    except OSError:
        return
