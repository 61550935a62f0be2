"""What the routes to other sites report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RouteReport:
    """What one flush did for one site. Counts are of letters: one for each message and peer.

    Unsent mail is `pending` if this machine has the route, and otherwise waits `elsewhere`.
    """

    site: str
    sent: int = 0
    received: int = 0
    pending: int = 0
    elsewhere: int = 0
    error: str | None = None


@dataclass(frozen=True)
class TaskFile:
    """A task file of one of our addresses. `state` is open or blocked; `name` is the file's."""

    site: str
    address: str
    state: str
    name: str
    title: str | None
    priority: str | None
    blocked_on: str | None
