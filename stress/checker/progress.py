"""A product that crashes, refuses or queues everything loses no mail, and must not pass."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from stress.checker.branch import Branch
from stress.checker.effects import effects, had_landed
from stress.checker.files import Fact
from stress.checker.leases import REFUSALS, refusal
from stress.history import SENDS, Entry, History, Violation

MUST_SUCCEED = 0.95
"""The share of valid operations, leaving out those that a fault was aimed at."""
MUST_BE_PUSHED = 0.8
"""The share of sends that asked for a push while no fault was in force."""
DELIVERIES = 3
"""How many of a clone's deliveries in a row, with no fault in force, may leave a write behind."""


def answers(branch: Branch, history: History) -> Iterator[Violation]:
    """Nothing crashed or hung, and nearly everything that could succeed did."""
    for entry in history.entries:
        request, outcome = entry.request, entry.outcome
        if outcome.defect:
            yield Violation("defect", f"{request.kind} at {entry.start:.3f} s: {outcome.defect}")
        if request.invalid and outcome.status == "ok":
            yield Violation("accepted", f"the invalid send {request.body.split()[0]}")

    ids = {e.request.body: e.outcome.id for e in history.entries if e.request.key and e.outcome.id}
    valid = [
        entry
        for entry in history.entries
        if not entry.request.invalid
        and entry.fault is None
        # A claim cannot be queued, so under a fault no verdict is a fair answer.
        and (refusal(entry) != "no_verdict" or history.calm(entry.start, entry.end))
        and not _is_too_early(branch, entry)
        and not branch.has(Fact("purged", ids.get(entry.request.body) or entry.request.target))
    ]
    failed = [e for e in valid if e.outcome.status != "ok" and refusal(e) not in REFUSALS]
    if not valid or len(failed) > len(valid) * (1 - MUST_SUCCEED):
        example = f", such as {failed[0].outcome.reason}" if failed else ""
        yield Violation("unavailable", f"{len(failed)} of {len(valid)} operations failed{example}")
    calm = [
        entry.outcome.delivery
        for entry in valid
        if entry.request.kind in SENDS
        and not entry.request.offline
        and history.calm(entry.start, entry.end)
    ]
    if calm.count("pushed") < int(len(calm) * MUST_BE_PUSHED):
        detail = f"only {calm.count('pushed')} of {len(calm)} sends were pushed, with no fault"
        yield Violation("unavailable", detail)


def _is_too_early(branch: Branch, entry: Entry) -> bool:
    """A `take` cannot find a task that its sender has only queued."""
    unfound = entry.request.kind == "take" and refusal(entry) == "not_found"
    return unfound and not branch.holds(Fact("mail", entry.request.target), entry.before)


def _is_repeat(branch: Branch, entry: Entry) -> bool:
    """A keyed send whose message has landed writes nothing, so it makes no push."""
    keyed = entry.request.key and entry.outcome.id
    return bool(keyed) and all(branch.had(fact, entry.before) for fact in effects(entry))


def queues_drain(branch: Branch, history: History) -> Iterator[Violation]:
    """Once faults end, what is queued lands within a few of its clone's deliveries."""
    deliveries: dict[int, list[Entry]] = defaultdict(list)
    for entry in sorted(history.entries, key=lambda entry: entry.start):
        tried = entry.outcome.delivery and not entry.request.offline
        if tried and history.calm(entry.start, entry.end) and not _is_repeat(branch, entry):
            deliveries[history.clone(entry)].append(entry)
    about: dict[tuple[int, str], list[tuple[float, Fact]]] = defaultdict(list)
    for entry in history.entries:
        for fact in effects(entry):
            about[history.clone(entry), fact.id].append((entry.start, fact))

    for entry in history.entries:
        facts = effects(entry) if entry.outcome.delivery == "queued" else []
        if not facts or (facts[0].what != "purged" and branch.has(Fact("purged", facts[0].id))):
            continue
        # All that a clone has queued about one message is held back together.
        waiting = (
            start
            for start, fact in about[history.clone(entry), facts[0].id]
            if start < entry.start and not had_landed(branch, history, fact, entry, at_start=True)
        )
        since = min(waiting, default=entry.start)
        later, last, tries = deliveries[history.clone(entry)], entry, 0
        for attempt in later[bisect_left(later, entry.end, key=lambda other: other.start) :]:
            # What a host has declined is held back until the next `flush`.
            carries = attempt.request.kind == "flush" or history.calm(since, attempt.end)
            if carries and attempt.start >= last.end:
                last, tries = attempt, tries + 1
                if had_landed(branch, history, facts[0], attempt):
                    break
                if tries == DELIVERIES:
                    yield Violation("stalled", f"{facts[0]} was still queued at {last.end:.3f} s")
                    break
