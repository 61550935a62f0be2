"""Taking tasks and reserving paths: each is a claim that the branch decides."""

import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import trio

from pibmo_relay.app.callbacks import Callback, call_back
from pibmo_relay.app.core import Core, use_case
from pibmo_relay.app.transit import if_lost
from pibmo_relay.model.errors import NoVerdictError, RelayError, UnavailableError
from pibmo_relay.model.leases import (
    DEFAULT_SECONDS,
    MAX_PATHS,
    MAX_SECONDS,
    Claim,
    Lease,
    check_reason,
    lease_seconds,
)
from pibmo_relay.model.message import Message
from pibmo_relay.model.paths import MAX_PATH, is_sound_path
from pibmo_relay.model.results import Noted
from pibmo_relay.store import grants, leases
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import StrPath
from pibmo_relay.store.queries import Queries
lazy from pibmo_relay.app.paths import repo_path
lazy from pibmo_relay.app.work_views import Leases, reserved
lazy from pibmo_relay.mailbox import claims
lazy from pibmo_relay.mailbox.workload import held_tasks

# A clone that heard from the remote this many seconds ago is as current as a crowd allows.
_JUST_FETCHED = 1.0
# The least time between two claims of one `take` that waits.
_PAUSE = 0.25


@dataclass(frozen=True)
class Taken(Noted):
    """A task, and the lease by which this member holds it."""

    message: Message
    lease: Lease

    @property
    def id(self) -> str:
        return self.message.id

    def as_json(self) -> dict[str, Any]:
        lease = self.lease.as_json()
        return {**self.message.as_json_with_body(), "lease": lease, **self.notes_as_json()}


@dataclass(frozen=True, kw_only=True)
class Reservation(Lease, Noted):
    """A lease on paths, with `stale` and `notices`."""


