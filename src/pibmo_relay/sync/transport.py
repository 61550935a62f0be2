"""The three things that are asked of a remote, and how long silence is put up with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import trio

from pibmo_relay.store.objects import Oid
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import SyncError

# Buffers on the way can swallow this much, which then drains at the link's own pace, unseen.
_BUFFERED = 4 << 20
_SLOWEST = 8 << 10


@dataclass
class Flow:
    """The signs of life of one call. `scope` is cancelled after too many seconds without any.

    That is `at_first` until the remote has answered, and then `silence`. `upload` is how many
    bytes are to be sent. `on_data` is called as a download comes in, and `on_percent`
    when git says how far it has got.
    """

    at_first: float
    silence: float
    upload: int = 0
    on_data: Callable[[Flow], None] | None = None
    on_percent: Callable[[int], None] | None = None
    answered: bool = False
    finished: bool = False
    received: int = 0

    def __post_init__(self) -> None:
        self.scope = trio.move_on_at(trio.current_time() + self.at_first)

    def heard(self, received: int = 0) -> None:
        """The remote has said something, or sent this many bytes of a download."""
        self.answered = True
        self.received += received
        draining = min(self.upload + self.received, _BUFFERED) / _SLOWEST
        self.scope.deadline = trio.current_time() + self.silence + draining
        if received and self.on_data:
            self.on_data(self)


@dataclass
class Patience:
    """One caller's limits on silence, in seconds: `at_first`, and once the remote has answered.

    `flow` is its latest call. `waiting` says that it waits for another's download.
    """

    at_first: float
    silence: float
    flow: Flow | None = None
    waiting: bool = False

    def begin(self, upload: int = 0) -> Flow:
        self.flow = Flow(self.at_first, self.silence, upload)
        return self.flow

    def is_spent(self) -> bool:
        """Whether a remote that had only just been silent is so still."""
        unanswered = self.flow is not None and not (self.flow.answered or self.flow.finished)
        return unanswered and self.at_first < self.silence


class Update(NamedTuple):
    """One ref of a push: a compare-and-swap from `old` to `new`, where None means absent.

    With neither, the ref is deleted wherever it is.
    """

    ref: str
    new: Oid | None
    old: Oid | None = None


class PushReport(NamedTuple):
    """The refs that were `refused`, and all the remote's refs as they were before the push."""

    refused: dict[str, SyncError]
    advertised: dict[str, Oid]


class Transport(Protocol):
    """One clone's line to remotes. A call that gets no verdict raises RelayError."""

    async def list_refs(
        self, upstream: Upstream, patterns: Sequence[str], flow: Flow
    ) -> dict[str, Oid]:
        """The refs that match: each pattern is a whole name, or ends in `*`."""

    async def fetch(
        self, upstream: Upstream, refspecs: Sequence[str], flow: Flow, *, depth: int | None = None
    ) -> None:
        """Download `+source:target` refspecs, or nothing at all if an exact source is missing."""

    async def push(
        self, upstream: Upstream, updates: Sequence[Update], flow: Flow, *, atomic: bool
    ) -> PushReport:
        """If an `atomic` push is refused, every ref is, and with the same error."""

    async def reset(self) -> None:
        """Make the next call connect afresh."""
