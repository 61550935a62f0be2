"""What a delivery does next, and what goes into its next push. Nothing here does any I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pibmo_relay.store.bundles import Bundle
from pibmo_relay.sync.policy import Setback

LARGE = 256 << 10
"""Bytes. A bundle over this travels alone, and so much may go along with a write for free."""

type Step = Literal["fetch", "push", "park", "follow", "upload", "probe", "hold back", "give up"]
type Event = Literal[
    "done",
    # Of a fetch: another member is about to land all that is parked.
    "crowd",
    # Of a push. "behind" sent nothing, and "unknown" is a rejection in words that we do not know.
    "behind",
    "raced",
    "declined",
    "too large",
    "unknown",
    "failed",
    # Of parking and following.
    "leader",
    "follower",
    "hopeful",
    "not parked",
]


@dataclass(frozen=True)
class State:
    """A `setback` ends the round, and `step` then begins the next.

    `most` bounds the bundles in a push while a decline is being narrowed down. A `bare` push has
    its bundles and none of the extras, since one of those may be what the remote refused.
    """

    step: Step
    setback: Setback | None = None
    fetched: bool = False
    lost: bool = False
    parked: bool = False
    cannot_park: bool = False
    hopeful: bool = False
    uploaded: bool = False
    probed: bool = False
    bare: bool = False
    most: int | None = None


class Attempt(NamedTuple):
    """What a step was about. `again` means that our last push failed on this very tip.

    `crowd` means that the remote is known to be ours and has a leader. `retry` means that the
    bundle was held back before, and `restyled` that the probe was made as the user, or signed.
    `extras` are deletions, a binding or a claim that went along. A decline is `unsure` if its
    words could be those of an outage.
    """

    bundles: int = 1
    extras: bool = False
    large: bool = False
    can_park: bool = False
    crowd: bool = False
    again: bool = False
    retry: bool = False
    restyled: bool = False
    unsure: bool = False


def first_step(*, must_fetch: bool, crowded: bool, can_park: bool) -> State:
    """A clone that is current needs no fetch, and racing a crowd would only waste a push."""
    return State("fetch" if must_fetch else "park" if crowded and can_park else "push")


def advance(state: State, event: Event, attempt: Attempt) -> State:
    """The state after `state.step` has ended in `event`."""
    state = replace(state, setback=None)
    may_park = attempt.can_park and not state.parked
    match state.step, event:
        case "fetch", "failed":
            return replace(state, setback="stalled")
        case "fetch", _ if state.hopeful:
            return replace(state, step="follow", fetched=True)
        case "fetch", _:
            return replace(
                state, step="park" if event == "crowd" and may_park else "push", fetched=True
            )

        case "push", "done":
            return replace(state, uploaded=False)
        case "push" | "probe", "behind" | "raced":
            return _after_losing(state, event, attempt, may_park)
        case "push", "declined":
            return _after_decline(state, attempt)
        case "push", "unknown" if attempt.again or state.probed:
            return _after_decline(state, attempt)
        case "push", "too large":
            return replace(state, bare=True) if attempt.extras else _narrowed(state, attempt)
        case "probe", "done":
            probed = replace(state, step="push", probed=True)
            return probed if attempt.restyled or attempt.unsure else _narrowed(probed, attempt)
        case "probe", "declined" | "too large":
            return replace(state, step="give up")
        case "hold back", _:
            return replace(state, step="push", most=None)

        case "park", "leader" | "follower":
            leading = event == "leader"
            setback: Setback | None = "parked" if state.lost else None
            return replace(
                state, step="fetch" if leading else "follow", setback=setback, parked=True
            )
        case "park", _:
            setback = "race" if state.lost else None
            return replace(state, step="fetch", setback=setback, parked=True, cannot_park=True)
        case "follow", _:
            return replace(state, step="fetch", hopeful=event == "hopeful")
        case "upload", _:
            return replace(state, step="fetch", setback="behind", uploaded=True)
    # A push that got no verdict may have landed, and only a fetch can tell.
    return replace(state, step="fetch", setback="stalled")


def _after_losing(state: State, event: Event, attempt: Attempt, may_park: bool) -> State:
    bare = state.bare or (attempt.again and attempt.extras)
    lost = replace(state, step="fetch", lost=True, bare=bare)
    if event == "raced" and attempt.large and not (state.uploaded or attempt.again):
        return replace(lost, step="upload")
    if may_park and (event == "raced" or state.fetched or attempt.crowd):
        return replace(lost, step="park")
    if attempt.again:
        return replace(lost, setback="stalled")  # The tip has not moved, so it was no race.
    if not state.fetched:
        return replace(lost, setback="behind")
    return replace(lost, setback="race" if state.cannot_park else "outrun")


def _after_decline(state: State, attempt: Attempt) -> State:
    if attempt.extras:
        return replace(state, bare=True)
    if not (state.probed or attempt.retry):
        return replace(state, step="probe")
    return _narrowed(state, attempt)


def _narrowed(state: State, attempt: Attempt) -> State:
    if attempt.bundles > 1:
        return replace(state, most=attempt.bundles // 2)
    return replace(state, step="hold back" if attempt.bundles else "give up")


def choose(
    bundles: Iterable[Bundle],
    wanted: Collection[str],
    held: Collection[str],
    *,
    most: int | None = None,
    max_bytes: int = 0,
) -> list[Bundle]:
    """The bundles for one push: the `wanted` ones, smallest first, and other small ones with them.

    Large ones wait for the small and go one at a time. So do, last of all, those `held` back.
    """
    ordered = sorted(bundles, key=lambda one: one.size)
    due = [one for one in ordered if one.key in wanted]
    small = [one for one in due if one.size <= LARGE and one.key not in held]
    if due and not small:
        return [min(due, key=lambda one: one.key in held)]
    others = (one for one in ordered if one.key not in wanted and one.key not in held)
    chosen = [*small, *_within(others, LARGE - sum(one.size for one in small))][:most]
    return _within(chosen, max_bytes) or chosen[:1] if max_bytes else chosen


def _within(bundles: Iterable[Bundle], room: int) -> list[Bundle]:
    kept = []
    for one in bundles:
        if (room := room - one.size) < 0:
            break
        kept.append(one)
    return kept
