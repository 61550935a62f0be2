"""What one `git fetch` brought: the branch and the parked refs, under a name of its own."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store import refs
from pibmo_relay.store.clone import Store
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Oid

# Among the parked refs, a second name for the commit of the member who is about to land them all.
LEADER = "turn"
is_parked_name = re.compile(f"[0-9a-f]{{40}}|{LEADER}").fullmatch

_CUT_AFTER = 2.0


class Refs(NamedTuple):
    """The remote at one moment. `tip` is None if it has no such branch yet."""

    tip: Oid | None
    parked: dict[str, Oid]


@contextmanager
def namespace(store: Store) -> Iterator[str]:
    """A new name to fetch under, whose refs are removed afterwards."""
    name = f"{refs.FETCHES}/{os.urandom(8).hex()}"
    try:
        yield name
    finally:
        forget(store, name)


def read_fetched(store: Store, namespace: str) -> Refs:
    # Loose first: `git gc` writes a ref to packed-refs before it removes the loose one.
    names: set[str] = set()
    with suppress(FileNotFoundError):
        names.update(os.listdir(store.git_dir / namespace / "parked"))
    with suppress(FileNotFoundError):
        packed = (store.git_dir / "packed-refs").read_text(errors="replace")
        names.update(re.findall(f" {namespace}/parked/(.*)", packed))
    parked = {
        name: commit
        for name in sorted(names)
        if is_parked_name(name) and (commit := store.ref(f"{namespace}/parked/{name}"))
    }
    return Refs(store.ref(f"{namespace}/tip"), parked)


def forget(store: Store, namespace: str) -> None:
    shutil.rmtree(store.git_dir / namespace, ignore_errors=True)


def forget_named(store: Store, complaint: str) -> None:
    """Remove the dead fetch that git complains of, whose ref a power cut left empty."""
    for namespace in re.findall(f"bad object ({refs.FETCHES}/[0-9a-f]{{16}})/", complaint):
        forget(store, namespace)


def forget_abandoned(store: Store, older_than: float) -> None:
    """Remove the refs of fetches that died, and of any that `git gc` packed while they ran."""
    for folder in store.git_dir.glob(f"{refs.FETCHES}/*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > older_than:
                shutil.rmtree(folder, ignore_errors=True)
    for name in list(store.repo.references):
        if name.startswith(refs.FETCHES) and not (store.git_dir / name).parent.exists():
            with suppress(OSError, KeyError):
                store.repo.references.delete(name)


def forget_cut_downloads(store: Store) -> None:
    """Remove what earlier tries left of a download that has now come whole."""
    repacking = FileLock(store.state_dir / "packing.lock")
    with suppress(OSError, RelayError), repacking.held(0):
        for pack in store.git_dir.glob("objects/pack/tmp_pack_*"):
            if time.time() - pack.stat().st_mtime > _CUT_AFTER:
                pack.unlink()
