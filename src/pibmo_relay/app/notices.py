"""Getting each notice to the call that raised it, however many calls run at once.

The calls under way are a context variable, which trio copies into threads and child tasks.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
lazy import logging

from pibmo_relay.app.transit import if_lost
from pibmo_relay.events import log_to as log_to
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.results import Noted
from pibmo_relay.store.notices import keep_notice, take_notices


class Call(Noted):
    """What has been said during one call, and during the calls that it made."""

    def __init__(self) -> None:
        self.ended = False
        # Each line that only this call's result would show, with its store.
        self.unheard: dict[str, Path] = {}

    def stamp[T](self, result: T) -> T:
        if isinstance(result, Noted):
            vars(result).update(stale=self.stale, notices=self.notices)
        return result

    def keep_unheard(self) -> None:
        """Store what only the result would have shown, since there will be none."""
        for line, store in self.unheard.items():
            if line != self.stale:
                keep_notice(store, line)


_calls: ContextVar[tuple[Call, ...]] = ContextVar("calls", default=())


def _current() -> list[Call]:
    return [call for call in _calls.get() if not call.ended]


@contextmanager
def recording() -> Iterator[Call]:
    """Gather the block's notices. If it is cancelled, those that nobody heard are stored."""
    call, outer = Call(), _current()
    token = _calls.set((*outer, call))
    try:
        yield call
    except RelayError as error:
        call.stamp(error)
        raise
    except BaseException:
        if not outer:
            call.keep_unheard()
        raise
    else:
        if not outer:
            if_lost(call.keep_unheard)
    finally:
        call.ended = True
        _calls.reset(token)


class Notifier:
    """A store's `notify`. With no `listener`, a line that belongs to no call is stored."""

    def __init__(self, store: Path, listener: Callable[[str], None] | None) -> None:
        self._store = store
        self._listener = listener

    def __call__(self, line: str) -> None:
        calls = _current()
        if not calls and not self._listener:
            keep_notice(self._store, line)
        elif not calls or line not in calls[-1].notices:
            (self._listener or _log)(line)
        self.attach(line)

    def attach(self, line: str) -> None:
        """Put `line` in the results of the calls under way, without announcing it."""
        for call in _current():
            if line not in call.notices:
                call.notices += (line,)
                if not self._listener:
                    call.unheard[line] = self._store

    def stale(self, line: str) -> None:
        """Say that the calls under way answer from a copy that may be out of date."""
        for call in _current():
            call.stale = line
        self(line)

    def show_stored(self) -> None:
        for line in take_notices(self._store):
            self(line)


def _log(line: str) -> None:
    logging.getLogger("pibmo_relay").warning(line)
