"""A purged message stays away, and one that was purged in time never reaches history."""

from collections.abc import Iterator

from stress.checker.branch import Branch
from stress.checker.effects import had_landed, only_moved_on
from stress.checker.files import Fact
from stress.history import SENDS, Entry, History, Violation


def stay_away(branch: Branch, history: History) -> Iterator[Violation]:
    """Nothing of it is added beside its tombstone, left at the tip, or shown to one who knows."""
    for fact, commits in branch.added_by.items():
        tombstone = Fact("purged", fact.id)
        if fact == tombstone or tombstone not in branch.added_by:
            continue
        if branch.has(fact) or any(branch.holds(tombstone, commit) for commit in commits):
            yield Violation("resurrected", f"{fact} is on the branch beside its tombstone")

    purges = {e.request.target: e for e in history.entries if _purged(e)}
    for entry in history.entries:
        outcome = entry.outcome
        shown = (*outcome.seen, *([entry.request.target] if outcome.body is not None else []))
        for purge in filter(None, map(purges.get, shown)):
            here = history.clone(purge) == history.clone(entry) and purge.end < entry.start
            fetched = outcome.fresh and only_moved_on(branch, history, entry)
            tombstone = Fact("purged", purge.request.target)
            if here or (fetched and branch.holds(tombstone, entry.before)):
                yield Violation("resurrected", f"{entry.request.role} was shown {tombstone.id}")


def stay_out_of_history(branch: Branch, history: History) -> Iterator[Violation]:
    """Unless a push that could carry it was already under way, or the member was warned."""
    sends = {e.outcome.id: e for e in history.entries if e.request.kind in SENDS}
    for purge in filter(_purged, history.entries):
        message_id = purge.request.target
        send = sends.get(message_id)
        if not send or send.request.key or message_id not in branch.ever or purge.outcome.warned:
            continue
        clone = history.clone(purge)
        if history.clone(send) != clone:
            continue
        online = [
            other
            for other in history.entries
            if other is not purge
            and not other.request.offline
            and other.start <= purge.end
            and send.start <= other.end
        ]
        busy = {*map(history.clone, online), *(history.clones[role] for role in history.agents)}
        # Where a fault was in force, a push that was given up on may land at any later time.
        alone = not history.agents and all(other.end < purge.start for other in online)
        unlanded = not had_landed(branch, history, Fact("mail", message_id), purge, at_start=True)
        unparked = alone and unlanded and purge.outcome.delivery == "pushed"
        if clone not in busy or (unparked and history.calm(send.start, purge.end)):
            yield Violation("leaked", f"{message_id} was purged in time, and is in the history")


def _purged(entry: Entry) -> bool:
    return entry.request.kind == "purge" and entry.outcome.status == "ok"
