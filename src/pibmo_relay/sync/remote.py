"""The remote as one clone sees it: each call counted, bounded by silence, and learned from."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.store import fetches, refs, replay
from pibmo_relay.store.bundles import Bundle
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.fetches import LEADER, Refs, is_parked_name
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.parked import read_parked
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import LoginError, SilentError, SyncError, TransientError
from pibmo_relay.sync.policy import hook_interval, silence_limit
from pibmo_relay.sync.transport import Flow, Patience, PushReport, Update
from pibmo_relay.sync.worker import Worker
lazy from pibmo_relay.sync.downloads import LONG_TRANSFER, downloading, hand_over

_LIMITS_LAST = 3600.0
# For so long after a silence, a write waits only so long for the first sign of life.
_SILENCE_LASTS = 60.0
_HASTY = 2.2
_BRANCH_MOVES = 4
# A leader whose commit is older than this has gone.
_LEADER_LASTS = 30.0


@dataclass
class Stats:
    """What a relay has done on the network since it was opened."""

    fetches: int = 0
    pushes: int = 0
    listings: int = 0
    rounds: int = 0


class Parked(NamedTuple):
    """The parked refs as fetched, what each has that the branch lacks, and whether one leads."""

    refs: dict[str, Oid]
    bundles: dict[str, Bundle]
    has_leader: bool = False


def parked_family(upstream: Upstream) -> str:
    return f"refs/relay/parked/{upstream.branch}"


def own_refs(upstream: Upstream, listed: Mapping[str, Oid]) -> Refs:
    """Of all that a remote has listed, the branch and its parked refs."""
    names = {ref.removeprefix(f"{parked_family(upstream)}/"): oid for ref, oid in listed.items()}
    parked = {name: oid for name, oid in names.items() if is_parked_name(name)}
    return Refs(listed.get(f"refs/heads/{upstream.branch}"), parked)


class Remote:
    def __init__(
        self, worker: Worker, stats: Stats, before_push: Callable[[], None] = lambda: None
    ) -> None:
        self.before_push = before_push
        self._transport = worker.runtime.connect(worker.store.path)
        self._worker = worker
        self._store = worker.store
        self.stats = stats

    def now(self) -> float:
        return self._store.clock().timestamp()

    def contact(self, upstream: Upstream) -> Contact:
        """What is known of this address. A limit is tried again after a while."""
        contact = Contact(self._store.path, upstream.url, upstream.push_url)
        if contact.limited_at and abs(self.now() - contact.limited_at) > _LIMITS_LAST:
            contact.forget_limits()
        return contact

    def limit(self, upstream: Upstream, **limits: object) -> None:
        self.contact(upstream).update(limited_at=self.now(), **limits)

    def patience(self, upstream: Upstream, timeout: float, *, hasty: bool) -> Patience:
        """A `hasty` caller gives little time to a remote that has only just been silent."""
        silence = silence_limit(timeout)
        short = hasty and self._was_silent(upstream)
        return Patience(min(silence, _HASTY) if short else silence, silence)

    async def out_of_time(
        self, upstream: Upstream, patience: Patience, *, reading: bool = False
    ) -> str | None:
        """A caller's deadline has cut its call short. Says so if the transfer goes on."""
        flow = patience.flow
        if patience.waiting:
            return "A long download is under way, and goes on in the background."
        if flow is None or flow.finished:
            return None
        moving = flow.answered and (reading or flow.received or flow.upload > LONG_TRANSFER)
        hand_over(self._store, flow)
        # A link can be slow to answer at all, and a reader would then never catch up.
        if moving or (reading and not self._was_silent(upstream)):
            self._worker.runtime.background(self._store.path)
        if not moving:
            await self._transport.reset()
            if not flow.answered and flow.at_first == flow.silence:
                self.contact(upstream).update(silent_at=self.now())
            return None
        transfer = "upload" if flow.upload else "download"
        return f"The link is slow, and the {transfer} goes on in the background."

    async def list(self, upstream: Upstream, patience: Patience, *patterns: str) -> dict[str, Oid]:
        self.stats.listings += 1
        flow = patience.begin()
        listed = await self._read(
            upstream, flow, lambda: self._transport.list_refs(upstream, patterns, flow)
        )
        emit("listing.finished")
        return listed

    async def list_refs(self, upstream: Upstream, patience: Patience) -> Refs:
        patterns = (f"refs/heads/{upstream.branch}", f"{parked_family(upstream)}/*")
        return own_refs(upstream, await self.list(upstream, patience, *patterns))

    async def fetch(
        self, upstream: Upstream, patience: Patience, *, parked: bool = False
    ) -> Parked:
        """Rebase on the branch, following it if it has moved, and read the `parked` refs."""
        for _ in range(_BRANCH_MOVES):
            found, now = await self._fetch(upstream, patience, parked)
            if now is None or now.branch == upstream.branch:
                return found
            upstream = now
        raise SyncError("branch_moved", "team.json on each branch names another branch.")

    async def download(
        self,
        upstream: Upstream,
        flow: Flow,
        namespace: str,
        *,
        parked: bool = False,
        depth: int | None = None,
    ) -> None:
        """Fetch the branch to `<namespace>/tip`, and parked refs to `<namespace>/parked/`."""
        self.stats.fetches += 1
        emit("fetch.started", upstream=str(upstream))
        refspecs = [f"+refs/heads/{upstream.branch}:{namespace}/tip"]
        refspecs += [f"+{parked_family(upstream)}/*:{namespace}/parked/*"] if parked else []
        try:
            await self._read(
                upstream, flow, lambda: self._transport.fetch(upstream, refspecs, flow, depth=depth)
            )
        except TransientError as error:
            fetches.forget_named(self._store, error.message)
            raise
        emit("fetch.finished")

    async def push(
        self,
        upstream: Upstream,
        patience: Patience,
        updates: Sequence[Update],
        *,
        size: int = 0,
        atomic: bool = False,
    ) -> PushReport:
        self.stats.pushes += 1
        emit("push.started", ref=updates[0].ref, refs=len(updates))
        flow = patience.begin(size)
        report = await self._call(
            upstream,
            f"The push to {upstream}",
            flow,
            lambda: self._transport.push(upstream, updates, flow, atomic=atomic),
        )
        if updates[0].ref not in report.refused:
            emit("push.finished", ref=updates[0].ref)
        return report

    def seen_twice(self, upstream: Upstream, parked: Mapping[str, Oid]) -> bool:
        """Note the parked refs. True if one was there last time too: its sender has gone."""
        contact = self.contact(upstream)
        names = {name[:12] for name in parked} - set(contact.declined.split())
        earlier = set(contact.parked.split())
        contact.update(parked=" ".join(sorted(names)))
        return bool(names & earlier - {LEADER}) and not contact.no_parking

    def _was_silent(self, upstream: Upstream) -> bool:
        return abs(self.now() - self.contact(upstream).silent_at) < _SILENCE_LASTS

    async def _fetch(
        self, upstream: Upstream, patience: Patience, parked: bool
    ) -> tuple[Parked, Upstream | None]:
        store = self._store

        def take() -> tuple[Parked, Upstream | None]:
            found = fetches.read_fetched(store, namespace)
            try:
                replay.take_fetched(store, upstream, found.tip, before)
            except RelayError as error:
                self.contact(upstream).update(trusted=False, read_failure=error.message)
                raise
            contact, members = self.contact(upstream), store.snapshot().roster.addressable
            # Any team may be the first to push to an empty remote.
            trusted = bool(found.tip) and (contact.trusted or upstream.url == upstream.push_url)
            if contact.push_failure and not store.queued():
                contact.update(push_failure="")
            contact.update(
                trusted=trusted, branch=upstream.branch, hook_interval=hook_interval(len(members))
            )
            return self._read_parked(found.parked), store.upstream()

        async with downloading(store, patience) as flow:
            before = await self._worker.call(lambda: store.ref(refs.BASE))
            with fetches.namespace(store) as namespace:
                await self.download(upstream, flow, namespace, parked=parked)
                return await self._worker.call(take)

    def _read_parked(self, found: dict[str, Oid]) -> Parked:
        bundles = (
            read_parked(self._store, name, oid) for name, oid in found.items() if name != LEADER
        )
        leader = found.get(LEADER)
        age = self.now() - self._store.time_of(leader) if leader else _LEADER_LASTS
        return Parked(
            found,
            {one.key: one for one in bundles if one.changes or one.claims},
            age < _LEADER_LASTS,
        )

    async def _read[T](self, upstream: Upstream, flow: Flow, call: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await self._call(upstream, f"Fetching {upstream}", flow, call)
        except RelayError as error:
            refused_at = self.now() if isinstance(error, LoginError) else 0
            if upstream.remote:
                self.contact(upstream).update(
                    read_failure=error.message, login_refused_at=refused_at
                )
            raise
        if upstream.remote:
            self.contact(upstream).update(read_failure="", login_refused_at=0, silent_at=0)
        return result

    async def _call[T](
        self, upstream: Upstream, action: str, flow: Flow, call: Callable[[], Awaitable[T]]
    ) -> T:
        try:
            with flow.scope:
                result = await call()
                flow.finished = True
                return result
        except RelayError as error:
            flow.finished = True
            if isinstance(error, LoginError):
                await self._transport.reset()
            raise
        await self._transport.reset()
        if not flow.answered and flow.at_first == flow.silence and upstream.remote:
            self.contact(upstream).update(silent_at=self.now())
        seconds = flow.silence if flow.answered else flow.at_first
        raise SilentError("remote_silent", f"{action} got no answer in {seconds:g} s.")
