"""Group commit: the writes that arrive while one commit is being made all go into the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store import leases
from pibmo_relay.store.changes import Change
from pibmo_relay.store.failures import explained
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.worker import Worker

# Adds one write's changes. It may be run again, and if it raises, none of them is committed.
type Plan[T] = Callable[[Transaction], T]


class Committed[T](NamedTuple):
    """What a plan returned, and the changes that it now owes the remote."""

    value: T
    owed: list[Change]


@dataclass(eq=False)
class _Write:
    plan: Plan[Any]
    outcome: Committed[Any] | Exception | None = None
    done: trio.Event = field(default_factory=trio.Event)


class Committer:
    """Gathers concurrent writes. One that is refused does not hold up the others."""

    def __init__(self, worker: Worker, nursery: trio.Nursery) -> None:
        self._worker = worker
        self._nursery = nursery
        self._waiting: list[_Write] = []
        self._running = False

    async def commit[T](self, plan: Plan[T]) -> Committed[T]:
        """Run `plan` under the commit lock, and return once its changes are on disk.

        If this is cancelled, the write is committed whole or not at all.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        write = _Write(plan)
        self._waiting.append(write)
        if not self._running:
            self._running = True
            self._nursery.start_soon(self._run)
        try:
            await write.done.wait()
        except trio.Cancelled:
            if write in self._waiting:
                self._waiting.remove(write)
            raise
        if isinstance(write.outcome, Exception):
            raise write.outcome
        assert write.outcome is not None
        return write.outcome

    async def _run(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting, []
                try:
                    await self._worker.call(partial(self._commit, group))
                except RelayError as error:
                    for write in group:
                        write.outcome = error
                for write in group:
                    write.done.set()
        finally:
            self._running = False

    def _commit(self, group: list[_Write]) -> None:
        store = self._worker.store
        with store.commit_lock():
            emit("commit.locked")
            while (tx := self._plan(group)) is None:
                pass
            if store.has_remote():
                return store.commit(tx)
            # With no branch to push to, the local ref stands for it.
            leases.upkeep(store, tx, store.clock())
            store.commit(tx)
            return leases.observe(store, tx.snapshot, store.snapshot())

    def _plan(self, group: list[_Write]) -> Transaction | None:
        """None if a plan failed halfway, so that the others must begin again without it."""
        tx = Transaction(self._worker.store.snapshot())
        for write in group:
            if isinstance(write.outcome, Exception):
                continue
            before = len(tx.asked), len(tx.files)
            try:
                with explained(self._worker.store.path):
                    write.outcome = Committed(write.plan(tx), tx.asked[before[0] :])
            except DamagedError:
                raise
            except Exception as error:  # noqa: BLE001 - It is raised again in that write's caller.
                write.outcome = error
                if (len(tx.asked), len(tx.files)) != before:
                    return None
        return tx
