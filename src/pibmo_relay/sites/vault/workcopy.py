"""A vault clone that is safe to edit: whatever state it was left in, `refresh` makes it current.

Two records in the clone make that so. The *journal* lists the files that we changed and the
server has not confirmed. They follow from the store, so they can be set back to the server's
version and worked out again. The *window* is the time in which sgit may have been half-way
through rewriting files. It tells those files from a person's.
"""

import json
import os
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import tenacity
import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import inert
from pibmo_relay.sites.files import locked, write_whole
from pibmo_relay.sites.secrets import Secrets
from pibmo_relay.sites.vault import session, zone
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.sgit import REFUSED_WHOLE, Sgit, Status, seconds_left

_WINDOW = "window.json"


@dataclass
class WorkCopy:
    """A locked clone in which we are `addresses`."""

    clone: Clone
    sgit: Sgit
    addresses: tuple[str, ...]
    secrets: Secrets
    _committed: set[str] = field(default_factory=set)

    async def refresh(self) -> None:
        """Pull, and take back what an unfinished check-in left. Raises RelayError on failure."""
        await self._undo_torn_pull()
        if self.clone.merge_state.exists():
            raise self._refusal("has a merge in progress. Finish it with `sgit resolve`")
        base, paths = self.clone.journal()
        await self.sgit.revert(paths)
        try:
            await self._pull()
        except RelayError as error:
            if error.code != "vault_dirty":
                raise
            self._check_changes(await self.sgit.status())
            await self.sgit.commit(self._title("tasks and notes"))
            await self._pull()
        self._committed = set(self.clone.unconfirmed())
        if paths and base != (server := self.clone.server_commit()):
            await self.sgit.revert(paths, server)

    async def publish(self, edits: zone.Edits) -> bool:
        """Make `edits`, commit them with whatever else is uncommitted in our zone, and push.

        Returns False if the vault or the folder changed meanwhile. Then refresh, and plan again.
        """
        status = await self.sgit.status()
        self._check_changes(status)
        interrupted = self.clone.journal_file.exists()
        if edits.paths:
            await self._apply(edits)
        for address, lines in edits.log.items():
            lines = [(verb, self.secrets.hide(what)) for verb, what in lines]
            session.append_entry(self.clone, address, lines, redo=interrupted)
        if edits.log or status.changes:
            summary = session.summary([line for lines in edits.log.values() for line in lines])
            await self.sgit.commit(self._title(summary or "tasks and notes"))
        if (edits.log or status.changes or status.ahead or interrupted) and not await self._push():
            return False
        self.clone.journal_file.unlink(missing_ok=True)
        session.record_published(self.clone, self.addresses)
        return True

    async def _push(self) -> bool:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda e: getattr(e, "code", "") == "vault_race"),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=4),
            stop=tenacity.stop_after_attempt(8),
            sleep=trio.sleep,
            reraise=True,
        )
        try:
            with self._rewriting():
                await retrying(self.sgit.push)
                if await self._resolve():
                    return False
        except RelayError as error:
            if error.code != "vault_dirty":
                raise
            return False
        emit("vault.pushed")
        return True

    async def _apply(self, edits: zone.Edits) -> None:
        """Make the edits in the working copy, having first written down how to take them back."""
        record = [self.clone.server_commit(), sorted(self.clone.journal()[1] | edits.paths)]
        write_whole(self.clone.journal_file, json.dumps(record).encode())
        await trio.to_thread.run_sync(edits.apply)
        emit("vault.written", files=len(edits.paths))
        if edits.written and (self.clone.root / ".gitignore").exists():
            seen = (await self.sgit.status()).changes.keys() | self._committed
            if hidden := sorted(edits.written.keys() - seen):
                raise self._refusal(f"has a .gitignore that hides {inert(hidden[0])}")

    def _check_changes(self, status: Status) -> None:
        """sgit commits every change in the folder, so each must be one that may leave."""
        derived = self.clone.journal()[1]
        deleted = {os.path.basename(path) for path, sign in status.changes.items() if sign == "-"}
        for path, sign in status.changes.items():
            if path in derived:
                continue
            if not zone.may_change(path, sign, self.addresses):
                raise self._refusal(
                    f"has an uncommitted change to {inert(path)}, outside our zone. "
                    "Commit it with sgit, or undo it"
                )
            # Mail that was moved by hand is in the vault already, whatever it holds.
            folder, name = path.split("/")[2], os.path.basename(path)
            moved = folder in ("inbox", "done") and name in deleted
            text = b"" if sign == "-" or moved else (self.clone.root / path).read_bytes()
            if text and (kind := self.secrets.find(f"{path}\n{text.decode(errors='replace')}")):
                raise RelayError(
                    "credential",
                    f"{inert(self.secrets.hide(path))} in {self.clone.root} holds {kind}. "
                    "Nothing goes to the vault until it is removed.",
                )

    async def _pull(self) -> None:
        with self._rewriting():
            await self.sgit.pull()
            await self._resolve()

    async def _resolve(self) -> bool:
        """Commit a merge that has conflicts, losing neither side. Returns whether there was one."""
        conflicts = self.clone.conflicts()
        if not conflicts:
            return False
        derived = self.clone.journal()[1]
        if foreign := [
            p for p in conflicts if p not in derived and not zone.is_ours(p, self.addresses)
        ]:
            await self._undo_torn_pull()
            raise self._refusal(
                f"has a commit that conflicts over {inert(foreign[0])}. Run `sgit pull` there"
            )
        for path in conflicts:
            ours, theirs = self.clone.root / path, self.clone.root / f"{path}.conflict"
            if not theirs.exists():
                continue
            merged, mine = theirs.read_bytes(), ours.read_bytes()
            if path in map(zone.notes, self.addresses):
                merged = session.merge_notes(merged, mine)
            elif path not in derived and mine != merged:
                folder, _, name = path.rpartition("/")
                sibling = zone.Edits(self.clone.root).claim(name, folder)
                session.replace(self.clone, f"{folder}/{sibling}", mine)
            session.replace(self.clone, path, merged)
            theirs.unlink()
        await self.sgit.commit(self._title("merge"))
        emit("vault.merged", conflicts=len(conflicts))
        return True

    @contextmanager
    def _rewriting(self) -> Iterator[None]:
        """Keep the window open while sgit may rewrite files, and on record if the block fails."""
        path = self.clone.state_dir / _WINDOW
        reopened = path.exists()
        # File times come from a coarser clock, which can be a tick behind this one.
        since = json.loads(path.read_bytes())[0] if reopened else time.time() - 0.02
        write_whole(path, json.dumps([since, time.time() + seconds_left()]).encode())
        try:
            yield
        except BaseException as error:
            if getattr(error, "code", "") in REFUSED_WHOLE and not reopened:
                path.unlink(missing_ok=True)
                raise
            write_whole(path, json.dumps([since, time.time()]).encode())
            raise
        path.unlink(missing_ok=True)

    async def _undo_torn_pull(self) -> None:
        """Set back the files of an unfinished pull, which a commit would publish as ours."""
        record = self.clone.state_dir / _WINDOW
        if not record.exists():
            return
        since, until = json.loads(record.read_bytes())

        def is_recent(path: str | os.PathLike[str]) -> bool:
            return bool(since <= os.lstat(self.clone.root / path).st_mtime <= until)

        if self.clone.merge_state.exists():
            if not is_recent(self.clone.merge_state):
                return
            self.clone.merge_state.unlink()
        changes = (await self.sgit.status()).changes
        torn = []
        for path, sign in changes.items():
            if sign == "-":
                torn += [] if zone.may_change(path, sign, self.addresses) else [path]
            elif is_recent(path) and not self._is_authored(path, changes):
                # A person may have saved it in the same seconds.
                kept = self.clone.state_dir / "set-aside" / str(int(since)) / path
                write_whole(kept, (self.clone.root / path).read_bytes())
                torn.append(path)
        with self._rewriting():
            await self.sgit.revert(torn)
        emit("vault.mended", files=len(torn))

    def _is_authored(self, path: str, changes: Collection[str]) -> bool:
        """Whether a file is whole and in our zone, or is mail that was sent from it by hand."""
        if path.endswith(".conflict") or not (self.clone.root / path).stat().st_size:
            return False
        letter = path.removeprefix("mail/mailroom/")
        copies = (f"mail/{address}/outbox/{letter}" for address in self.addresses)
        return zone.is_ours(path, self.addresses) or any(copy in changes for copy in copies)

    def _title(self, summary: str) -> str:
        return f"{session.alias(self.addresses[0])} check-in: {summary}"

    def _refusal(self, problem: str) -> RelayError:
        return RelayError("vault_blocked", f"The vault clone {self.clone.root} {problem}.")


@asynccontextmanager
async def open_work_copy(
    clone: Clone, addresses: Collection[str], secrets: Secrets
) -> AsyncIterator[WorkCopy]:
    """Wait for the clone's lock. Raises RelayError if it is not a usable clone."""
    clone.check()
    if not addresses:
        raise RelayError("bad_site", "No role has an address at the site. See `site add --as`.")
    async with locked(clone.state_dir / "lock") as descriptor:
        yield WorkCopy(clone, Sgit(clone, descriptor, secrets.hide), tuple(addresses), secrets)
