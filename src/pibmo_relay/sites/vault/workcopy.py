"""A vault clone that is safe to edit: whatever state it was left in, `refresh` makes it current.

Two records in the clone make that so. The *journal* lists the files that we changed and the
server has not confirmed. They follow from the store, so they can be set back to the server's
version and worked out again. The *window* is the time in which sgit may have been half-way
through rewriting files. It tells those files from a person's.
"""

import math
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
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.vault import folders, notes
from pibmo_relay.sites.vault.clone import Clone
from pibmo_relay.sites.vault.sgit import REFUSED_WHOLE, Sgit, SgitStatus, seconds_left
from pibmo_relay.store.files import write_atomically
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync.locks import holding


@dataclass
class WorkCopy:
    """A locked clone in which we are `addresses`."""

    clone: Clone
    sgit: Sgit
    addresses: tuple[str, ...]
    exchange: Exchange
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
        committed = self.clone.unconfirmed()
        self._committed = set(committed)
        ids = [message_id for data in committed.values() if (message_id := folders.id_in(data))]
        if await self.exchange.replica.query(lambda q: any(map(q.snapshot.is_purged, ids))):
            await self._drop_unpushed(paths)
        elif paths and base != (server := self.clone.server_commit()):
            await self.sgit.revert(paths, server)

    async def _drop_unpushed(self, paths: set[str]) -> None:
        """A push would put a purged letter into the vault's history, even with its file gone."""
        server = self.clone.server_commit()
        await self.sgit.revert(paths, server)
        unsent = self._committed - self.clone.unconfirmed().keys()
        for address in self.addresses:
            notes.unsay_sent(self.clone, address, (p for p in unsent if "/mailroom/" in p))
        await self.sgit.move_head(server)
        self._committed -= unsent

    async def publish(self, edits: folders.VaultEdits) -> bool:
        """Make `edits`, commit them with whatever else is uncommitted in our folders, and push.

        Returns False if the vault or the folder changed meanwhile. Then refresh, and plan again.
        """
        status = await self.sgit.status()
        self._check_changes(status)
        interrupted = self.clone.record("journal") is not None
        if edits.paths:
            await self._apply(edits)
        for address, lines in edits.log.items():
            lines = [(verb, self.exchange.secrets.hide(what)) for verb, what in lines]
            notes.append_entry(
                self.clone, address, lines, self.exchange.replica.store.clock(), redo=interrupted
            )
        if edits.log or status.changes:
            summary = notes.summary([line for lines in edits.log.values() for line in lines])
            await self.sgit.commit(self._title(summary or "tasks and notes"))
        if (edits.log or status.changes or status.ahead or interrupted) and not await self._push():
            return False
        self.clone.keep("journal", None)
        notes.record_published(self.clone, self.addresses)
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

    async def _apply(self, edits: folders.VaultEdits) -> None:
        """Make the edits in the working copy, having first written down how to take them back."""
        record = [self.clone.server_commit(), sorted(self.clone.journal()[1] | edits.paths)]
        self.clone.keep("journal", record)
        await trio.to_thread.run_sync(edits.apply)
        emit("vault.written", files=len(edits.paths))
        if edits.written and (self.clone.root / ".gitignore").exists():
            seen = (await self.sgit.status()).changes.keys() | self._committed
            if hidden := sorted(edits.written.keys() - seen):
                raise self._refusal(f"has a .gitignore that hides {inert(hidden[0])}")

    def _check_changes(self, status: SgitStatus) -> None:
        """sgit commits every change in the folder, so each must be one that may leave."""
        derived = self.clone.journal()[1]
        deleted = {os.path.basename(path) for path, sign in status.changes.items() if sign == "-"}
        for path, sign in status.changes.items():
            if path in derived:
                continue
            if not folders.may_change(path, sign, self.addresses):
                raise self._refusal(
                    f"has an uncommitted change to {inert(path)}, outside our folders. "
                    "Commit it with sgit, or undo it"
                )
            # Mail that was moved by hand is in the vault already, whatever it holds.
            folder, name = path.split("/")[2], os.path.basename(path)
            moved = folder in ("inbox", "done") and name in deleted
            text = b"" if sign == "-" or moved else (self.clone.root / path).read_bytes()
            if text and (
                kind := self.exchange.secrets.find(f"{path}\n{text.decode(errors='replace')}")
            ):
                raise RelayError(
                    "credential",
                    f"{inert(self.exchange.secrets.hide(path))} in {self.clone.root} holds {kind}. "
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
            p for p in conflicts if p not in derived and not folders.is_ours(p, self.addresses)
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
            if path in map(folders.notes, self.addresses):
                merged = notes.merge_notes(merged, mine)
            elif path not in derived and mine != merged:
                folder, _, name = path.rpartition("/")
                sibling = folders.VaultEdits(self.clone.root).claim(name, folder)
                self.clone.replace(f"{folder}/{sibling}", mine)
            self.clone.replace(path, merged)
            theirs.unlink()
        await self.sgit.commit(self._title("merge"))
        emit("vault.merged", conflicts=len(conflicts))
        return True

    @contextmanager
    def _rewriting(self) -> Iterator[None]:
        """Keep the window open while sgit may rewrite files, and on record if the block fails."""
        before = self.clone.record("window")
        # File times come from a coarser clock, which can be a tick behind this one.
        since = before[0] if before else time.time() - 0.02
        self.clone.keep("window", [since, time.time() + seconds_left()])
        try:
            yield
        except BaseException as error:
            untouched = getattr(error, "code", "") in REFUSED_WHOLE and not before
            self.clone.keep("window", None if untouched else [since, time.time()])
            raise
        self.clone.keep("window", None)

    async def _undo_torn_pull(self) -> None:
        """Set back the files of an unfinished pull, which a commit would publish as ours."""
        if not (window := self.clone.record("window")):
            return
        since, until = window
        set_aside = self.clone.state_dir / "set-aside" / str(int(since))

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
                torn += [] if folders.may_change(path, sign, self.addresses) else [path]
            elif is_recent(path) and not self._is_authored(path, changes):
                # A person may have saved it in the same seconds.
                data = (self.clone.root / path).read_bytes()
                write_atomically(set_aside / path, data, mode=0o600, durable=True)
                torn.append(path)
        with self._rewriting():
            await self.sgit.revert(torn)
        if set_aside.exists():
            self.exchange.replica.store.notify(
                f"Files that changed during an interrupted pull were set back. If you edited one, "
                f"your version is in {set_aside}."
            )
        emit("vault.mended", files=len(torn))

    def _is_authored(self, path: str, changes: Collection[str]) -> bool:
        """Whether a file is whole and in our folders, or is mail that was sent from it by hand."""
        if path.endswith(".conflict") or not (self.clone.root / path).stat().st_size:
            return False
        letter = path.removeprefix("mail/mailroom/")
        copies = (f"mail/{address}/outbox/{letter}" for address in self.addresses)
        return folders.is_ours(path, self.addresses) or any(copy in changes for copy in copies)

    def _title(self, summary: str) -> str:
        return f"{notes.alias(self.addresses[0])} check-in: {summary}"

    def _refusal(self, problem: str) -> RelayError:
        return RelayError("vault_blocked", f"The vault clone {self.clone.root} {problem}.")


@asynccontextmanager
async def open_work_copy(clone: Clone, exchange: Exchange) -> AsyncIterator[WorkCopy]:
    """Wait for the clone's lock until cancelled. Raises RelayError if it is not a usable clone."""
    clone.check()
    if not (addresses := exchange.site.own_addresses):
        raise RelayError("bad_site", "No role has an address at the site. See `site add --as`.")
    clone.state_dir.mkdir(exist_ok=True)
    lock = FileLock(clone.state_dir / "lock")
    async with holding(lock, math.inf):
        assert lock.fd is not None
        yield WorkCopy(clone, Sgit(clone, lock.fd, exchange.secrets.hide), addresses, exchange)
