"""Writing and sending one delivery's pushes to the branch, and reading how each went."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pibmo_relay.events import emit
from pibmo_relay.model.leases import Claim
from pibmo_relay.store import replay
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.pushes import Push, write_push
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync import failures
from pibmo_relay.sync.decisions import Event
from pibmo_relay.sync.failures import DeclinedError, SyncError, TransientError
from pibmo_relay.sync.outbox import Load
from pibmo_relay.sync.remote import Remote, own_refs
from pibmo_relay.sync.transport import Patience, Update
from pibmo_relay.sync.worker import Worker

_WORTH_HALVING = 64 << 10

_EVENTS: dict[type[SyncError], Event] = {
    failures.BehindError: "behind",
    failures.RaceError: "raced",
    failures.TooLargeError: "too large",
    failures.DeclinedError: "declined",
    failures.UnknownError: "unknown",
}


@dataclass
class Pusher:
    """`error` is the delivery's last, and `parked` the parked refs that its last push was shown."""

    worker: Worker
    remote: Remote
    patience: Patience
    style: str = "anonymous"
    error: SyncError | None = None
    has_landed: bool = False
    parked: dict[str, Oid] = field(default_factory=dict)
    _failed_on: list[Oid | None] = field(default_factory=list)
    _divisible: bool = False
    _binds: bool = False

    def has_failed_on(self, tip: Oid | None) -> bool:
        return tip in self._failed_on

    async def write(self, load: Load | None, claims: Sequence[Claim], binding: int) -> Push | None:
        """With no `load`, a probe."""
        keys, carried = ({one.key for one in load.own}, load.carried) if load else (set(), [])
        return await self.worker.call(
            lambda: write_push(
                self.worker.store,
                keys,
                carried,
                claims,
                style=self.style,
                random=self.worker.runtime.random,
                probe=load is None,
                binding=binding,
            )
        )

    async def send(
        self, upstream: Upstream, push: Push, sweeps: Sequence[Update], load: Load | None
    ) -> Event:
        """Move the branch and delete `sweeps`, together or not at all."""
        size, branch = (
            load.size if load else 0,
            Update(f"refs/heads/{upstream.branch}", push.commit, push.parent),
        )
        self._divisible = bool(load and len(load.own) > 1 and size > _WORTH_HALVING)
        self._binds, self.parked = push.binds, {}
        self.remote.before_push()
        try:
            report = await self.remote.push(
                upstream, self.patience, [branch, *sweeps], size=size, atomic=bool(sweeps)
            )
        except SyncError as failure:
            forbidden = bool(sweeps) and failures.refuses_refs(failure)
            if not (forbidden or isinstance(failure, DeclinedError | TransientError)):
                raise
            self.error = failure
            self.halve(upstream)
            return (
                "failed"
                if isinstance(failure, TransientError)
                else _EVENTS.get(type(failure), "declined")
            )
        self.parked = own_refs(upstream, report.advertised).parked
        if error := report.refused.get(branch.ref):
            return self._refused(upstream, push, error)
        await self.worker.call(lambda: replay.take_pushed(self.worker.store, upstream, push))
        self.has_landed, self._binds, self._divisible = True, False, False
        self.remote.contact(upstream).update(
            trusted=True, read_failure="", silent_at=0, login_refused_at=0
        )
        return "done"

    def halve(self, upstream: Upstream) -> None:
        """The last push broke off or was too large, so have the next ones hold less."""
        flow = self.patience.flow
        if flow and flow.answered and flow.upload and self._divisible:
            self.remote.limit(upstream, max_bytes=flow.upload // 2)
        if flow and flow.answered and self._binds:
            self.remote.limit(upstream, no_binding=True)

    def _refused(self, upstream: Upstream, push: Push, error: SyncError) -> Event:
        self.error, event = error, _EVENTS.get(type(error), "failed")
        again, self._failed_on = self.has_failed_on(push.parent), [push.parent]
        if event in ("behind", "raced"):
            emit("round.lost", stalled=again)
        if event == "raced" and push.parent:
            self.remote.contact(upstream).update(trusted=True)  # It was at our base just now.
        if event == "raced" and again:
            error.message += (
                f" The branch has not moved, so refs/heads/{upstream.branch}.lock may be left "
                "over on the remote. Its owner can remove it if no push is running."
            )
        if event in ("too large", "failed"):
            self.halve(upstream)
        return event
