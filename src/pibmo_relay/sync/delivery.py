"""One delivery: taking the steps that `decisions` chooses, in rounds that tenacity governs."""

from dataclasses import replace

import tenacity
import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import DamagedError
from pibmo_relay.sync.decisions import LARGE, Attempt, Event, State, advance, first_step
from pibmo_relay.sync.failures import SyncError, TransientError, UnknownError
from pibmo_relay.sync.outbox import Load
from pibmo_relay.sync.policy import Policy, pause
from pibmo_relay.sync.push_lock import PushLock
from pibmo_relay.sync.steps import Steps

_UNKNOWN_TRIES = 3


class Rounds:
    """Drives `steps` until their outbox has nothing due. `count` is how many it has begun."""

    def __init__(self, steps: Steps, policy: Policy, lock: PushLock) -> None:
        self.count = 0
        self._steps = steps
        self._policy = policy
        self._lock = lock
        self._state: State | None = None
        self._began = trio.current_time()
        self._unknowns = 0

    async def run(self) -> None:
        """Raises RelayError on giving up."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=lambda _: self._has_tried_enough(),
            wait=lambda _: self._pause(),
            sleep=trio.sleep,
            reraise=True,
        )
        try:
            await retrying(self._round)
        except DamagedError:
            await self._steps.worker.repair()
            await retrying(self._round)

    async def _round(self) -> None:
        steps, begun = self._steps, False
        while True:
            load, attempt = await steps.survey(self._state)
            if not load.due and steps.has_seen_branch():
                return
            if not await self._lock.acquire(large=load.size > LARGE):
                continue
            if not begun:
                begun, self._began, self.count = True, trio.current_time(), self.count + 1
                steps.remote.stats.rounds += 1
                emit("round.started", round=self.count)
            state = self._state or await self._first_state(load, attempt)
            state = state if load.due else replace(state, step="fetch")
            try:
                event, attempt = await self._step(state, load, attempt)
            except TransientError as error:
                event, steps.pusher.error = "failed", error
            self._unknowns += event == "failed" and isinstance(steps.pusher.error, UnknownError)
            self._state = advance(state, event, attempt)
            if self._state.setback:
                assert isinstance(steps.pusher.error, TransientError)
                raise steps.pusher.error

    async def _first_state(self, load: Load, attempt: Attempt) -> State:
        outbox = self._steps.outbox
        if outbox.goal.changes and (failure := self._lock.shared_failure()):
            raise failure
        must_fetch = load.base is None or outbox.goal.parked
        if outbox.goal.claim and not must_fetch:
            must_fetch = await self._steps.worker.call(outbox.would_be_refused) is not None
        return first_step(
            must_fetch=must_fetch, crowded=self._steps.is_crowded(), can_park=attempt.can_park
        )

    async def _step(self, state: State, load: Load, attempt: Attempt) -> tuple[Event, Attempt]:
        steps = self._steps
        await steps.sweeper.withdraw_purged(steps.upstream, load)
        match state.step:
            case "fetch":
                return await steps.fetch(state, attempt)
            case "push":
                return await steps.push(state, load, attempt)
            case "probe":
                return await steps.declines.probe(steps.upstream, attempt)
            case "park":
                return await steps.park(load), attempt
            case "follow":
                return await steps.follow(), attempt
            case "upload":
                await steps.parking.upload(steps.upstream, load.own, steps.pusher.style)
            case "hold back":
                await steps.declines.hold_back(steps.upstream, load)
            case "give up":
                assert steps.pusher.error is not None
                raise SyncError(steps.pusher.error.code, steps.pusher.error.message)
        return "done", attempt

    def _has_tried_enough(self) -> bool:
        rounds = self._policy.rounds
        if self._steps.patience.is_spent() or self._unknowns >= _UNKNOWN_TRIES:
            return True
        return bool(rounds and self.count >= rounds)

    def _pause(self) -> float:
        setback = (self._state and self._state.setback) or "stalled"
        now, random = trio.current_time(), self._steps.worker.runtime.random
        # Never sleep through the deadline: leave room for one more round.
        room = max(0.0, trio.current_effective_deadline() - now) / 2
        seconds = min(pause(setback, self.count, now - self._began, random), room)
        emit("round.waiting", setback=setback, seconds=round(seconds, 3))
        return seconds
