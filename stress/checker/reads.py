"""What members were shown."""

from collections import defaultdict
from collections.abc import Iterator

from stress.checker.branch import Branch
from stress.checker.effects import first_begun, had_landed, only_moved_on
from stress.checker.files import Fact
from stress.history import SENDS, History, Violation


def shown(branch: Branch, history: History) -> Iterator[Violation]:
    """Only their own mail, as it was sent, and none that another clone had yet to land."""
    sent_from: dict[str, set[int]] = defaultdict(set)
    for entry in history.entries:
        if entry.request.kind in SENDS:
            sent_from[entry.request.body].add(history.clone(entry))

    judged = set()
    for entry in history.entries:
        role, outcome = entry.request.role, entry.outcome
        for seen in outcome.seen:
            if (seen, role) in judged:
                continue
            judged.add((seen, role))
            mail = branch.ever.get(seen)
            if seen in history.foreign:
                yield Violation("foreign", f"{role} was shown {seen}, which is another team's")
            elif mail is None and branch.has(Fact("purged", seen)):
                continue
            elif mail is None or role not in mail.addresses("to", "cc"):
                yield Violation("bad-read", f"{role} was shown {seen}, which it was never sent")
            elif history.clone(entry) not in sent_from[mail.body] and not had_landed(
                branch, history, Fact("mail", seen), entry
            ):
                yield Violation("bad-read", f"{role} was shown {seen} before it had landed")
        target = entry.request.target
        mail = branch.ever.get(target)
        right = mail.body == outcome.body if mail else branch.has(Fact("purged", target))
        if outcome.body is not None and not right:
            yield Violation("bad-read", f"{role} read {target} with another body")
        if not outcome.intact:
            yield Violation("bad-read", f"{role} saved other bytes than were attached to {target}")


def fresh(branch: Branch, history: History) -> Iterator[Violation]:
    """An inbox that does not say that it is stale has all that was on the branch beforehand."""
    begun, never = first_begun(history), float("inf")
    for entry in history.entries:
        if entry.outcome.status == "unknown" and entry.request.kind == "read-all":
            anything = Fact("read", role=entry.request.role)
            begun[anything] = min(entry.start, begun.get(anything, never))
    inboxes: dict[str, list[tuple[float, Fact]]] = defaultdict(list)
    for fact in branch.added_by:
        # A task also leaves an inbox when another member takes it.
        if fact.what == "inbox" and not (fact.id in branch.ever and branch.ever[fact.id].is_task):
            causes = (
                fact._replace(what="read"),
                Fact("purged", fact.id),
                Fact("read", "", fact.role),
            )
            inboxes[fact.role].append((min(begun.get(cause, never) for cause in causes), fact))

    for entry in history.entries:
        role, outcome = entry.request.role, entry.outcome
        if outcome.fresh and only_moved_on(branch, history, entry):
            seen = set(outcome.seen)
            missed = [
                fact.id
                for unread_until, fact in inboxes[role]
                if unread_until > entry.end
                and fact.id not in seen
                and branch.holds(fact, entry.before)
            ]
            if len(missed) > outcome.unlisted:
                detail = f"{role}'s {entry.request.kind} at {entry.start:.3f} s missed {missed[:3]}"
                yield Violation("stale-read", detail)