class Leasing(Core):
    """A claim raises UnavailableError if it is refused, and NoVerdictError if the remote does not
    decide it. After either, the caller holds nothing. A `duration` is seconds, or like `1h30m`.
    A relative path starts at `root`, or else at the current folder.
    """

    @use_case
    async def take(
        self,
        message_id: str | None = None,
        *,
        duration: str | float = DEFAULT_SECONDS,
        wait: float = 0,
        show: Callback[Taken] | None = None,
    ) -> Taken:
        """Take a task, or the most urgent and oldest free one, waiting `wait` seconds for it.

        If `show` fails or is cancelled, the task is given back.
        """
        seconds, give_up = lease_seconds(duration), trio.current_time() + wait
        async with AsyncExitStack() as stack:
            try:
                lease = await self._take_now(message_id, seconds, current=False)
            except (UnavailableError, NoVerdictError) as error:
                if not wait:
                    raise
                await stack.enter_async_context(self.replica.watching())
                lease = await self._take_later(message_id, seconds, give_up, error)
            try:
                await stack.aclose()
                taken = await self._query(lambda q, role: self._taken(q, role, lease))
                await call_back(show, taken)
            except BaseException:
                self._give_back(lease)
                raise
        return taken

    @use_case
    async def reserve(
        self,
        paths: StrPath | Sequence[StrPath],
        *,
        duration: str | float = DEFAULT_SECONDS,
        reason: str = "",
        root: StrPath | None = None,
    ) -> Reservation:
        """Reserve all of these files and folders, or none. They need not exist."""
        seconds, wanted = lease_seconds(duration), _to_reserve(_listed(paths), root)
        check_reason(reason)
        (lease,) = await self._claim("reserve", seconds=seconds, paths=wanted, reason=reason)
        return Reservation(**vars(lease))

    async def reserved(
        self,
        paths: StrPath | Sequence[StrPath],
        *,
        root: StrPath | None = None,
        offline: bool = False,
    ) -> Leases:
        """The reservations by which other members hold any of these paths."""
        return await self.view(reserved(_listed(paths), root), offline=offline)

    @use_case
    async def release(
        self,
        targets: StrPath | Sequence[StrPath] | None,
        *,
        root: StrPath | None = None,
        generation: int | None = None,
    ) -> Leases:
        """Give back tasks and paths, or with None all that this member holds.

        A folder stands for every path in it. With `generation`, no other lease is touched.
        """
        store, named = self.replica.store, await self._own(targets, root, generation)
        on_record = await self.replica.call(lambda: leases.on_record(store.snapshot()))
        whole = [lease for lease in named if _is_whole(lease, on_record)]
        paths = [] if len(whole) == len(named) else [p for lease in named for p in lease.paths]
        for lease in whole:
            grants.drop(store, lease)
        try:
            return await self._change("release", named, paths=tuple(paths))
        except NoVerdictError, trio.Cancelled:
            for lease in whole:
                grants.abandon(store, lease)
            raise

    @use_case
    async def renew(
        self,
        targets: StrPath | Sequence[StrPath] | None = None,
        *,
        duration: str | float = DEFAULT_SECONDS,
        root: StrPath | None = None,
        generation: int | None = None,
    ) -> Leases:
        """Make leases last for `duration` from now: those named as for `release`, or all."""
        seconds = lease_seconds(duration)
        return await self._change(
            "renew", await self._own(targets, root, generation), seconds=seconds
        )

    async def _take_now(self, message_id: str | None, seconds: int, *, current: bool) -> Lease:
        store = self.replica.store
        if message_id is not None:
            task = await self._knowing_the_latest(
                lambda: self._query(lambda q, role: claims.one_task(q, role, message_id)),
                offline=False,
            )
            return (await self._claim("take", seconds=seconds, tasks=(task,)))[0]
        fetched = current
        if not (current or await self._query(self._can_skip_fetch)):
            await self._fetch_to_claim()
            fetched = True
        tried: set[str] = set()
        while True:
            try:
                tasks = await self._query(
                    lambda q, role: claims.free_tasks(q, role, store.clock(), tried)
                )
            except UnavailableError:
                if fetched:
                    raise
                await self._fetch_to_claim()
            else:
                with suppress(UnavailableError):
                    return (await self._claim("take", seconds=seconds, tasks=tuple(tasks)))[0]
                tried.update(task.id for task in tasks)
            fetched = True

    async def _take_later(
        self, message_id: str | None, seconds: int, give_up: float, error: RelayError
    ) -> Lease:
        """Try again whenever the store changes or a lease expires. Raises the last refusal."""
        replica, store, seen = self.replica, self.replica.store, None
        while (left := give_up - trio.current_time()) > 0:
            if message_id and error.code == "closed":
                break
            now = store.clock()
            held = await replica.call(lambda: leases.on_record(store.snapshot()))
            expiries = [(one.until - now).total_seconds() for one in held if one.until > now]
            with trio.move_on_after(min([left, *expiries])):
                if error.code != "nothing_free":
                    await trio.sleep(_PAUSE)
                if error.code != "no_verdict":
                    await replica.changed(seen)
            seen = await replica.call(lambda: store.snapshot().commit)
            try:
                return await self._take_now(message_id, seconds, current=True)
            except (UnavailableError, NoVerdictError) as latest:
                error = latest
        failure = replica.failure()
        raise _no_verdict(failure) if failure and error.code == "nothing_free" else error

    def _can_skip_fetch(self, q: Queries, role: str) -> bool:
        store = self.replica.store
        age = store.age("fetched")
        is_fresh = age is not None and age < _JUST_FETCHED
        return is_fresh and claims.is_crowded(q.snapshot, role, store.clock())

    async def _query[T](self, ask: Callable[[Queries, str], T]) -> T:
        return await self._look(
            lambda m: m.index.query(lambda q: ask(q, m.role(q.snapshot.roster)))
        )

    async def _fetch_to_claim(self) -> None:
        if failure := await self.replica.fetch():
            raise _no_verdict(failure)
        await self._release_abandoned()

    def _taken(self, q: Queries, role: str, lease: Lease) -> Taken:
        assert lease.task is not None
        held = held_tasks(self.replica.store, q, role)
        if others := [one.task.id for one in held if one.task and one.nonce != lease.nonce]:
            self._notifier(f"You also hold {', '.join(others[:3])}. Answer or release each task.")
        return Taken(q.find(lease.task.id), lease)

    async def _own(
        self,
        targets: StrPath | Sequence[StrPath] | None,
        root: StrPath | None,
        generation: int | None,
    ) -> list[Lease]:
        named = None if targets is None else {one: repo_path(one, root) for one in _listed(targets)}

        def find(q: Queries, role: str) -> list[Lease]:
            own = claims.own_leases(q.snapshot, role, named)
            if generation is not None and any(lease.generation != generation for lease in own):
                raise UnavailableError("not_held", f"The lease {generation} has ended.", own[0])
            return own

        if named is not None:
            with suppress(UnavailableError):
                return await self._query(find)
        await self._refresh(offline=False)
        return await self._query(find)

    async def _change(
        self, kind: Literal["renew", "release"], named: Sequence[Lease], **terms: Any
    ) -> Leases:
        generations = tuple(lease.generation for lease in named)
        return Leases(await self._claim(kind, generations=generations, **terms) if named else ())

    async def _claim(
        self, kind: Literal["take", "reserve", "renew", "release"], **terms: Any
    ) -> tuple[Lease, ...]:
        replica, store = self.replica, self.replica.store

        def allowed() -> tuple[str, float]:
            snapshot = store.snapshot()
            role = self._mailbox.role(snapshot.roster)
            if kind != "release":
                claims.check_may_claim(snapshot, role)
            return role, _lag(store)

        role, lag = await self._knowing_the_latest(lambda: replica.call(allowed), offline=False)
        timeout = replica.policy.timeout
        claim = Claim(
            kind=kind,
            role=role,
            nonce=f"{replica.runtime.random.getrandbits(128):032x}",
            deadline=store.clock() + timedelta(seconds=lag + timeout),
            seen=grants.highest_seen(store),
            **terms,
        )
        with grants.claiming(store, claim):
            try:
                verdict = await replica.decide(claim, timeout)
            except trio.Cancelled:
                replica.start(self._release_unknown)
                raise
            if verdict is None:
                raise _no_verdict(None, kind)
            # A session that renews a lease granted on another clone has taken over its upkeep.
            for lease in verdict.leases if verdict.granted and kind != "release" else ():
                grants.hold(store, lease)
            grants.forget(store, claim)
        if not verdict.granted:
            raise claims.refusal(claim, verdict)
        if kind in ("take", "reserve"):
            if_lost(lambda: self._give_back(verdict.leases[0]))
        return verdict.leases

    def _give_back(self, lease: Lease) -> None:
        grants.abandon(self.replica.store, lease)
        self.replica.start(self._release_unknown)

    async def _release_unknown(self) -> None:
        """Look for grants that no caller knows of, since this clone may not call again for long."""
        with suppress(RelayError):
            await self._fetch_to_claim()


