"""Finding out what a host has declined: every commit, our way of making them, or one bundle."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from pibmo_relay.events import emit
from pibmo_relay.store.bundles import keys_of
from pibmo_relay.store.held_back import hold_back
from pibmo_relay.store.signing import has_identity
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.decisions import Attempt, Event
from pibmo_relay.sync.failures import TransientError, wants_signature
from pibmo_relay.sync.outbox import Load, Outbox
from pibmo_relay.sync.pushing import Pusher
from pibmo_relay.sync.sweeping import Sweeper

# The limit to set if a declined push lands without its extras.
type Blame = Literal["no_binding", "sweep_apart"]


@dataclass
class Declines:
    """One delivery's search. `style` is the one that its probe was made in."""

    pusher: Pusher
    outbox: Outbox
    sweeper: Sweeper
    style: str | None = None
    _keys: set[str] = field(default_factory=set)
    _blame: Blame | None = None
    _found_one: bool = False

    def note(self, load: Load, blame: Blame | None) -> None:
        """`load` was declined, so each of its bundles must now land or be held back."""
        self.outbox.wanted |= load.keys
        self._keys, self._blame = load.keys, blame

    def note_bare_landing(self, upstream: Upstream, load: Load) -> None:
        if self._blame and self._keys == load.keys:
            self.pusher.remote.limit(upstream, **{self._blame: True})

    async def probe(self, upstream: Upstream, attempt: Attempt) -> tuple[Event, Attempt]:
        """Push a commit with no mail, made as the user would, and signed if the host asks."""
        pusher, worker = self.pusher, self.pusher.worker
        declined, before = pusher.error, pusher.style
        assert declined is not None
        if wants_signature(declined):
            pusher.style = "signed"
        elif before == "anonymous" and await worker.call(lambda: has_identity(worker.store)):
            pusher.style = "user"
        self.style = pusher.style
        push = await pusher.write(None, [], 0)
        assert push is not None
        event = await pusher.send(upstream, push, [], None)
        if event == "done":
            pusher.error = declined
        unsure = isinstance(declined, TransientError)
        return event, attempt._replace(restyled=self.style != before, unsure=unsure)

    async def hold_back(self, upstream: Upstream, load: Load) -> None:
        """The host declines this one bundle, and takes other commits."""
        if load.keys != self._keys:
            return  # The queue has changed since, so the next push must tell.
        assert self.pusher.error is not None
        remote, worker, goal = self.pusher.remote, self.pusher.worker, self.outbox.goal
        reason, contact = self.pusher.error.message, remote.contact(upstream)
        self.outbox.settle(load.keys)
        self._found_one = True
        for one in load.carried:
            remote.limit(upstream, declined=f"{contact.declined} {one.key[:12]}")
            emit("parked.declined", commit=one.key)
        for one in load.own:
            await worker.call(partial(hold_back, worker.store, one.key, reason))
            emit("delivery.held_back", key=one.key)
            if one.key not in keys_of(goal.changes) and not goal.held:
                worker.store.notify(
                    f"{one.key} is held back, and other mail goes past it. {reason}"
                )
            # If parking was refused too, it was for this message.
            contact.update(no_parking=False, max_refs=0)
            await self.sweeper.withdraw(upstream, {one.key})

    def keep_style(self, upstream: Upstream) -> None:
        """Commit in the probe's style from now on, unless a bundle was at fault."""
        if self.style and self.pusher.has_landed and not self._found_one:
            self.pusher.remote.contact(upstream).update(commit_style=self.style)
