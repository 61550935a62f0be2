"""Turning what libgit2 and the file system raise into one clear line."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pygit2

from pibmo_relay.model.errors import DamagedError, RelayError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
# pygit2 names the object that it could not read. Of one that it met on the way, it has only words.
_DAMAGE = re.compile(
    r"^'?[0-9a-f]{40}\b|object not found|invalid object|loose object|hash mismatch|zlib|"
    r"incorrect (header|data) check|invalid pack|failed to (parse|apply) (commit|tree|delta)"
)
_SYSTEM = (*map(os.strerror, errno.errorcode), "out of memory")


def disk_error(store: Path, error: Exception) -> RelayError:
    """The error to report when reading or writing `store` failed with `error`."""
    # libgit2 keeps only the text of an errno, and SQLite has words of its own.
    detail = str(error)
    if any(os.strerror(code) in detail for code in _FULL) or "disk is full" in detail:
        return RelayError("disk_full", f"No room to write to {store} ({detail}). Free some space.")
    if any(os.strerror(code) in detail for code in _READ_ONLY) or "readonly" in detail:
        return RelayError(
            "read_only",
            f"Cannot write to {store} ({detail}). If an agent's sandbox makes it read-only, "
            "use the MCP server (`pibmo-relay mcp`), which runs outside the sandbox.",
        )
    if (
        isinstance(error, pygit2.GitError)
        and _DAMAGE.search(detail)
        and not detail.endswith(_SYSTEM)
    ):
        return DamagedError(detail)
    return RelayError("io", f"Cannot use the store at {store}: {detail}")


@contextmanager
def explained(store: Path) -> Iterator[None]:
    """Raise RelayError in place of any libgit2 or file system error from the block."""
    try:
        yield
    except (pygit2.GitError, OSError) as error:
        raise disk_error(store, error) from error
