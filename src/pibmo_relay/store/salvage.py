"""Removing loose objects that a crash or a bad disk has cut short."""

import zlib
from contextlib import suppress
from pathlib import Path

from pibmo_relay.events import emit


def remove_damaged_objects(git_dir: Path) -> int:
    """Move unreadable loose objects to `relay/damaged/`, so that they can be written again.

    Returns how many there were. This works on a repository too broken to open.
    """
    damaged = 0
    for path in git_dir.glob("objects/??/" + "[0-9a-f]" * 38):
        with suppress(FileNotFoundError):
            try:
                zlib.decompress(path.read_bytes())
            except zlib.error:
                kept = git_dir / "relay" / "damaged" / (path.parent.name + path.name)
                kept.parent.mkdir(parents=True, exist_ok=True)
                path.replace(kept)
                emit("object.damaged", object=kept.name)
                damaged += 1
    return damaged
