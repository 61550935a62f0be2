"""Fetching and pushing, through the git program.

pygit2's transport is not used: its push to a path overwrites the branch without comparing,
it ignores SSH config and credential helpers, and it cannot be cancelled.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from pibmo_relay.events import emit
from pibmo_relay.store import shortcuts
from pibmo_relay.store.clone import Store
from pibmo_relay.store.fetches import TURN
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync.failures import (
    SyncError,
    TransientError,
    failure,
    hide_credentials,
    rejection,
)
from pibmo_relay.sync.process import Finished, run_remote_git

FETCH = (
    *("-c", "core.fsync=objects", "-c", "core.fsyncMethod=batch", "-c", "fetch.unpackLimit=16"),
    *("fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules"),
    *("--no-write-fetch-head", "--no-auto-maintenance", "--no-show-forced-updates", "--refmap="),
)
_PUSH = (
    *("push", "--porcelain", "--no-signed", "--no-verify"),
    *("--no-follow-tags", "--recurse-submodules=no"),
)
# Our own `-c` options do not reach a remote on a path, and git does not fsync by default.
_DURABLE_RECEIVER = "--receive-pack=git -c core.fsync=committed,reference receive-pack"


@dataclass
class Stats:
    """What a relay has done on the network since it was opened."""

    fetches: int = 0
    pushes: int = 0
    rounds: int = 0


@dataclass(frozen=True)
class Upstream:
    """Where a store syncs. `guessed` means that the roster's remote is missing here."""

    remote: str
    branch: str
    guessed: bool = False
    on_path: bool = False

    def __str__(self) -> str:
        return f"{hide_credentials(self.remote)}/{self.branch}"


def find_upstream(store: Store) -> Upstream | None:
    """None if the clone has no remote at all. Raises SyncError if it has only the wrong ones."""
    remotes = store.remotes()
    if not remotes:
        return None
    roster = store.snapshot().roster
    if roster.remote in remotes:
        return _upstream_at(store, roster.remote, roster.branch)
    if len(remotes) > 1:
        raise remote_mismatch(store, f"this clone has only {', '.join(remotes)}")
    return _upstream_at(store, remotes[0], roster.branch, guessed=True)


def _upstream_at(store: Store, remote: str, branch: str, *, guessed: bool = False) -> Upstream:
    url = store.push_url(remote)
    on_path = url.startswith("file://") or not re.match("[^/]*:", url)
    own_receiver = f"remote.{remote}.receivepack" in store.repo.config
    return Upstream(remote, branch, guessed, on_path and not own_receiver)


def remote_mismatch(store: Store, why: str) -> SyncError:
    remote = store.snapshot().roster.remote
    return SyncError(
        "remote_mismatch",
        f"team.json names the remote {remote!r}, but {why}. "
        "Add it with `pibmo-relay-install --remote-url URL`.",
    )


@dataclass(frozen=True)
class Transport:
    """One clone's line to its upstream. Each call gives up after `timeout` seconds."""

    folder: Path
    upstream: Upstream
    timeout: float
    stats: Stats

    def on(self, branch: str | None) -> "Transport":
        """The same line, to another branch if one is given."""
        return replace(self, upstream=replace(self.upstream, branch=branch)) if branch else self

    async def fetch(self, namespace: str, parked: str = "") -> None:
        """Fetch the branch to `<namespace>/tip` and parked refs to `<namespace>/parked/`.

        Of those, only the ones whose names begin with `parked`.
        """
        self.stats.fetches += 1
        emit("fetch.started", upstream=str(self.upstream))
        action = f"Fetching {self.upstream}"
        finished = await self._run(
            action,
            *FETCH,
            self.upstream.remote,
            # As a glob, a branch that does not exist yet is not an error.
            f"+refs/heads/{self.upstream.branch}*:{namespace}/tip*",
            f"+{self._parking}/{parked}*:{namespace}/parked/{parked}*",
            environment=shortcuts.ENVIRONMENT,
        )
        if finished.status:
            raise failure(action, finished.stderr)
        emit("fetch.finished")

    async def branches(self) -> list[str]:
        """The names of all the remote's branches."""
        action = f"Listing {hide_credentials(self.upstream.remote)}"
        finished = await self._run(action, "ls-remote", "--heads", self.upstream.remote)
        if finished.status:
            raise failure(action, finished.stderr)
        return re.findall(r"\trefs/heads/(.+)", finished.stdout)

    async def push(self, commit: Oid) -> None:
        """Move the branch to `commit`, never by force. Raises RaceError if it has moved on."""
        await self._push({f"refs/heads/{self.upstream.branch}": str(commit)})

    async def park(self, commit: Oid) -> bool:
        """Park `commit` and, in the same push, `take_turn`."""
        refs = (f"{self._parking}/{commit}", self._turn)
        return self._turn in await self._push(dict.fromkeys(refs, str(commit)))

    async def take_turn(self, parked: Oid) -> bool:
        """Returns whether the turn was free. A commit with no parent can replace no other."""
        return self._turn in await self._push({self._turn: str(parked)})

    async def unpark(self, names: Iterable[str]) -> None:
        await self._push({f"{self._parking}/{name}": "" for name in names})

    @property
    def _parking(self) -> str:
        return f"refs/relay/parked/{self.upstream.branch}"

    @property
    def _turn(self) -> str:
        return f"{self._parking}/{TURN}"

    async def _push(self, updates: dict[str, str]) -> set[str]:
        """Returns the refs that are now as asked. Only the turn may fail without raising."""
        self.stats.pushes += 1
        emit("push.started", ref=next(iter(updates)), refs=len(updates))
        action = f"The push to {self.upstream}"
        finished = await self._run(
            action,
            # A mirror would refuse refspecs, and without them would force and delete.
            *("-c", f"remote.{self.upstream.remote}.mirror=false"),
            *_PUSH,
            *([_DURABLE_RECEIVER] if self.upstream.on_path else []),
            self.upstream.remote,
            *(f"{source}:{ref}" for ref, source in updates.items()),
        )
        lines = re.findall(r"^(.)\t[^\t]*:([^\t:]+)\t(.*)$", finished.stdout, re.MULTILINE)
        for flag, ref, verdict in lines:
            if flag == "!" and ref != self._turn:
                raise rejection(action, verdict, finished.stderr)
        done = {ref for flag, ref, _ in lines if flag in " *=-"}
        if updates.keys() - done - {self._turn}:
            raise failure(action, finished.stderr)
        emit("push.finished")
        return done

    async def _run(
        self, action: str, *args: str, environment: Mapping[str, str] | None = None
    ) -> Finished:
        with trio.move_on_after(self.timeout):
            return await run_remote_git(self.folder, *args, environment=environment)
        raise TransientError("remote_silent", f"{action} got no answer in {self.timeout:g} s.")
