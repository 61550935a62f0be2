"""Opening a repository with libgit2, which takes fewer than git does."""

import shlex
import threading
from functools import lru_cache
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.git import run_git

# Whether libgit2 checks the owner is a setting of the whole process.
_OPENING = threading.Lock()


def not_a_store(path: Path, why: str) -> RelayError:
    return RelayError(
        "not_a_store",
        f"Not a store: {path} ({why}). Pass --store, set RELAY_STORE_DIR, "
        "or run pibmo-relay-install.",
    )


def open_repository(path: Path) -> pygit2.Repository:
    """The repository at exactly `path`, with fsync on. Raises RelayError if there is none."""
    if not (path / ".git").exists():
        why = "it is not a git checkout" if path.exists() else "there is no such folder"
        raise not_a_store(path, why)
    pygit2.settings.enable_fsync_gitdir(True)
    try:
        repo = _open(path)
    except (pygit2.GitError, OSError) as error:
        raise _refusal(path, str(error)) from None
    if Path(repo.path, "commondir").exists():
        raise not_a_store(path, "it is a linked worktree")
    return repo


def _open(path: Path) -> pygit2.Repository:
    with _OPENING:
        try:
            return pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
        except pygit2.GitError as error:
            if "not owned" not in str(error):
                raise
        _check_owner(path.absolute())
        pygit2.settings.owner_validation = False
        try:
            return pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
        finally:
            pygit2.settings.owner_validation = True


@lru_cache(maxsize=16)
def _check_owner(path: Path) -> None:
    """Let git judge, since libgit2 reads no glob in `safe.directory`, and no `git -c`."""
    if run_git(path, "rev-parse", "--git-dir", check=False).returncode:
        raise RelayError(
            "foreign_owner",
            f"Another user owns the store at {path}. If you trust it, run "
            f"`git config --global --add safe.directory {shlex.quote(str(path.resolve()))}`.",
        )


def _refusal(path: Path, words: str) -> RelayError:
    if "extensions.refstorage" in words:
        return RelayError(
            "reftable",
            f"The clone at {path} keeps its refs in reftable, which libgit2 cannot read. Run "
            f"`git -C {shlex.quote(str(path))} refs migrate --ref-format=files`, or clone with "
            "GIT_DEFAULT_REF_FORMAT=files set, as in a CI checkout.",
        )
    if "object format" in words:
        return RelayError(
            "sha256",
            f"The clone at {path} uses SHA-256, which libgit2 cannot read. Make the remote with "
            "`git init --bare --object-format=sha1`, and join it with "
            "`pibmo-relay-install --remote-url URL`.",
        )
    return not_a_store(path, f"libgit2 cannot open it: {words}")
