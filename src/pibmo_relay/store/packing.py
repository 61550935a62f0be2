"""Keeping the number of loose objects, packs and leftovers bounded, with no daemon."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.store.clone import Store
from pibmo_relay.store.git import GIT, git_environment
from pibmo_relay.store.locks import FileLock
lazy from pibmo_relay.store.fetches import forget_abandoned

MAX_LOOSE = 2000
MAX_PACKS = 24

_SAMPLED = ("17", "5c", "a3", "e8")
_SCRATCH = ("tmp_", ".tmp-", "pack_git2_")
# A download is given up long before it has been silent for this long.
_SILENT_FOR = 120.0
# These are git's, and a person's command may hold one for minutes.
_GIT_LOCKS = ("packed-refs.lock", "index.lock")
_ABANDONED_AFTER = 3600.0

# A geometric repack rewrites only the small packs and deletes no object, reachable or not.
# That is what makes it safe beside a writer, and safe to kill.
_REPACK = (
    *(*GIT, "-c", "pack.threads=1", "repack", "-d", "-q", "-n", "--geometric=2"),
    "--no-write-bitmap-index",  # A bitmap needs one pack, so `repack.writeBitmaps` would fail it.
)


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
        forget_abandoned(store, _ABANDONED_AFTER)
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


def sweep(store: Store) -> None:
    """Remove what killed downloads, repacks and git commands left behind."""
    objects, now = store.git_dir / "objects", store.clock().timestamp()
    scratch = [
        folder / name
        for folder in (objects, objects / "pack")
        for name in _names(folder)
        if name.startswith(_SCRATCH)
    ]
    # A repack can leave its files untouched for long, while it compresses.
    lock = FileLock(store.state_dir / "packing.lock")
    if scratch and lock.try_acquire():
        try:
            _remove_older(scratch, now - _SILENT_FOR)
        finally:
            lock.release()
    _remove_older([store.git_dir / name for name in _GIT_LOCKS], now - _ABANDONED_AFTER)


def _remove_older(paths: list[Path], moment: float) -> None:
    for path in paths:
        with suppress(OSError):
            if path.lstat().st_mtime < moment and all(
                inner.lstat().st_mtime < moment for inner in path.rglob("*")
            ):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
