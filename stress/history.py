"""What was asked, what was answered, and when. The checker judges the store against this."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal[
    "send", "broadcast", "reply", "list", "read", "read-all", "archive", "roster", "flush"
]
Status = Literal["ok", "failed", "unknown"]
SENDS = ("send", "broadcast", "reply")


@dataclass(frozen=True)
class Request:
    """One operation. A message's body is unique to it and its keyed repeats, and identifies it."""

    kind: Kind
    role: str
    to: tuple[str, ...] = ()
    cc: tuple[str, ...] = ()
    subject: str = ""
    body: str = ""
    type: str = "info"
    priority: str = "normal"
    key: str | None = None
    offline: bool = False
    """Commit without pushing, or read without fetching."""
    target: str = ""
    """The message to read, archive or answer, or the role to add to the roster."""
    reply_all: bool = False
    timeout: float | None = None
    invalid: bool = False
    """Whether the right answer is a refusal."""


@dataclass(frozen=True)
class Outcome:
    """`ok` must have happened, `failed` must not have, and `unknown` may have."""

    status: Status
    id: str | None = None
    delivery: str | None = None
    rounds: int | None = None
    seen: tuple[str, ...] = ()
    """The ids that `list` or `read-all` showed."""
    fresh: bool = False
    """Whether `list` claimed to have fetched first."""
    body: str | None = None
    pending: int | None = None
    reason: str | None = None
    defect: str | None = None
    """Set when the way it ended is wrong in itself: a crash or a hang."""


@dataclass(frozen=True)
class Entry:
    request: Request
    outcome: Outcome
    start: float
    end: float
    tip: str
    """The remote branch's commit just after the operation returned."""
    fault: str | None = None
    """The fault aimed at this very operation, which is then not expected to succeed."""


@dataclass(frozen=True)
class Injection:
    fault: str
    start: float
    end: float
    hits: int
    """How often it took effect: pushes declined, connections cut, processes killed."""
    detail: str


@dataclass(frozen=True)
class Rewind:
    at: float
    tip: str
    """The commit that the branch was moved back from."""


@dataclass(frozen=True)
class Violation:
    rule: str
    detail: str


@dataclass(frozen=True)
class View:
    """The ids in one member's folders, as the product lists them."""

    inbox: frozenset[str]
    archive: frozenset[str]
    sent: frozenset[str]
    unread: frozenset[str]


@dataclass
class History:
    """Everything recorded in one run. Times are seconds since `origin`."""

    roles: tuple[str, ...]
    backlog: int = 0
    """How many messages the store started with."""
    origin: float = field(default_factory=time.monotonic)
    entries: list[Entry] = field(default_factory=list)
    injections: list[Injection] = field(default_factory=list)
    rewinds: list[Rewind] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    """Those that can only be seen while the run goes on."""
    views: dict[str, View] = field(default_factory=dict)
    """What each member saw after the final flush."""
    handled: set[Path] = field(default_factory=set)
    """The clones in which a person ran git, and whose checkout is therefore theirs."""

    def now(self) -> float:
        return time.monotonic() - self.origin

    def restart_clock(self) -> None:
        self.origin = time.monotonic()

    def save(self, path: Path) -> None:
        """Write operations and faults as JSON Lines, in the order they began."""
        events: list[Entry | Injection] = [*self.entries, *self.injections]
        with path.open("w") as file:
            for event in sorted(events, key=lambda event: event.start):
                print(json.dumps(asdict(event)), file=file)
