"""Notices that were raised with nobody listening, kept until the next command shows them."""

import os
from binascii import crc32

from pibmo_relay.store.files import StrPath, read_text, state_path, write_atomically

_MAX_KEPT = 50


def keep_notice(store: StrPath, line: str) -> None:
    """Store `line`, once however often it is raised. A full disk costs only the notice."""
    data = line.encode(errors="replace")
    try:
        if len(_names(store)) < _MAX_KEPT:
            write_atomically(state_path(store, "notices", f"{crc32(data):08x}"), data)
    except OSError:
        return


def has_notices(store: StrPath) -> bool:
    return bool(_names(store))


def take_notices(store: StrPath) -> list[str]:
    """The stored notices. Of several callers at once, only one gets each."""
    taken = []
    for name in _names(store):
        path = state_path(store, "notices", name)
        line = read_text(path)
        try:
            os.unlink(path)
        except OSError:
            continue
        taken.append(line)
    return [line for line in taken if line]


def _names(store: StrPath) -> list[str]:
    try:
        return sorted(name for name in os.listdir(state_path(store, "notices")) if name[0] != ".")
    except OSError:
        return []
