"""One clone with its clock, its link and its processes, and the members who work there."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from random import Random

import trio

from pibmo_relay import RelayError, open_relay
from pibmo_relay.model.errors import TimedOutError
from pibmo_relay.store.checkout import refresh_checkout
from pibmo_relay.store.clone import Store
from pibmo_relay.sync import background
from pibmo_relay.sync.runtime import Runtime
from stress.clients import Clock
from stress.clients.library import Library, outcome_of
from stress.history import Outcome, Request, View
from stress.simulator.network import Link
from stress.simulator.processes import Process, step

# Long ago, so that a file's real time is in the future of every clock, however it is skewed.
EPOCH = datetime(2005, 1, 1, tzinfo=UTC)
_LONGEST_PAUSE = 8.0
_KILLED = Outcome("unknown", reason="killed")


def true_time() -> datetime:
    return EPOCH + timedelta(seconds=trio.current_time())


class Machine:
    """Its processes run in `nursery`. `checkouts` is the share of tidyings that refresh files."""

    def __init__(self, link: Link, nursery: trio.Nursery, rng: Random) -> None:
        self.link = link
        self.store = link.clone
        self.rng = rng
        self.clock = Clock(true_time)
        self.checkouts = 0.0
        self.crash_chance = 0.0
        self.pause_chance = 0.0
        self.runtime = Runtime(
            clock=self.clock,
            random=rng,
            run_blocking=self._run_blocking,
            connect=lambda _: link,
            background=self._sync_in_background,
            maintain=self._maintain,
        )
        self._nursery = nursery
        self._processes: list[Process] = []

    def start(self, main: Callable[[], Awaitable[None]]) -> Process:
        process = Process(f"{self.store}/.git/", self._is_fatal)
        self._nursery.start_soon(process.run, main)
        self._processes = [*(one for one in self._processes if not one.ended.is_set()), process]
        return process

    def reboot(self) -> None:
        for process in self._processes:
            process.kill()

    async def poll(self) -> None:
        """What a hook does: start the background sync, and wait a little for its poll."""
        polled = trio.Event()
        self.start(partial(self._sync, polled.set))
        with trio.move_on_after(3):
            await polled.wait()

    def _sync_in_background(self, _: Path) -> None:
        step("background.started")
        self.start(self._sync)

    async def _sync(self, polled: Callable[[], None] = lambda: None) -> None:
        with suppress(RelayError):
            await background.sync(self.store, self.runtime, polled)

    def _is_fatal(self, name: str) -> bool:
        fatal = bool(self.crash_chance) and self.rng.random() < self.crash_chance
        if fatal:
            self.link.hits.update(["crash", f"crash at {name}"])
        return fatal

    async def _run_blocking[T](self, work: Callable[[], T]) -> T:
        """As a thread does, it takes time, and cannot be cancelled once it has begun."""
        await trio.lowlevel.checkpoint_if_cancelled()
        luck = self.rng.random()
        if luck < 0.1:
            await self._stall()
        step("thread.started")
        result = work()
        if luck > 0.9:
            await self._stall()
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()
        step("thread.finished")
        return result

    async def _stall(self) -> None:
        paused = self.rng.random() < self.pause_chance
        if paused:
            self.link.hits["pause"] += 1
        with trio.CancelScope(shield=True):
            await trio.sleep(self.rng.uniform(0, _LONGEST_PAUSE if paused else 0.04))

    def _maintain(self, store: Store, seconds: float) -> None:
        if self.rng.random() < self.checkouts:
            store.clock = self.clock
            refresh_checkout(store, seconds)


class Member:
    """A member's long-lived process. After a crash, its next operation starts another."""

    def __init__(self, role: str, machine: Machine, notify: Callable[[str], None]) -> None:
        self.role = role
        self.machine = machine
        self.store, self.clock, self.client = machine.store, machine.clock, self
        self._notify = notify
        self._process: Process | None = None
        self._open: tuple[Library, trio.Nursery] | RelayError | None = None
        self._changed = self._closing = trio.Event()

    async def perform(self, request: Request) -> Outcome:
        await trio.sleep(self.machine.rng.uniform(0, 0.001))
        self.machine.link.unpack()
        if request.kind == "hook":
            await self.machine.poll()
            request = Request("list", self.role, offline=True)
        action = partial(_wait, request) if request.kind == "wait" else None
        done = self.call(action or (lambda library: library.perform(request)), _KILLED)
        outcome = await outcome_of(done)
        await trio.sleep(1e-6)  # The checker orders operations by their times.
        return outcome

    async def view(self) -> View:
        view = await self.call(Library.view, None)
        assert view is not None
        return view

    async def call[T](self, action: Callable[[Library], Awaitable[T]], if_killed: T) -> T:
        """Run `action` in this member's process. Raises RelayError if that cannot start."""
        process = await self._started()
        if isinstance(self._open, RelayError):
            raise self._open
        if process.dead or self._open is None:
            return if_killed
        (library, nursery), results, done = self._open, [if_killed], trio.Event()

        async def run() -> None:
            process.enter()
            try:
                result = await action(library)
                results.append(if_killed if process.dead else result)
            finally:
                done.set()

        nursery.start_soon(run)
        await done.wait()
        return results[-1]

    async def close(self) -> None:
        if self._process:
            self._closing.set()
            await self._process.ended.wait()

    async def _started(self) -> Process:
        if self._process is None or self._process.dead or self._process.ended.is_set():
            self._open, self._changed, self._closing = None, trio.Event(), trio.Event()
            self._process = self.machine.start(partial(self._main, self._changed))
        process = self._process
        await self._changed.wait()
        return process

    async def _main(self, changed: trio.Event) -> None:
        runtime = self.machine.runtime
        try:
            async with (
                open_relay(self.store, self.role, runtime=runtime, on_notice=self._notify) as relay,
                trio.open_nursery() as nursery,
            ):
                self._open = Library(relay), nursery
                changed.set()
                await self._closing.wait()
        except RelayError as error:
            self._open = error
        finally:
            changed.set()


async def _wait(request: Request, library: Library) -> Outcome:
    async def wait() -> Outcome:
        try:
            found = await library.relay.wait(timeout=request.timeout or 0)
        except TimedOutError as error:
            return Outcome("ok", fresh=not error.stale)
        return Outcome("ok", seen=tuple(item.message.id for item in found.messages))

    return await outcome_of(wait())
