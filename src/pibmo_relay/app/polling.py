"""What can be learned and done about a store without opening it.

A hook with nothing new to say loads only this, so nothing slow to import belongs here.
"""

import os
import select

from pibmo_relay.locate import current_folder, find_store
from pibmo_relay.store.contact import last_failure, poll_is_due
from pibmo_relay.store.files import read_text, state_path, write_atomically
from pibmo_relay.store.local_ref import local_commit
from pibmo_relay.store.notices import has_notices, keep_notice
from pibmo_relay.sync.spawn import start_background, sync_in_background

__all__ = [
    "current_folder",
    "find_store",
    "has_notices",
    "keep_notice",
    "last_failure",
    "local_commit",
    "poll_and_wait",
    "poll_if_due",
    "read_text",
    "state_path",
    "sync_in_background",
    "write_atomically",
]

_PATIENCE = 5.0
_PATIENCE_AFTER_FAILURE = 1.0


def poll_if_due(store: str) -> None:
    """Have the remote polled in the background, unless something just has."""
    if poll_is_due(store):
        sync_in_background(store)


def poll_and_wait(store: str) -> list[str]:
    """Start a poll and wait a little for it. If it has to go on alone, returns a line saying so."""
    patience = _PATIENCE_AFTER_FAILURE if last_failure(store) else _PATIENCE
    done = start_background(store)
    finished, _, _ = select.select([done], [], [], patience)
    os.close(done)
    if finished or last_failure(store):
        return []
    return ["The remote is slow to answer, so newer mail may be missing. The fetch goes on."]
