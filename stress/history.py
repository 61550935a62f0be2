"""What was asked, what was answered, and when. The checker judges the store against this."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal[
    "send",
    "broadcast",
    "reply",
    "list",
    "read",
    "read-all",
    "hook",
    "wait",
    "archive",
    "purge",
    "roster",
    "retire",
    "flush",
    "task",
    "cancel",
    "take",
    "reserve",
    "release",
]
Status = Literal["ok", "failed", "unknown"]
ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
SENDS = ("send", "broadcast", "reply", "task", "cancel")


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
    """The message to act on, the role to add (`roster`) or retire, or a hook's event."""
    reply_all: bool = False
    timeout: float | None = None
    invalid: bool = False
    """Whether the right answer is a refusal."""
    via: str = ""
    """The member who repeats `role`'s keyed send from its own clone."""
    attachments: tuple[tuple[str, int], ...] = ()
    """The name and size of each."""
    paths: tuple[str, ...] = ()
    """Those to reserve or release."""
    seconds: int = 0
    """The length of a lease."""
    generation: int = 0
    """That of the lease to release."""

    def attached(self) -> list[bytes]:
        """The attachments' bytes, which follow from the body and cannot be compressed."""
        seeds = ((f"{self.body}/{name}".encode(), size) for name, size in self.attachments)
        return [hashlib.shake_128(seed).digest(size) for seed, size in seeds]


@dataclass(frozen=True)
class Outcome:
    """`ok` must have happened, `failed` must not have, and `unknown` may have."""

    status: Status
    id: str | None = None
    delivery: str | None = None
    rounds: int | None = None
    seen: tuple[str, ...] = ()
    """The unread ids that `list`, `read-all` or a hook showed."""
    unlisted: int = 0
    """How many more it counted and did not name."""
    fresh: bool = False
    """Whether it passed these off as all the unread mail on the remote."""
    warned: bool = False
    """Whether a write came with a notice, such as that the roster may be out of date."""
    body: str | None = None
    intact: bool = True
    """Whether the attachments that `read` saved were the bytes that its body implies."""
    generation: int = 0
    """That of the lease which `take` or `reserve` was granted."""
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
    before: str = ""
    """The remote branch's commit just before it began."""
    clocks: tuple[float, float] = (0, 0)
    """Unix times that no member's clock was before at its start, or past at its end."""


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
    clock: Callable[[], float] = time.monotonic
    origin: float = 0.0
    entries: list[Entry] = field(default_factory=list)
    injections: list[Injection] = field(default_factory=list)
    rewinds: list[Rewind] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    """Those that can only be seen while the run goes on."""
    views: dict[str, View] = field(default_factory=dict)
    """What each member saw after the final flush."""
    handled: set[Path] = field(default_factory=set)
    """The clones in which a person ran git, and whose checkout is therefore theirs."""
    clones: dict[str, int] = field(default_factory=dict)
    """The number of each role's clone."""
    agents: tuple[str, ...] = ()
    """The roles that use MCP and hooks, whose clones also sync between operations."""
    planted: set[str] = field(default_factory=set)
    """The commits that a fault made on the branch."""
    foreign: set[str] = field(default_factory=set)
    """The ids of another team's mail."""
    drained: bool = False
    """Whether every member ended by taking and answering tasks until none was free."""

    def now(self) -> float:
        return self.clock() - self.origin

    def restart_clock(self) -> None:
        self.origin = self.clock()

    def clone(self, entry: Entry) -> int:
        """The clone in which an operation ran."""
        return self.clones[entry.request.via or entry.request.role]

    def calm(self, start: float, end: float) -> bool:
        """Whether no fault was in force at any time in this span."""
        return not any(fault.start < end and start < fault.end for fault in self.injections)

    def save(self, path: Path) -> None:
        """Write operations and faults as JSON Lines, in the order they began."""
        events: list[Entry | Injection] = [*self.entries, *self.injections]
        with path.open("w") as file:
            for event in sorted(events, key=lambda event: event.start):
                print(json.dumps(asdict(event)), file=file)
