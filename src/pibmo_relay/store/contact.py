"""What a clone has learned from talking to its remote, shared by all its processes.

Each fact only saves work, so deleting the file or losing an update to it loses nothing. Hooks
read this after every tool call, so it imports next to nothing.
"""

import json
import os
import time
from binascii import crc32

from pibmo_relay.store.files import StrPath, read_text, state_path, write_atomically

# Hosts ban an address after a few dozen failed logins.
_LOGIN_PAUSE = 900.0
_LIMITS = ("no_parking", "sweep_apart", "no_binding", "declined", "max_bytes", "max_refs")


class Contact:
    """The record for one address. Times are seconds since the epoch, and 0 for never."""

    address = ""
    branch = ""
    # Why the last read or push failed, until one succeeds.
    read_failure = ""
    push_failure = ""
    push_failed_at = 0.0
    silent_at = 0.0
    login_refused_at = 0.0
    # Whether pushes to this address are known to reach this store and no other.
    trusted = False
    hook_interval = 9.0
    commit_style = "anonymous"
    # The starts of the parked refs' names, as last seen.
    parked = ""
    # How many other members our last push as leader carried.
    carried = 0
    # What the host would not take, and when that was last learned. A `max` of 0 is no limit.
    no_parking = False
    sweep_apart = False
    no_binding = False
    declined = ""
    max_bytes = 0
    max_refs = 0
    limited_at = 0.0

    def __init__(self, store: StrPath, *addresses: str) -> None:
        """Read the record. If it is not for `addresses`, where any are given, begin anew."""
        self._path = state_path(store, "contact.json")
        try:
            saved = dict(json.loads(read_text(self._path)))
        except ValueError, TypeError:
            saved = {}
        address = f"{crc32(ascii(addresses).encode()):08x}"
        if addresses and saved.get("address") != address:
            saved = {"address": address}
        vars(self).update((key, value) for key, value in saved.items() if key[0] != "_")

    def update(self, **facts: object) -> None:
        if any(getattr(self, name) != value for name, value in facts.items()):
            vars(self).update(facts)
            saved = {name: value for name, value in vars(self).items() if name != "_path"}
            try:
                write_atomically(self._path, json.dumps(saved).encode())
            except OSError:
                return

    def forget_limits(self) -> None:
        self.update(**{name: getattr(Contact, name) for name in (*_LIMITS, "limited_at")})

    def may_poll(self, now: float) -> bool:
        """A refused login stops polling until a command gets through, or for a long while."""
        return abs(now - self.login_refused_at) > _LOGIN_PAUSE


def poll_is_due(store: StrPath) -> bool:
    """Whether a busy agent's hook should have the remote polled."""
    now, contact = time.time(), Contact(store)
    for stamp in ("polled", "fetched"):
        try:
            if abs(now - os.stat(state_path(store, stamp)).st_mtime) < contact.hook_interval:
                return False
        except FileNotFoundError:
            continue
    return contact.may_poll(now)


def last_failure(store: StrPath) -> str:
    """A sentence on what is failing between this clone and its remote, or ""."""
    contact = Contact(store)
    if contact.read_failure:
        return f"Could not fetch, so newer mail may be missing. {contact.read_failure}"
    if contact.push_failure:
        return f"Mail is queued here and could not be pushed. {contact.push_failure}"
    return ""
