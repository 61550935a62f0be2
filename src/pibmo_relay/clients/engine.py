"""A relay on a trio thread of its own, and the calls that other threads make on it."""

import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

import outcome
import trio

from pibmo_relay.app.transit import Transit, transit

# trio's worker threads inherit it, so it also marks `on_notice` and the function given to `view`.
_running: ContextVar[Engine | None] = ContextVar("running", default=None)


class Handover:
    """A value for the caller's thread. The call goes on when the caller leaves the `with` block.

    An error in the block is raised in the job. An interrupt stays with the caller.
    """

    def __init__(self, engine: Engine, value: object) -> None:
        self._engine = engine
        self._value = value
        self.error: Exception | None = None
        self.done = trio.Event()

    def __enter__(self) -> Any:
        return self._value

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or isinstance(error, Exception):
            self.error = error
            return self._engine.schedule(self.done.set)
        return False


# Takes each handover to the caller's thread, and then None once the job has ended.
type Post = Callable[[Handover | None], object]


class Job:
    """One piece of work for the engine. The caller sets `post` before it starts."""

    post: Post

    def __init__(self, engine: Engine, work: Callable[[Job], Awaitable[Any]]) -> None:
        self._engine = engine
        self._work = work
        self._scope = trio.CancelScope()
        self._spawned = False
        self._outcome: outcome.Outcome[Any] | None = None
        self._transit = Transit()
        self._context = Context()
        self._arrived: bool | None = None

    def start(self) -> None:
        if self._engine.is_calling():
            problem = "A relay cannot be used from its own `on_notice` or `view`."
            self._end(outcome.Error(RuntimeError(problem)))
        elif not self._engine.schedule(self._spawn):
            self._end(_closed())

    def cancel(self) -> bool:
        """Ask the job to stop. Returns whether there is an end for this thread to wait for."""
        if self._outcome:
            return False
        # The garbage collector may close an abandoned block on the engine's own thread.
        return self._engine.schedule(self._cancel) and not self._engine.is_calling()

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """For the block that returns the result to the caller, who has it unless the block raises.

        Nothing in here waits, so no cancellation can come between this and the caller.
        """
        arrived = False
        try:
            yield
            arrived = True
        finally:
            self._engine.schedule(partial(self._settle, arrived))

    def result(self) -> Any:
        """What the job returned or raised, once it has ended."""
        assert self._outcome is not None
        return self._outcome.unwrap()

    async def hand_over(self, value: object) -> None:
        """Give the caller's thread `value`, and wait for it without holding up other jobs."""
        handover = Handover(self._engine, value)
        self.post(handover)
        await handover.done.wait()
        if handover.error:
            raise handover.error

    def _cancel(self) -> None:
        self._scope.cancel()
        if not self._spawned:  # Ctrl-C came in the middle of `start`.
            self._end(_closed())

    def _spawn(self) -> None:
        self._spawned = True
        if self._engine.nursery:
            self._engine.nursery.start_soon(self._run)
        else:
            self._end(_closed())

    async def _run(self) -> None:
        _running.set(self._engine)
        transit.set(self._transit)
        self._context = copy_context()
        with self._scope:
            ended = await outcome.acapture(self._work, self)
        cancelled = isinstance(ended, outcome.Error) and isinstance(ended.error, trio.Cancelled)
        self._end(_closed() if cancelled else ended)
        if self._arrived is not None:  # A second cancellation kept the caller from waiting.
            self._settle(self._arrived)

    def _settle(self, arrived: bool) -> None:
        self._arrived = arrived
        if isinstance(self._outcome, outcome.Value):
            for action in self._transit.if_arrived if arrived else self._transit.if_lost:
                # Another thread may have closed the relay, and an error here would end the loop.
                with suppress(RuntimeError, OSError):
                    self._context.run(action)

    def _end(self, ended: outcome.Outcome[Any]) -> None:
        self._outcome = ended
        self.post(None)


class Engine:
    """The thread. Its first job is `opening`, and it ends with that job."""

    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None
        tokens: SimpleQueue[trio.lowlevel.TrioToken] = SimpleQueue()

        async def serve() -> None:
            async with trio.open_nursery() as self.nursery:
                tokens.put(trio.lowlevel.current_trio_token())
                await trio.sleep_forever()

        # A store survives a kill, so a relay that is never closed need not keep the program alive.
        self._thread = threading.Thread(
            target=trio.run, args=[serve], name="pibmo-relay", daemon=True
        )
        self._thread.start()
        self._token = tokens.get()

    def opening(self, opener: Callable[[], AbstractAsyncContextManager[Any]]) -> Job:
        """Hands over the open relay. When the caller is done, other jobs are cancelled first."""

        async def work(job: Job) -> None:
            outermost, self.nursery = self.nursery, None
            assert outermost is not None
            try:
                async with opener() as relay:
                    async with trio.open_nursery() as jobs:
                        self.nursery = jobs
                        left = await outcome.acapture(job.hand_over, relay)
                        self.nursery = None
                        jobs.cancel_scope.cancel()
                    # Out here, so that the nursery does not wrap the caller's error in a group.
                    left.unwrap()
            finally:
                outermost.cancel_scope.cancel()

        return Job(self, work)

    def entering(self, method: Callable[[], AbstractAsyncContextManager[Any]]) -> Job:
        """Hands over the value of an `async with` block, which lasts until the caller is done."""

        async def work(job: Job) -> None:
            async with method() as value:
                await job.hand_over(value)

        return Job(self, work)

    def calling(self, method: Callable[..., Awaitable[Any]], keywords: Mapping[str, Any]) -> Job:
        """Awaits `method`, and hands over each use of a callback as a function of no arguments."""

        def work(job: Job) -> Awaitable[Any]:
            def forward(callback: Callable[[Any], object], value: object) -> Awaitable[None]:
                return job.hand_over(partial(callback, value))

            callbacks = {
                name: partial(forward, value)
                for name, value in keywords.items()
                if value is not None and is_callback(name)
            }
            return method(**{**keywords, **callbacks})

        return Job(self, work)

    def schedule(self, action: Callable[[], object]) -> bool:
        """Run `action` on the engine's thread soon. Returns False if that no longer runs."""
        # It also stops, without trio's knowing, in a forked child and as the interpreter exits.
        if self._thread.is_alive() and not sys.is_finalizing():
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(action)
                return True
        return False

    def is_calling(self) -> bool:
        """Whether the engine itself is waiting for the code that asks."""
        return _running.get() is self


def is_callback(keyword: str) -> bool:
    return keyword == "show" or keyword.startswith("on_")


def _closed() -> outcome.Error:
    # No RelayError, which promises that nothing was committed.
    return outcome.Error(RuntimeError("The relay is closed."))
