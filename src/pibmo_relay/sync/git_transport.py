"""Listing, fetching and pushing, through the git program.

pygit2's transport is not used: its push to a path overwrites the branch without comparing,
it ignores SSH config and credential helpers, and it cannot be cancelled.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import trio

from pibmo_relay.store.files import read_text, state_path
from pibmo_relay.store.local_ref import local_commit
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.refs import BASE
from pibmo_relay.store.signing import git_settings
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import failure, rejection
from pibmo_relay.sync.process import Finished, run_remote_git
from pibmo_relay.sync.transport import Flow, PushReport, Update
lazy from pibmo_relay.sync.ssh import SharedConnection, share_connection

FETCH = (
    *("-c", "core.fsync=objects", "-c", "core.fsyncMethod=batch"),
    *("-c", "fetch.unpackLimit=16", "-c", "advice.fetchShowForcedUpdates=false"),
    *("fetch", "--progress", "--no-tags", "--no-prune", "--no-recurse-submodules"),
    *("--no-write-fetch-head", "--no-auto-maintenance", "--no-show-forced-updates", "--refmap="),
)
_PUSH = (
    *("-c", "push.negotiate=false", "push", "--porcelain", "--progress", "--no-signed"),
    *("--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--no-force-if-includes"),
)
# Our own `-c` options do not reach a remote on a path, and git does not fsync by default.
_DURABLE_RECEIVER = "--receive-pack=git -c core.fsync=committed,reference receive-pack"
# Given a name, a URL selects the user's `includeIf "hasconfig:..."` settings.
_UNTIED = "pibmo-relay-new"
_ADVERTISED = re.compile(r"< ([0-9a-f]{40}) (refs/[^\s\\]+)")
_VERDICT = re.compile(r"^(.)\t[^\t]*:([^\t:]+)\t(.*)$", re.MULTILINE)
_SETTINGS_LAST = 5.0


class GitTransport:
    """The transport of the clone at `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._settings: tuple[float, dict[str, str]] | None = None
        self._connection: SharedConnection | None = None

    async def list_refs(
        self, upstream: Upstream, patterns: Sequence[str], flow: Flow
    ) -> dict[str, Oid]:
        # Only `--heads` narrows what the remote sends, and protocol 0 sends everything anyway.
        heads = ["--heads"] if all(p.startswith("refs/heads/") for p in patterns) else []
        done = await self._run(upstream, ["ls-remote", *heads], patterns, flow)
        if done.status:
            raise failure(f"Fetching {upstream}", done.stderr)
        rows = re.findall(r"(?m)^(\w+)\t(.+)$", done.stdout)
        if any(len(name) != 40 for name, _ in rows):
            raise failure(f"Fetching {upstream}", "another hash algorithm")
        return {ref: Oid(hex=name) for name, ref in rows}

    async def fetch(
        self, upstream: Upstream, refspecs: Sequence[str], flow: Flow, *, depth: int | None = None
    ) -> None:
        options = [*([f"--depth={depth}"] if depth else []), *([] if flow.on_percent else ["-q"])]
        base = local_commit(self._folder, BASE) if upstream.remote and not depth else None
        options += [f"--negotiation-tip={base}"] if base else []
        with _history_cut_at(self._folder, base) as environment:
            done = await self._run(upstream, [*FETCH, *options], refspecs, flow, environment)
        if done.status and "couldn't find remote ref" not in done.stderr:
            raise failure(f"Fetching {upstream}", done.stderr)

    async def push(
        self, upstream: Upstream, updates: Sequence[Update], flow: Flow, *, atomic: bool
    ) -> PushReport:
        url = upstream.push_url
        on_path = url.startswith("file://") or not re.match("[^/]*:", url)
        command = [
            # A mirror would refuse refspecs, and without them would force and delete.
            *("-c", f"remote.{upstream.remote}.mirror=false", *_PUSH),
            *(["--atomic"] if atomic else []),
            # With no parent to compare with, git would look through all of the tip for deltas.
            *([] if updates[0].old else ["--no-thin"]),
            *([_DURABLE_RECEIVER] if on_path and not upstream.own_receiver else []),
            *(f"--force-with-lease={u.ref}:{u.old or ''}" for u in updates if u.new or u.old),
        ]
        # Only in a shallow clone does git leave out what a parked commit has brought already.
        shallow = (self._folder / ".git" / "shallow").exists()
        environment = {} if shallow else {"GIT_SHALLOW_FILE": os.devnull}
        refspecs = [f"{update.new or ''}:{update.ref}" for update in updates]
        done = await self._run(upstream, command, refspecs, flow, environment, pushing=True)

        action, lines = f"The push to {upstream}", _VERDICT.findall(done.stdout)
        if {update.ref for update in updates} - {ref for _, ref, _ in lines}:
            raise failure(action, done.stderr)
        verdicts = {ref: verdict for flag, ref, verdict in lines if flag == "!"}
        if atomic and verdicts:
            # The others only say that they failed along with it.
            cause = min(verdicts.values(), key=lambda verdict: "atomic" in verdict)
            verdicts = {update.ref: cause for update in updates}
        return PushReport(
            {ref: rejection(action, verdict, done.stderr) for ref, verdict in verdicts.items()},
            {ref: Oid(hex=name) for name, ref in _ADVERTISED.findall(done.packets)},
        )

    async def reset(self) -> None:
        if self._connection:
            await trio.to_thread.run_sync(self._connection.retire)

    async def _run(
        self,
        upstream: Upstream,
        command: Sequence[str],
        arguments: Sequence[str],
        flow: Flow,
        environment: Mapping[str, str] | None = None,
        *,
        pushing: bool = False,
    ) -> Finished:
        options = [] if upstream.remote else ["-c", f"remote.{_UNTIED}.url={upstream.url}"]
        # Protocol 0 saves a round trip, but lists every ref: too many beside a product's branches.
        if upstream.branch in ("main", "master"):
            options += ["-c", "protocol.version=0"]
        url = upstream.push_url if pushing else upstream.url
        self._connection = None
        if upstream.remote and re.match(r"[^/]*:(?!//)|\S*ssh\S*://", url):
            self._connection = await self._share(url)
        shared = self._connection.environment if self._connection else {}
        return await run_remote_git(
            self._folder,
            [*options, *command, upstream.remote or _UNTIED, *arguments],
            flow,
            {**(environment or {}), **shared},
        )

    async def _share(self, url: str) -> SharedConnection | None:
        now, known = trio.current_time(), self._settings

        def share() -> SharedConnection | None:
            fresh = known and now - known[0] < _SETTINGS_LAST
            self._settings = known if known and fresh else (now, git_settings(self._folder))
            command, variant = map(self._settings[1].get, ("core.sshcommand", "ssh.variant"))
            return share_connection(url, command, variant, Path(state_path(self._folder)))

        return await trio.to_thread.run_sync(share)


@contextmanager
def _history_cut_at(folder: Path, base: str | None) -> Iterator[dict[str, str]]:
    """The environment in which git takes `base` for a root. Naming more costs it a round trip."""
    with ExitStack() as stack:
        environment = {}
        with suppress(OSError):
            if base:
                roots = {*read_text(folder / ".git" / "shallow").split(), base}
                file = NamedTemporaryFile("w", prefix="tmp_relay_", dir=folder / ".git" / "objects")  # noqa: SIM115
                print(*roots, sep="\n", file=stack.enter_context(file), flush=True)
                environment = {"GIT_SHALLOW_FILE": file.name}
        yield environment
