"""Mending `.sg_vault/` after sgit was killed.

sgit rewrites its refs and objects in place. Killed between opening one and writing it, it leaves
an empty file, which fails every later command.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pibmo_relay.sites.vault.clone import Clone


@contextmanager
def guarded(clone: Clone) -> Iterator[None]:
    """Mend what an earlier block left, then keep a copy of the refs until this one ends well."""
    bare = clone.internals / "bare"
    if (saved := clone.record("refs")) is not None:
        for path in bare.rglob("*"):
            if path.is_file() and path.stat().st_size == 0:
                if before := saved.get(str(path.relative_to(bare))):
                    clone.replace(path, bytes.fromhex(before))
                else:
                    path.unlink()
    mutable = [*bare.glob("refs/*"), *bare.glob("indexes/*")]
    clone.keep("refs", {str(path.relative_to(bare)): path.read_bytes().hex() for path in mutable})
    yield
    clone.keep("refs", None)
