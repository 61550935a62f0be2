"""Queued changes that the host has declined. Other mail goes past them, and `flush` retries."""

import json
from contextlib import suppress
from typing import NamedTuple

from pibmo_relay.store.bundles import keys_of
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import read_text, write_atomically

_FILE = "held-back.json"


class Held(NamedTuple):
    """`key` is a message's id, or `team.json`. `reason` has the host's own words."""

    key: str
    reason: str


def held_back(store: Store) -> list[Held]:
    """What was declined and is still queued. Purging a message ends that."""
    try:
        reasons = dict(json.loads(read_text(store.state_dir / _FILE) or "{}"))
    except ValueError, TypeError:
        return []
    if not reasons:
        return []
    queued, local = keys_of(store.queued()), store.snapshot()
    return [
        Held(key, why) for key, why in reasons.items() if key in queued and not local.is_purged(key)
    ]


def forget_landed(store: Store) -> None:
    """Under the commit lock. A later change with the same key has not been declined."""
    if read_text(store.state_dir / _FILE) not in ("", "{}"):
        with suppress(OSError):
            write_atomically(store.state_dir / _FILE, json.dumps(dict(held_back(store))).encode())


def hold_back(store: Store, key: str, reason: str) -> None:
    with store.commit_lock():
        reasons = dict(held_back(store)) | {key: reason}
        write_atomically(store.state_dir / _FILE, json.dumps(reasons).encode())
