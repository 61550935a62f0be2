"""Keeping the number of loose objects, packs and leftovers bounded, with no daemon."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.store.clone import Store
from pibmo_relay.store.fetches import forget_abandoned
from pibmo_relay.store.git import GIT, git_environment
from pibmo_relay.store.locks import FileLock

MAX_LOOSE = 2000
MAX_PACKS = 24

_SAMPLED = ("17", "5c", "a3", "e8")
_ABANDONED_AFTER = 3600.0

# A geometric repack rewrites only the small packs and deletes no object, reachable or not.
# That is what makes it safe beside a writer, and safe to kill.
_REPACK = (*GIT, "-c", "pack.threads=1", "repack", "-d", "-q", "-n", "--geometric=2")


def packing_is_due(store: Store) -> bool:
    objects = store.git_dir / "objects"
    loose = sum(len(_names(objects / folder)) for folder in _SAMPLED) * 256 // len(_SAMPLED)
    packs = sum(name.endswith(".idx") for name in _names(objects / "pack"))
    return loose > MAX_LOOSE or packs > MAX_PACKS


def start_packing(store: Store) -> None:
    """Start a repack that outlives this command, as git's auto-gc does, unless one is running."""
    lock = FileLock(store.state_dir / "packing.lock")
    if not lock.try_acquire():
        return
    try:
        _sweep(store)
        assert lock.fd is not None
        subprocess.run(
            ["/bin/sh", "-c", 'nice "$@" &', "sh", *_REPACK],
            cwd=store.path,
            env=git_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fd],
            start_new_session=True,
        )
        emit("packing.started")
    finally:
        lock.release()


def _sweep(store: Store) -> None:
    """Remove what killed fetches and repacks left behind."""
    forget_abandoned(store, _ABANDONED_AFTER)
    objects = store.git_dir / "objects"
    leftovers = [
        *objects.glob("tmp_*"),
        *objects.glob("pack/tmp_*"),
        *objects.glob("pack/.tmp-*"),
        *objects.glob("pack/pack_git2_*"),
    ]
    for path in leftovers:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
