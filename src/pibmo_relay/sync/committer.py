"""Group commit: the writes that arrive while one commit is being made all go into the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import trio

from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.store.changes import Change
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.worker import Worker

T = TypeVar("T")

# Adds one write's changes. If it raises RelayError, it must not have added any.
Plan = Callable[[Transaction], T]


class Committed(NamedTuple, Generic[T]):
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

    async def commit(self, plan: Plan[T]) -> Committed[T]:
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
        with self._worker.store.transaction() as tx:
            for write in group:
                start = len(tx.asked)
                try:
                    value = write.plan(tx)
                except (RelayError, TypeError, AttributeError) as error:
                    # A refusal, or an argument of the wrong type: that caller's alone.
                    if isinstance(error, DamagedError) or len(tx.asked) > start:
                        raise
                    write.outcome = error
                else:
                    write.outcome = Committed(value, tx.asked[start:])
