"""From a path as it was typed to its name in the product's repository, the same in every checkout.

The hook before each edit loads this, so it imports next to nothing.
"""

import os
from unicodedata import normalize

from pibmo_relay.locate import find_config, product_root
from pibmo_relay.model.errors import RelayError


def repo_path(path: str | os.PathLike[str], folder: str | os.PathLike[str] | None = None) -> str:
    """`path`, which starts at `folder` or the current one, from the root of its checkout.

    Outside any checkout, that folder counts as the root. Raises RelayError for a path that is
    in neither this checkout nor another worktree of the product.
    """
    path = os.fspath(path)
    if not path or "\0" in path:
        raise RelayError("bad_path", "A path cannot be empty or hold a NUL.")
    try:
        here = os.path.realpath(folder or ".")
    except FileNotFoundError:
        raise RelayError("bad_path", "The current folder has been deleted. Leave it.") from None
    root, whole = product_root(here) or here, os.path.realpath(os.path.join(here, path))
    other = product_root(whole)
    if other and other != root and (config := find_config(other)) and config == find_config(root):
        root = other
    if os.path.commonpath([root, whole]) != root:
        raise RelayError("bad_path", f"{path[:200]!r} is outside the repository at {root}.")
    return normalize("NFC", os.path.relpath(whole, root))
