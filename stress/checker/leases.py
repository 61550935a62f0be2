"""Leases, held to a lock service that does one thing at a time.

The branch's commits are the order. Each must be a legal step from its parent, and each answer that
a caller got must be true of some commit between the call and its return.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import combinations
from math import inf

from stress.checker.branch import Branch
from stress.checker.effects import only_moved_on
from stress.checker.files import MALFORMED, Fact, Mail
from stress.history import Entry, History, Violation

REFUSALS = ("held", "nothing_free", "closed", "not_held")
"""The errors that are answers, and not failures to answer."""


@dataclass(frozen=True)
class Lease:
    """One grant, the same one however often it is renewed. `claims` are a task's id, or paths."""

    generation: int
    holder: str
    nonce: str
    claims: tuple[str, ...]
    since: float = field(compare=False)
    until: float = field(compare=False)

    def covers(self, claims: tuple[str, ...]) -> bool:
        pairs = ((f"{ours}/", f"{theirs}/") for ours in self.claims for theirs in claims)
        return any(a.startswith(b) or b.startswith(a) or "./" in (a, b) for a, b in pairs)


def refusal(entry: Entry) -> str:
    """The code of the error that an operation was refused with, if it was."""
    return (entry.outcome.reason or "").partition(":")[0] * (entry.outcome.status == "failed")


def linearizable(branch: Branch, history: History) -> Iterator[Violation]:
    changed = {}
    for change in branch.other_changes:
        if change.path == "leases/live.jsonl":
            try:
                changed[change.commit] = _parse(change.new or b"")
            except MALFORMED:
                yield Violation("torn", f"{change.commit[:10]} has a malformed {change.path}")
    model = _Model(branch, history, changed)
    yield from model.steps()
    yield from model.grants()
    yield from model.refusals()
    yield from model.leftovers()


def _parse(data: bytes) -> list[Lease]:
    return [
        Lease(
            *(line["generation"], line["holder"], line["nonce"]),
            tuple(line.get("paths") or [line["id"]]),
            *(datetime.fromisoformat(line[key]).timestamp() for key in ("since", "until")),
        )
        for line in map(json.loads, data.splitlines())
    ]


def _claims(entry: Entry) -> tuple[str, ...]:
    return entry.request.paths or (entry.outcome.id or entry.request.target,)


def _releases(entry: Entry, lease: Lease) -> bool:
    return (entry.request.role, entry.request.generation) == (lease.holder, lease.generation)


