"""What writes give back."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pibmo_relay.model.message import Message
from pibmo_relay.model.results import Noted
lazy from pibmo_relay.model.site_results import RouteReport

# A dataclass evaluates its annotations, and an alias puts that off.
type _Routes = Sequence[RouteReport]


@dataclass(frozen=True)
class Written(Noted):
    """A write that is on disk in a local commit.

    `delivery` is `pushed` once it is on the remote branch, `local` if there is no remote, and
    otherwise `queued`, with the `reason`. It is `refused`, with the `reason`, if what the branch
    holds has overruled it for good. `rounds` counts its own rounds of fetch and push.
    """

    delivery: Literal["pushed", "queued", "local", "refused"]
    reason: str | None
    rounds: int

    def as_json(self) -> dict[str, Any]:
        reason = {"reason": self.reason} if self.reason else {}
        return {"delivery": self.delivery, **reason, **self.notes_as_json()}


@dataclass(frozen=True)
class Sent(Written):
    """One message. A send repeated with its key gives the message that the first one made."""

    message: Message

    @property
    def id(self) -> str:
        return self.message.id

    def as_json(self) -> dict[str, Any]:
        return self.message.as_json() | super().as_json()


@dataclass(frozen=True)
class Changed(Written):
    """A write about several messages: a batch, an archiving or a purge."""

    ids: list[str]

    def as_json(self) -> dict[str, Any]:
        return {"ids": self.ids, "total": len(self.ids), **super().as_json()}


@dataclass(frozen=True)
class Flushed(Written):
    """`pending` counts what is still queued, for the branch and for this machine's routes."""

    pending: int
    routes: _Routes = ()

    def as_json(self) -> dict[str, Any]:
        routes = {"routes": [vars(route) for route in self.routes]} if self.routes else {}
        return {"pending": self.pending, **super().as_json(), **routes}


@dataclass(frozen=True)
class Rehearsed(Noted):
    """A dry run: the `files` that it wrote, and how many changes wait for the git remote."""

    pending: int
    files: list[Path]

    def as_json(self) -> dict[str, Any]:
        files = [str(path) for path in self.files]
        return {"pending": self.pending, "files": files, **self.notes_as_json()}
