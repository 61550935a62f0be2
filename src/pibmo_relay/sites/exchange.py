"""One use of one route, and its tally."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Site
from pibmo_relay.model.text import inert
from pibmo_relay.sites.quarantine import Quarantine
from pibmo_relay.sites.secrets import Secrets, load_secrets
from pibmo_relay.sites.settings import Settings
from pibmo_relay.sync.replica import Replica


@dataclass
class Exchange:
    """What every step of a route needs. The tally stays true if a later step fails."""

    replica: Replica
    site: Site
    settings: Settings
    secrets: Secrets
    quarantine: Quarantine
    sent: int = 0
    received: int = 0
    problems: list[str] = field(default_factory=list)

    @classmethod
    def begin(cls, replica: Replica, site: Site) -> Self:
        settings = Settings(replica.store.state_dir)
        return cls(
            replica, site, settings, load_secrets(settings), Quarantine(replica.store, site.name)
        )

    @contextmanager
    def attempt(self, what: str, seconds: float) -> Iterator[None]:
        """Give the block `seconds`, and note its failure in place of raising it."""
        try:
            with trio.move_on_after(seconds) as scope:
                yield
            if scope.cancelled_caught:
                raise RelayError("timeout", f"{what} did not finish in {seconds:.3g} s.")
        except (RelayError, OSError) as error:
            emit("route.failed", site=self.site.name, cause=getattr(error, "code", "io"))
            self.problems.append(inert(self.secrets.hide(str(error))))
