"""One run of a command: its common options, its way to the store, and its two output streams."""

import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import typer
lazy import structlog
lazy import trio

from pibmo_relay.app.notices import Call, log_to
from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.text import inert
lazy from pibmo_relay.app.offline import Mailbox, has_remote, view_offline
lazy from pibmo_relay.app.relay import Policy, Relay, open_relay


class Interrupted(Exception):
    """A signal ended the command, after its git processes had been stopped."""

    def __init__(self, number: int) -> None:
        super().__init__(
            "Interrupted. Whatever was committed stays queued, and `pibmo-relay status` lists it."
        )
        self.signal = number


class Session:
    """Results go to stdout, and everything else goes to stderr."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.store: str | None = None
        self.role: str | None = None
        self.json = False
        self.quiet = False
        self.verbose = False
        self.log_format = "text"
        self._printed = False
        self._said: set[str] = set()

    def configure(self, name: str, value: str | bool) -> None:
        """Take one of the common options."""
        if value == "":
            raise typer.BadParameter("it is empty")
        if name == "log_format" and value not in ("text", "json"):
            raise typer.BadParameter(f"{value!r} is neither text nor json")
        setattr(self, name, value)
        if name in ("verbose", "log_format"):
            self.verbose = True
            _start_logging(self.log_format)

    def run[T](self, work: Callable[[Relay], Awaitable[T]], timeout: float | None = None) -> T:
        """Open the relay and run `work` on it. `timeout` bounds each delivery, in seconds."""

        async def opened() -> T:
            async with open_relay(
                self.store,
                self.role,
                policy=Policy() if timeout is None else Policy(timeout=timeout),
                on_notice=self.notice,
                progress=self.progress,
                one_shot=True,
            ) as relay:
                return await work(relay)

        return run_until_signalled(opened)

    def look[T](self, see: Callable[[Mailbox], T], offline: bool) -> T:
        """`Relay.view`, without loading an event loop when there is nothing to fetch."""
        if offline or not has_remote(self.store):
            # Damage is mended on the other path, which can fetch.
            with suppress(DamagedError):
                return view_offline(self.store, self.role, see, self.notice, self.progress)
        return self.run(lambda relay: relay.view(see, offline=offline))

    def result(self, value: object, text: str) -> None:
        """Print the outcome. A reader that has gone away does not turn it into a failure."""
        if line := self.as_json(value) if self.json else text:
            with suppress(RelayError):
                self.write(line + "\n")

    def as_json(self, value: object) -> str:
        """`value`, with the command's `stale` and `notices` so far."""
        return json.dumps(value | self.call.notes_as_json() if isinstance(value, dict) else value)

    def confirm(self, value: object, text: str) -> None:
        """As `result`, for text that only says that the work was done."""
        self.result(value, "" if self.quiet else text)

    def write(self, text: str) -> None:
        """Put `text` on stdout now. Raises RelayError if it could not all be written."""
        self._printed = True
        if sys.stdout is None:
            raise RelayError("output", "Cannot print: stdout is closed.")
        left = memoryview(text.encode(errors="backslashreplace"))
        try:
            # Under PYTHONUNBUFFERED, a write that is cut short only returns a smaller count.
            while left:
                left = left[sys.stdout.buffer.write(left) :]
            sys.stdout.flush()
        except OSError as error:
            raise RelayError("output", f"Cannot print: {error.strerror}.") from None

    def notice(self, line: str) -> None:
        """Say something on stderr, once."""
        if line not in self._said and sys.stderr is not None:
            self._said.add(line)
            with suppress(OSError):
                print(f"pibmo-relay: {inert(line)}", file=sys.stderr, flush=True)

    def fail(self, error: RelayError) -> None:
        self.notice(error.message)
        if not self._printed:
            self.result({"error": error.as_json()}, "")

    @contextmanager
    def progress(self, label: str, steps: int) -> Iterator[Callable[[], None]]:
        hidden = self.quiet or not os.isatty(2)
        with typer.progressbar(length=steps, label=label, file=sys.stderr, hidden=hidden) as bar:
            yield lambda: bar.update(1)


def current(ctx: typer.Context) -> Session:
    assert isinstance(ctx.obj, Session)
    return ctx.obj


def run_until_signalled[T](work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` under trio. A signal cancels it and raises Interrupted; a second one kills."""
    caught: list[int] = []

    async def guarded() -> T:
        token = trio.lowlevel.current_trio_token()

        def stop(number: int, _: object) -> None:
            caught.append(number)
            signal.signal(number, signal.SIG_DFL)
            token.run_sync_soon(scope.cancel)

        with trio.CancelScope() as scope:
            numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            heeded = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
            before = {number: signal.signal(number, stop) for number in heeded}
            try:
                return await work()
            finally:
                for number, handler in before.items():
                    signal.signal(number, handler)
        raise Interrupted(caught[0])

    return trio.run(guarded)


def _start_logging(form: str) -> None:
    colors = os.isatty(2) and not os.environ.get("NO_COLOR")
    renderer: structlog.typing.Processor = (
        structlog.processors.JSONRenderer()
        if form == "json"
        else structlog.dev.ConsoleRenderer(colors=colors)
    )
    stamper = structlog.processors.TimeStamper(fmt="iso")
    log_to(structlog.wrap_logger(structlog.PrintLogger(sys.stderr), [stamper, renderer]))