class _Model:
    """`changed` has the live leases of each commit that changed them."""

    def __init__(self, branch: Branch, history: History, changed: dict[str, list[Lease]]) -> None:
        self.branch, self.history, self.changed = branch, history, changed
        self.calls: dict[str, list[Entry]] = defaultdict(list)
        for entry in history.entries:
            self.calls[entry.request.kind].append(entry)
        self.claims = sorted(self.calls["take"] + self.calls["reserve"], key=lambda e: e.end)
        self.live: dict[str, list[Lease]] = defaultdict(list)
        self.granted_by: dict[Lease, list[str]] = defaultdict(list)
        for commit, parent in branch.parents.items():
            self.live[commit] = self.changed.get(commit, self.live[parent])
            for lease in self.changed.get(commit, ()):
                if lease not in self.live[parent]:
                    self.granted_by[lease].append(commit)
        self.ended = [
            (lease, commit)
            for commit, leases in self.changed.items()
            for lease in self.live[branch.parents[commit]]
            if lease not in leases
        ]
        self.tasks = {mail.id: mail for mail in branch.ever.values() if mail.is_task}
        self.endings: dict[str, list[Fact]] = {task: [Fact("purged", task)] for task in self.tasks}
        for mail in branch.ever.values():
            task = self.tasks.get(mail.headers.get("in_reply_to", ""))
            if task and _closes(mail, task):
                self.endings[task.id].append(Fact("mail", mail.id))
        self.marked_closed = {f.id: f for f in branch.added_by if f.what.startswith("closed-")}
        self.told: dict[Lease, Entry] = {}

    def steps(self) -> Iterator[Violation]:
        """No commit has two holders of one thing, reuses a generation or grants finished work."""
        highest = {"": 0}
        for commit, parent in self.branch.parents.items():
            where, leases = commit[:10], self.changed.get(commit, [])
            new = [lease for lease in leases if lease not in self.live[parent]]
            highest[commit] = max([highest[parent], *(lease.generation for lease in new)])
            for one, other in combinations(leases, 2):
                if one.covers(other.claims):
                    yield Violation("double-grant", f"{where} holds {one} and {other}")
                elif one.generation == other.generation:
                    yield Violation("generation", f"{where} holds {one} and {other}")
            for lease in new:
                if lease.generation <= highest[parent]:
                    yield Violation("generation", f"{where} grants {lease} after {highest[parent]}")
                # A push judges its claims after its mail, which may be the purge of an answer.
                endings = self.endings.get(lease.claims[0], ())
                if any(all(self.branch.holds(f, c) for c in (parent, commit)) for f in endings):
                    yield Violation("double-grant", f"{where} grants {lease}, which was finished")

    def grants(self) -> Iterator[Violation]:
        """Each caller who was told yes has a grant of its own, which nobody took away early."""
        by_number: dict[int, list[Lease]] = defaultdict(list)
        for lease in self.granted_by:
            by_number[lease.generation].append(lease)
        granted = [entry for entry in self.claims if entry.outcome.status == "ok"]
        for entry in granted:
            role, generation = entry.request.role, entry.outcome.generation
            tips = [entry.tip, *(undo.tip for undo in self.history.rewinds if undo.at <= entry.end)]
            found = [
                lease
                for lease in by_number[generation]
                if (lease.holder, set(lease.claims)) == (role, set(_claims(entry)))
                and lease not in self.told
                and any(self.branch.descends(t, c) for t in tips for c in self.granted_by[lease])
            ]
            if found:
                self.told[found[0]] = entry
            else:
                detail = f"{role} was told that it has {_claims(entry)} as {generation}"
                yield Violation("double-grant", f"{detail}, which the branch had not granted it")
            for earlier in granted:
                # Only a clone that saw a grant knows of it, once the branch has been rewound.
                known = self.history.clone(earlier) == self.history.clone(entry)
                known |= all(undo.at > entry.end for undo in self.history.rewinds)
                if known and earlier.end < entry.start and earlier.outcome.generation >= generation:
                    detail = f"{role} got {generation} after {earlier.outcome.generation}"
                    yield Violation("generation", detail)
                    break
        for lease, commit in self.ended:
            if lease in self.told and not self._was_due(lease, commit):
                yield Violation("double-grant", f"{commit[:10]} takes away {lease} early")

    def _was_due(self, lease: Lease, commit: str) -> bool:
        """Whether its holder had let go by `commit`, its task was over, or its time was up."""
        branch = self.branch
        for release in self.calls["release"]:
            if _releases(release, lease) and not branch.descends(release.before, commit):
                return True
        if self._may_be_over(lease.claims[0], commit):
            return True
        heirs = [heir for heir in self.live[commit] if heir.covers(lease.claims)]
        seen = (e.clocks[1] for e in self.history.entries if branch.descends(e.tip, commit))
        return lease.until <= min([next(seen, inf), *(heir.since for heir in heirs)])

    def _may_be_over(self, task: str, commit: str) -> bool:
        # A report further down the thread also ends a task, and only its marker shows that here.
        facts = [*self.endings.get(task, ()), *filter(None, [self.marked_closed.get(task)])]
        return any(self.branch.had(fact, commit) for fact in facts)

    def refusals(self) -> Iterator[Violation]:
        """Nobody is refused what was free from the start of the call to its end."""
        begun: dict[str, float] = {}
        for entry in self.calls["reply"] + self.calls["cancel"] + self.calls["purge"]:
            begun[entry.request.target] = min(entry.start, begun.get(entry.request.target, inf))
        for entry in self.claims:
            if refusal(entry) not in REFUSALS or not only_moved_on(
                self.branch, self.history, entry
            ):
                continue
            held, commit = [*self.live[entry.before]], entry.tip
            while commit != entry.before:
                held += self.changed.get(commit, ())
                commit = self.branch.parents[commit]
            held = [lease for lease in held if lease.until >= entry.clocks[0]]
            wanted = [entry.request.paths]
            if entry.request.kind == "take":
                wanted = [(task,) for task in self._open_to(entry, begun)]
            for claims in wanted:
                if not any(lease.covers(claims) for lease in held):
                    detail = f"{entry.request.role} at {entry.start:.3f} s: {claims} was free"
                    yield Violation("stranded", f"{detail}, yet: {entry.outcome.reason}")
                    break

    def _open_to(self, entry: Entry, begun: dict[str, float]) -> Iterator[str]:
        """The tasks that a `take` asked for, which had landed and which nobody had begun to end."""
        for task in self.tasks.values():
            if (
                entry.request.target in ("", task.id)
                and entry.request.role in task.addresses("to")
                and self.branch.holds(Fact("mail", task.id), entry.before)
                and not self._may_be_over(task.id, entry.tip)
                and begun.get(task.id, inf) > entry.end
            ):
                yield task.id

    def leftovers(self) -> Iterator[Violation]:
        """Only callers who were told yes, and have not let go, hold anything. No task is left."""
        final = self.live[self.branch.tip]
        killed = [entry for entry in self.claims if entry.outcome.status == "unknown"]
        for entry in self.calls["release"]:
            answered = entry.outcome.status == "ok" or refusal(entry) in REFUSALS
            if answered and only_moved_on(self.branch, self.history, entry):
                for lease in self.live[entry.before]:
                    ours = _releases(entry, lease) and lease.covers(_claims(entry))
                    if ours and lease in self.live[entry.tip] and lease.until > entry.clocks[1]:
                        yield Violation("ghost-grant", f"{lease} is live after its release")
        # A rewind can bring back a grant that its clone had already given up.
        ended = {lease for lease, _ in self.ended}
        for lease in final:
            unsure = any(
                e.request.role == lease.holder and (not any(_claims(e)) or lease.covers(_claims(e)))
                for e in killed
            )
            if lease not in self.told and lease not in ended and not unsure:
                yield Violation("ghost-grant", f"nobody was told of {lease}, which is still live")
        for task in self.tasks if self.history.drained else ():
            held = any(lease.covers((task,)) for lease in final)
            if not held and not self._may_be_over(task, self.branch.tip):
                yield Violation("stranded", f"the task {task} is neither held nor finished")


def _closes(reply: Mail, task: Mail) -> bool:
    kind, sender = reply.headers.get("type"), reply.headers.get("from")
    if kind == "cancel":
        return sender == task.headers["from"]
    return kind == "report" and sender in task.addresses("to")
