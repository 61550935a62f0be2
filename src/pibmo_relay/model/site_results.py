"""What the routes to other sites report."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pibmo_relay.model.results import Noted
from pibmo_relay.model.roster import Site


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


class SiteRoute(NamedTuple):
    """A site, this machine's `route` to it in words, and how much is `quarantined` here."""

    site: Site
    route: str | None
    quarantined: int

    def as_json(self) -> dict[str, Any]:
        names = {"name": self.site.name, "as": self.site.addresses, "peers": self.site.peers}
        return {**names, "route": self.route, "quarantined": self.quarantined}


class Quarantined(NamedTuple):
    """Something refused on arrival. `source` says where it came from; `file` holds its bytes."""

    date: str
    source: str
    reason: str
    file: str


class LaneState(NamedTuple):
    """A lane into our vault. `state` is open or revoked, and `key` is its sender's fingerprint."""

    sender: str
    to: list[str]
    state: str
    anchor: str
    key: str


@dataclass(frozen=True)
class OpenedLane(Noted):
    """A new lane, and what its sender needs. `door` is the postmaster's fingerprint.

    `token` is None if the caller chose it. Otherwise this is its only copy.
    """

    lane: LaneState
    url: str
    vault_id: str
    door: str
    token: str | None = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        place = {"url": self.url, "vault_id": self.vault_id, "door": self.door}
        return self.lane._asdict() | place | ({"token": self.token} if self.token else {})
