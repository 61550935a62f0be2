"""Running the `sgit` program in a clone.

sgit exits 0 on some failures, so a command succeeds only if it prints its words of success.
Its output also quotes other members' file names and commit titles, so patterns match whole lines.
"""

import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import inert
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.mending import guarded

# sgit writes in place, so if we are killed it is best left to finish, holding the vault's lock.
# The alarm survives `exec`, and ends one that would otherwise hold the lock for good.
_WITH_ALARM = (
    "import os,signal,sys;signal.alarm(int(sys.argv[1]));os.execv(sys.argv[2],sys.argv[2:])"
)

_CODES = {
    "branch moved": "vault_race",
    "would be overwritten by pull": "vault_dirty",
    "has uncommitted changes": "vault_dirty",
    "uncommitted changes must be committed": "vault_dirty",
    "Could not fetch remote ref": "vault_down",
}
# After these, sgit has rewritten no file.
REFUSED_WHOLE = ("vault_dirty", "vault_down")


@dataclass(frozen=True)
class SgitStatus:
    """`changes` maps each uncommitted path to `+`, `~` or `-`. `ahead` may be a false alarm."""

    changes: dict[str, str]
    ahead: bool


def find_program() -> str:
    beside_python = os.path.dirname(sys.executable)
    if found := shutil.which("sgit") or shutil.which("sgit", path=beside_python):
        return os.path.abspath(found)
    raise RelayError("no_sgit", "The sgit program is not on PATH. Install the package sgit-ai.")


def seconds_left() -> int:
    """How long an sgit that starts now may live: a little past the caller's deadline."""
    return math.ceil(min(max(trio.current_effective_deadline() - trio.current_time(), 0), 3600)) + 1


@dataclass(frozen=True)
class Sgit:
    """sgit in `clone`. Each child inherits the descriptor `lock`. `hide` masks credentials.

    Every method raises RelayError on failure, except that a merge with conflicts is left for the
    caller to find in `clone.conflicts()`.
    """

    clone: Clone
    lock: int
    hide: Callable[[str], str]

    async def status(self) -> SgitStatus:
        output = await self._run(r"On branch: ", "status")
        changes = {path: sign for sign, path in re.findall(r"(?m)^  ([-+~]) (.+)$", output)}
        return SgitStatus(changes, not re.search(r"(?m)^  Remote: (in sync|remote has \d)", output))

    async def pull(self) -> None:
        await self._run(r"Already up to date\.$|Merged[: ]|CONFLICT: ", "pull")

    async def commit(self, title: str) -> None:
        await self._run(r"Committed \d|Nothing to commit", "commit", f"--message={title}")

    async def push(self) -> None:
        await self._run(r"Push complete\.|Nothing to push|Vault structure re-synced", "push")

    async def revert(self, paths: Collection[str], commit: str | None = None) -> None:
        """Make these files what they are in `commit`, or in HEAD, deleting those not there."""
        source = [f"--commit={commit}"] if commit else []
        ordered = sorted(paths)
        for start in range(0, len(ordered), 1000):
            arguments = ("--force", *source, "--", ".", *ordered[start : start + 1000])
            await self._run(r"\d+ file\(s\) reverted|Nothing to", "history", "revert", *arguments)

    async def move_head(self, commit: str) -> None:
        """Drop the commits after `commit`, and leave every file as it is."""
        # A reset also overwrites the working copy, so it gets an empty one.
        with TemporaryDirectory(dir=self.clone.state_dir) as empty:
            os.symlink(self.clone.internals, os.path.join(empty, self.clone.internals.name))
            await self._run(r"HEAD reset to ", "history", "reset", commit, folder=empty)

    async def _run(self, success: str, *arguments: str, folder: str | None = None) -> str:
        launcher = (sys.executable, "-I", "-S", "-c", _WITH_ALARM, str(seconds_left()))
        command = (*launcher, find_program(), *arguments)
        emit("sgit.started", command=arguments[0])
        with guarded(self.clone):
            result = await trio.run_process(
                command,
                cwd=folder or self.clone.root,
                env={**os.environ, "PYTHONUTF8": "1", "PYTHONIOENCODING": "utf-8:surrogateescape"},
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                pass_fds=[self.lock],
                start_new_session=True,
            )
            if result.returncode < 0:
                raise RelayError("vault_failed", f"`sgit {arguments[0]}` was killed.")
        emit("sgit.finished", command=arguments[0], status=result.returncode)
        output = os.fsdecode(result.stdout)
        errors = result.stderr.decode(errors="replace")
        if unreachable := re.search(r"(?m)^  \S+ (Could not fetch remote ref.*)", output):
            raise self._failure(arguments[0], unreachable[1])
        if result.returncode == 0 and re.search(f"(?m)^(?:{success})", output):
            return output
        if arguments[0] == "push" and self.clone.conflicts():
            return output
        said = re.search(r"(?ims)^error\b.*", errors)
        raise self._failure(arguments[0], said[0] if said else errors.strip() or output[-400:])

    def _failure(self, command: str, words: str) -> RelayError:
        code = next((code for sign, code in _CODES.items() if sign in words), "vault_failed")
        said = inert(self.hide(" ".join(words.split())), 400)
        return RelayError(code, f"`sgit {command}` failed in {self.clone.root}: {said}")
