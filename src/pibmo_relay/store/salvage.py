"""Removing loose objects that a crash or a bad disk has cut short."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pibmo_relay.events import emit
from pibmo_relay.store.git import run_git


def damaged_objects(git_dir: Path) -> Iterator[Path]:
    """The files of loose objects that cannot be read."""
    for path in git_dir.glob("objects/??/" + "[0-9a-f]" * 38):
        with suppress(FileNotFoundError):
            try:
                zlib.decompress(path.read_bytes())
            except zlib.error:
                yield path


def remove_damaged_objects(git_dir: Path) -> int:
    """Move unreadable loose objects to `relay/damaged/`, and write again those in the checkout.

    Returns how many there were. This works on a repository too broken to open.
    """
    damaged = set()
    for path in damaged_objects(git_dir):
        kept = git_dir / "relay" / "damaged" / (path.parent.name + path.name)
        kept.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.replace(kept)
            emit("object.damaged", object=kept.name)
            damaged.add(kept.name)
    if damaged:
        _rewrite_from_checkout(git_dir.parent, damaged)
    return len(damaged)


def _rewrite_from_checkout(folder: Path, damaged: set[str]) -> None:
    """For mail that is still queued, the checkout has the only other copy."""
    listed = run_git(folder, "ls-files", "--stage", "-z", check=False).stdout
    for oid, name in re.findall(r"100644 (\w+) 0\t([^\0]+)", listed):
        if oid in damaged:
            run_git(folder, "hash-object", "-w", "--no-filters", "--", name, check=False)
    run_git(folder, "write-tree", check=False)
