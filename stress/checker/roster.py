"""The roster only moves forward, and a broadcast goes by the latest one."""

from collections import defaultdict
from collections.abc import Iterator

from stress.checker.branch import Branch
from stress.checker.effects import effects, first_begun, only_moved_on
from stress.checker.files import Fact, parse_roster
from stress.history import Entry, History, Violation


def edits_stand(branch: Branch, history: History) -> Iterator[Violation]:
    """Nobody in a run removes or reinstates a member, so no commit may, even for a moment."""
    for commit, fact in branch.undone:
        yield Violation("undone", f"{commit[:10]} drops {fact} from the roster")
    for change in branch.other_changes:
        broken = change.path == "team.json" and parse_roster(change.new or b"") is None
        if broken and change.commit not in history.planted:
            yield Violation("undone", f"{change.commit[:10]} breaks team.json")
    if parse_roster(branch.others.get("team.json", b"")) is None:
        yield Violation("undone", "team.json is still broken or missing")


def broadcasts(branch: Branch, history: History) -> Iterator[Violation]:
    """A broadcast is to every member and to nobody retired, or else its sender was warned."""
    begun, attempts = first_begun(history), defaultdict(list)
    edits = [e for e in history.entries if e.request.kind in ("roster", "retire")]
    for entry in history.entries:
        if entry.request.kind == "broadcast" and entry.outcome.status != "failed":
            attempts[entry.request.body].append(entry)

    def misaddressed(entry: Entry, to: set[str]) -> list[str]:
        known = {Fact("member", role=role) for role in history.roles}
        for edit in edits:
            here = history.clone(edit) == history.clone(entry)
            if here and edit.outcome.status == "ok" and edit.end < entry.start:
                known.update(effects(edit))
        excused = entry.request.offline or entry.outcome.warned or entry.outcome.status != "ok"
        if not excused and only_moved_on(branch, history, entry):
            known |= branch.roster(entry.before)
        return sorted(
            fact.role
            for fact in known
            if (fact.what == "retired") == (fact.role in to)
            and fact.role != entry.request.role
            and (
                fact.role in to or begun.get(fact._replace(what="retired"), entry.end) >= entry.end
            )
        )

    for mail in branch.ever.values():
        # Any one of a keyed broadcast's attempts may be the one that made the message.
        wrong = [misaddressed(e, set(mail.addresses("to"))) for e in attempts.get(mail.body, ())]
        if wrong and all(wrong):
            yield Violation("missed", f"the broadcast {mail.id} is wrong about {wrong[0]}")
