"""Where a ref points, without libgit2. Hooks load this, so it imports next to nothing."""

import os

from pibmo_relay.store.files import StrPath, read_text

_LOCAL = "refs/relay/local"


def local_commit(store: StrPath, ref: str = _LOCAL) -> str | None:
    """Read from the ref's file, or from where `git gc` packs it."""
    if loose := read_text(os.path.join(store, ".git", ref)):
        return loose
    packed = read_text(os.path.join(store, ".git", "packed-refs")).split("\n")
    return next((line.split()[0] for line in packed if line.endswith(f" {ref}")), None)
