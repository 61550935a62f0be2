"""What an operation means, for the rules to share."""

from stress.checker.branch import Branch
from stress.checker.files import Fact
from stress.history import Entry, History


def effects(entry: Entry) -> list[Fact]:
    """What an operation adds to the store if it happens. The first is what it is for."""
    request, outcome = entry.request, entry.outcome
    read = Fact("read", request.target, request.role)
    mail = [Fact("mail", outcome.id)] if outcome.id else []
    return {
        "send": mail,
        "broadcast": mail,
        "task": mail,
        "cancel": mail,
        "reply": [*mail, read],
        "read": [read],
        "read-all": [Fact("read", seen, request.role) for seen in outcome.seen],
        "archive": [Fact("archived", request.target, request.role), read],
        "purge": [Fact("purged", request.target)],
        "roster": [Fact("member", role=request.target)],
        "retire": [Fact("retired", role=request.target)],
    }.get(request.kind, [])


def first_begun(history: History) -> dict[Fact, float]:
    """The earliest moment at which each fact can have been in any clone."""
    begun: dict[Fact, float] = {}
    for entry in history.entries:
        for fact in effects(entry) if entry.outcome.status != "failed" else ():
            begun[fact] = min(entry.start, begun.get(fact, entry.start))
    return begun


def had_landed(
    branch: Branch, history: History, fact: Fact, entry: Entry, *, at_start: bool = False
) -> bool:
    """Whether `fact` had been on the branch by the end of `entry`, even if it was then rewound."""
    rewound = (undo.tip for undo in history.rewinds if undo.at <= entry.end)
    return any(branch.had(fact, tip) for tip in (entry.before if at_start else entry.tip, *rewound))


def only_moved_on(branch: Branch, history: History, entry: Entry) -> bool:
    """Whether every fetch during `entry` must have found at least what was there at its start."""
    rewound = any(entry.start <= undo.at <= entry.end for undo in history.rewinds)
    return not rewound and branch.descends(entry.tip, entry.before)
