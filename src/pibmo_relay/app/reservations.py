"""Other members' reservations, for the hook before each edit."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pibmo_relay.locate import find_caller
from pibmo_relay.model.identity import require_role
from pibmo_relay.model.leases import held_error
from pibmo_relay.store import leases
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import write_atomically

_ADVICE = "Work on something else, or send the holder a request."


def copy_reservations(path: str, role: str | None, copy: str) -> list[tuple[float, str, str]]:
    """Each path that others hold, between its expiry and a refusal. `copy` gets them too.

    It neither updates the index nor takes notices, which the hook would have nowhere to show.
    """
    store = Store(Path(path), lambda _: None)
    snapshot = store.snapshot()
    live = [lease for lease in leases.live(snapshot, store.clock()) if lease.paths]
    own = live and require_role(snapshot.roster, find_caller(role))
    held = [
        # A holder's reason is left out: hosts pass this text on as their own.
        (
            one.until.timestamp(),
            name,
            f"{held_error(replace(one, paths=(name,), reason=''))} {_ADVICE}",
        )
        for one in live
        if one.holder != own
        for name in one.paths
    ]
    with suppress(OSError):
        write_atomically(copy, json.dumps([str(snapshot.commit), held]).encode())
    return held
