"""`open_relay_sync`: the relay's methods as blocking calls."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing, contextmanager
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, Concatenate

from pibmo_relay.app.relay import Relay, open_relay
from pibmo_relay.clients.engine import Engine, Handover, Job


def _blocking[**P, T](
    method: Callable[Concatenate[Relay, P], Awaitable[T]],
) -> Callable[Concatenate[SyncRelay, P], T]:
    @wraps(method)
    def on_engine(self: SyncRelay, /, *args: Any, **keywords: Any) -> Any:
        return _result(self._engine.calling(partial(method, self._relay, *args), keywords))

    return on_engine


def _blocking_stream[**P, T](
    method: Callable[Concatenate[Relay, P], AbstractAsyncContextManager[AsyncIterator[T]]],
) -> Callable[Concatenate[SyncRelay, P], AbstractContextManager[Iterator[T]]]:
    @wraps(method)
    @contextmanager
    def on_engine(self: SyncRelay, /, *args: Any, **keywords: Any) -> Iterator[Iterator[T]]:
        with _block(
            self._engine.entering(partial(method, self._relay, *args, **keywords))
        ) as items:
            yield _items(self._engine, items)

    return on_engine


class SyncRelay:
    """`Relay`, with methods that block. Any number of threads may call them at once.

    A callback such as `show` runs on the calling thread, and may use the relay. Ctrl-C cancels
    the call, and leaves the relay usable.
    """

    def __init__(self, engine: Engine, relay: Relay) -> None:
        self._engine = engine
        self._relay = relay
        self.stats = relay.stats

    # Named one by one, so that a type checker sees them. A test holds the list to Relay's.
    add_lane = _blocking(Relay.add_lane)
    add_member = _blocking(Relay.add_member)
    add_site = _blocking(Relay.add_site)
    archive = _blocking(Relay.archive)
    archive_read = _blocking(Relay.archive_read)
    ask = _blocking(Relay.ask)
    ask_back = _blocking(Relay.ask_back)
    broadcast = _blocking(Relay.broadcast)
    cancel = _blocking(Relay.cancel)
    doctor = _blocking(Relay.doctor)
    dry_run = _blocking(Relay.dry_run)
    flush = _blocking(Relay.flush)
    lanes = _blocking(Relay.lanes)
    list = _blocking(Relay.list)
    notify = _blocking(Relay.notify)
    open_lane = _blocking(Relay.open_lane)
    original = _blocking(Relay.original)
    purge = _blocking(Relay.purge)
    quarantine = _blocking(Relay.quarantine)
    read = _blocking(Relay.read)
    read_all = _blocking(Relay.read_all)
    read_many = _blocking(Relay.read_many)
    read_next = _blocking(Relay.read_next)
    read_reply = _blocking(Relay.read_reply)
    release = _blocking(Relay.release)
    remove_site = _blocking(Relay.remove_site)
    renew = _blocking(Relay.renew)
    reply = _blocking(Relay.reply)
    report = _blocking(Relay.report)
    reserve = _blocking(Relay.reserve)
    reserved = _blocking(Relay.reserved)
    retire_member = _blocking(Relay.retire_member)
    revoke_lanes = _blocking(Relay.revoke_lanes)
    save = _blocking(Relay.save)
    search = _blocking(Relay.search)
    send = _blocking(Relay.send)
    send_batch = _blocking(Relay.send_batch)
    set_roster = _blocking(Relay.set_roster)
    sites = _blocking(Relay.sites)
    status = _blocking(Relay.status)
    take = _blocking(Relay.take)
    team = _blocking(Relay.team)
    thread = _blocking(Relay.thread)
    track = _blocking(Relay.track)
    upgrade = _blocking(Relay.upgrade)
    view = _blocking(Relay.view)
    wait = _blocking(Relay.wait)
    watch = _blocking_stream(Relay.watch)
    who = _blocking(Relay.who)


def _blocking_opener[**P](
    opener: Callable[P, AbstractAsyncContextManager[Relay]],
) -> Callable[P, AbstractContextManager[SyncRelay]]:
    @wraps(opener, assigned=())
    @contextmanager
    def open_relay_sync(*args: P.args, **keywords: P.kwargs) -> Iterator[SyncRelay]:
        """`open_relay` for a plain `with` block. It takes the same arguments."""
        engine = Engine()
        with _block(engine.opening(partial(opener, *args, **keywords))) as relay:
            yield SyncRelay(engine, relay)

    return open_relay_sync


open_relay_sync = _blocking_opener(open_relay)


def _items[T](engine: Engine, items: AsyncIterator[T]) -> Iterator[T]:
    def following() -> Any:
        return _result(engine.calling(partial(anext, items, end), {}))

    end = object()
    return iter(following, end)


def _result(job: Job) -> Any:
    with job.arriving(), closing(_handovers(job)) as handovers:
        for handover in handovers:
            with handover as callback:
                if inspect.iscoroutine(returned := callback()):
                    returned.close()
                    raise TypeError("A blocking relay cannot run an async callback.")
        return job.result()


@contextmanager
def _block(job: Job) -> Iterator[Any]:
    with closing(_handovers(job)) as handovers:
        for handover in handovers:
            with handover as value:
                yield value
    job.result()


def _handovers(job: Job) -> Generator[Handover]:
    """Run `job` to its end. Interrupting or closing this cancels it, and waits until it stops."""
    posted: SimpleQueue[Handover | None] = SimpleQueue()
    job.post = posted.put
    try:
        job.start()
        while handover := posted.get():
            yield handover
    finally:
        if job.cancel():
            while posted.get():
                pass
