"""Parking: leaving pending mail on the remote for the next winner of the branch to land."""

import re
from dataclasses import dataclass

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.store.changes import additions, describe
from pibmo_relay.store.clone import Store
from pibmo_relay.store.commits import write_commit
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync.failures import DeclinedError, SyncError
from pibmo_relay.sync.replay import Rebased
from pibmo_relay.sync.transport import Transport
from pibmo_relay.sync.worker import Worker

# A host that refused custom refs, or their deletion, is asked again after this many seconds.
_REFUSAL_LASTS = 3600.0
# Everyone downloads every parked ref on every fetch, so they must stay few and small.
_MAX_REFS = 500
_MAX_FILES = 5000


@dataclass
class Seat:
    """A commit that a delivery has parked, how long that took, and whether the turn is its own."""

    commit: Oid
    took: float
    has_turn: bool


class Parking:
    """One relay's view of the parked refs. It is only an optimisation, so nothing here raises
    for a remote that says no."""

    def __init__(self, worker: Worker, enabled: bool) -> None:
        self._worker = worker
        self._enabled = enabled
        self._parked: set[Entry] = set()
        self._refs = 0

    def observe(self, rebased: Rebased) -> None:
        self._parked = set().union(*rebased.waiting.values())
        self._refs = len(rebased.waiting) + len(rebased.spent)

    async def park(self, transport: Transport) -> Seat | None:
        """Park the pending files that are not parked yet. None if there are none, or it failed."""
        if not self._enabled or self._refs >= _MAX_REFS or self._refused():
            return None
        commit, entries = await self._worker.call(lambda: self._write(self._worker.store))
        if commit is None:
            return None
        started = trio.current_time()
        try:
            has_turn = await transport.park(commit)
        except SyncError as error:
            self._note(error)
            return None
        emit("park.finished", commit=str(commit), files=len(entries), has_turn=has_turn)
        self._parked |= entries
        return Seat(commit, trio.current_time() - started, has_turn)

    async def take_turn(self, transport: Transport, seat: Seat) -> bool:
        seat.has_turn = await transport.take_turn(seat.commit)
        return seat.has_turn

    async def sweep(self, transport: Transport, names: list[str]) -> None:
        """Delete parked refs whose files are on the branch."""
        if not self._refused():
            try:
                await transport.unpark(names[-_MAX_REFS:])
            except RelayError as error:
                self._note(error)

    def _write(self, store: Store) -> tuple[Oid | None, set[Entry]]:
        """A parentless commit of what needs parking, if anything does, and its files."""
        with store.commit_lock():
            pending = additions(store.base(), store.snapshot())
            adds = [add for add in pending if add.entry not in self._parked]
            if len(adds) > _MAX_FILES:
                return None, set()
            files = {add.entry.path: add.content for add in adds}
            summary = f"Park {describe(adds)}"
            commit = write_commit(store.objects, None, files, [], summary) if files else None
        return commit, {add.entry for add in adds}

    def _refused(self) -> bool:
        age = self._worker.store.age("parking-refused")
        return age is not None and age < _REFUSAL_LASTS

    def _note(self, error: RelayError) -> None:
        emit("park.failed", cause=error.code)
        # An outage says nothing about custom refs. A sandbox's proxy refuses them with HTTP 403.
        if isinstance(error, DeclinedError) or re.search("(error:|HTTP) 403", error.message):
            self._worker.store.touch("parking-refused")