def _no_verdict(failure: str | None, kind: str = "take") -> NoVerdictError:
    outcome = {
        "renew": "the lease may not be renewed",
        "release": "a whole lease is released at the next contact",
    }.get(kind, "you hold nothing new")
    return NoVerdictError(f"The remote gave no verdict, so {outcome}. {failure or 'Try again.'}")


def _listed(paths: StrPath | Sequence[StrPath]) -> list[str]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(path) for path in given]


def _to_reserve(given: Sequence[str], root: StrPath | None) -> tuple[str, ...]:
    if not 1 <= len(given) <= MAX_PATHS:
        raise RelayError("bad_path", f"Reserve from 1 to {MAX_PATHS} paths. A folder is one.")
    paths = []
    for typed in given:
        paths.append(path := repo_path(typed, root))
        if not is_sound_path(path):
            limit = f"UTF-8 text of at most {MAX_PATH:,} characters"
            raise RelayError("bad_path", f"The path {typed[:200]!r} must be {limit}.")
        if {"*", "?"} & {*path} and not os.path.lexists(os.path.join(root or "", typed)):
            raise RelayError("bad_path", f"{typed[:200]!r} is a glob. Name files or folders.")
    return tuple(dict.fromkeys(paths))


def _is_whole(part: Lease, on_record: Sequence[Lease]) -> bool:
    return any(one.nonce == part.nonce and {*one.paths} == {*part.paths} for one in on_record)


def _lag(store: Store) -> float:
    """Seconds by which our clock is behind the last pusher's, which may judge our claim."""
    tip = store.base().commit
    behind = store.time_of(tip) - store.clock().timestamp() if tip else 0
    return min(max(behind, 0), MAX_SECONDS)
