"""What must hold between the answers that members were given and the branch."""

from collections import defaultdict
from collections.abc import Iterator

from stress.checker.branch import Branch, Fact, Mail
from stress.format import ELDER
from stress.history import SENDS, Entry, History, Request, Violation

MUST_SUCCEED = 0.95
"""The share of valid operations, leaving out those that a fault was aimed at."""
MUST_BE_PUSHED = 0.8
"""The share of sends that asked for a push while no fault was in force."""


def messages(branch: Branch, history: History) -> Iterator[Violation]:
    """An ok send is there once and whole, a failed one is not, and an unknown one is either."""
    attempts: dict[str, list[Entry]] = defaultdict(list)
    for entry in history.entries:
        if entry.request.kind in SENDS:
            attempts[entry.request.body].append(entry)
    copies: dict[str, list[Mail]] = defaultdict(list)
    by_id = {mail.id: mail for mail in branch.mail}
    for mail in branch.mail:
        copies[mail.body].append(mail)
        if mail.body not in attempts and mail.headers.get("from") != ELDER:
            yield Violation("phantom", f"nobody sent {mail.id} with the body {mail.body[:40]!r}")
    old = sum(mail.headers.get("from") == ELDER for mail in branch.mail)
    if old != history.backlog:
        yield Violation("lost", f"{old} are left of the {history.backlog} messages at the start")

    for body, entries in attempts.items():
        found, label = copies[body], body.split()[0]
        statuses = {entry.outcome.status for entry in entries}
        answered = {entry.outcome.id for entry in entries if entry.outcome.status == "ok"}
        if len(found) > 1 or len(answered) > 1:
            yield Violation(
                "doubled", f"{label} is {sorted({*answered, *(m.id for m in found)}, key=str)}"
            )
        elif not found and answered:
            yield Violation("lost", f"{label} was acknowledged as {answered.pop()}")
        elif found and statuses == {"failed"}:
            yield Violation("phantom", f"{label} was refused, yet is there as {found[0].id}")
        elif found and answered - {found[0].id}:
            yield Violation("torn", f"{label} is there as {found[0].id}, not {answered.pop()}")
        elif found and (wrong := _wrong_headers(entries[0].request, found[0], by_id, history)):
            yield Violation("torn", f"{label} ({found[0].id}) has the wrong {', '.join(wrong)}")


def _wrong_headers(
    request: Request, mail: Mail, by_id: dict[str, Mail], history: History
) -> list[str]:
    expected = {"from": request.role, "type": request.type, "priority": request.priority}
    to, everyone = set(mail.addresses("to")), set(mail.addresses("to", "cc"))
    if request.kind != "reply":
        expected |= {"subject": request.subject, "thread": mail.id}
        team = set(history.roles) - {request.role}
        exact = (mail.addresses("to"), mail.addresses("cc")) == (request.to, request.cc)
        addressed = exact if request.kind == "send" else to & set(history.roles) == team
    elif parent := by_id.get(request.target):
        expected |= {"in_reply_to": parent.id, "thread": parent.headers.get("thread", "")}
        sender = parent.addresses("from")
        wanted = set(parent.addresses("to") if sender == (request.role,) else sender)
        others = set(parent.addresses("to", "cc")) - {request.role} if request.reply_all else set()
        # A member who joined lately may not be on this clone's roster yet.
        addressed = wanted | (others & set(history.roles)) <= everyone <= wanted | others
    else:
        return ["parent"]
    wrong = [name for name, value in expected.items() if mail.headers.get(name) != value]
    return wrong if addressed else [*wrong, "recipients"]


def _effects(entry: Entry) -> list[Fact]:
    """What an operation adds to the store if it happens."""
    request, outcome = entry.request, entry.outcome
    read = Fact("read", request.target, request.role)
    mail = [Fact("mail", outcome.id)] if outcome.id else []
    return {
        "send": mail,
        "broadcast": mail,
        "reply": [*mail, read],
        "read": [read],
        "read-all": [Fact("read", seen, request.role) for seen in outcome.seen],
        "archive": [read, Fact("archived", request.target, request.role)],
        "roster": [Fact("member", role=request.target)],
    }.get(request.kind, [])


def markers_and_roster(branch: Branch, history: History) -> Iterator[Violation]:
    """The same for what is marked read or archived, and for who joins the roster."""
    allowed = {Fact("member", role=role) for role in (*history.roles, ELDER)}
    required, may_have_read_anything = set(allowed), set()
    for entry in history.entries:
        if entry.outcome.status != "failed":
            allowed.update(_effects(entry))
        if entry.outcome.status == "ok":
            required.update(fact for fact in _effects(entry) if fact.what != "mail")
        elif entry.outcome.status == "unknown" and entry.request.kind == "read-all":
            may_have_read_anything.add(entry.request.role)
    for fact in sorted(required):
        if not branch.has(fact):
            yield Violation("lost", f"{fact} was acknowledged")
    for fact in sorted(branch.added_by.keys() - allowed):
        excused = fact.what == "read" and fact.role in may_have_read_anything
        if fact.what not in ("mail", "inbox", "sent") and not excused:
            yield Violation("phantom", f"{fact} was refused, or never asked for")


def pushes(branch: Branch, history: History) -> Iterator[Violation]:
    """What was reported `pushed` had reached the branch, which only a fault ever moved back."""
    for tip in sorted({entry.tip for entry in history.entries}):
        if not branch.knows(tip):
            yield Violation("forced", f"the branch was at {tip[:10]}, which it no longer includes")
    for entry in history.entries:
        if entry.outcome.delivery == "pushed":
            tips = [entry.tip, *(undo.tip for undo in history.rewinds if undo.at < entry.end)]
            for fact in _effects(entry):
                if not any(branch.had(fact, tip) for tip in tips):
                    yield Violation(
                        "not-pushed", f"{fact} was not on the branch at {entry.end:.3f} s"
                    )


def reads(branch: Branch, history: History) -> Iterator[Violation]:
    """Members saw only their own mail, as it was sent, and after a fetch all that had arrived."""
    by_id = {mail.id: mail for mail in branch.mail}
    marked: dict[Fact, float] = {}
    arrived: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(history.entries, key=lambda entry: entry.start):
        for fact in _effects(entry):
            marked.setdefault(fact, entry.start)
        if entry.outcome.delivery == "pushed" and (mail := by_id.get(entry.outcome.id or "")):
            for role in mail.addresses("to", "cc"):
                arrived[role].append(entry)

    for entry in history.entries:
        role, outcome = entry.request.role, entry.outcome
        for seen in outcome.seen:
            if not branch.has(Fact("inbox", seen, role)):
                yield Violation("bad-read", f"{role} was shown {seen}, which it was never sent")
        mail = by_id.get(entry.request.target)
        if outcome.body is not None and (mail is None or mail.body != outcome.body):
            yield Violation("bad-read", f"{role} read {entry.request.target} with another body")
        # Until its sender's clone syncs again, mail that was rewound is nowhere to be fetched.
        rewound = [undo.tip for undo in history.rewinds if undo.at < entry.end]
        for sent in arrived[role] if outcome.fresh else ():
            message_id = sent.outcome.id or ""
            if (
                sent.end < entry.start
                and message_id not in outcome.seen
                and marked.get(Fact("read", message_id, role), entry.end) >= entry.end
                and not any(branch.had(Fact("mail", message_id), tip) for tip in rewound)
            ):
                yield Violation("stale-read", f"{role} missed {message_id} at {entry.start:.3f} s")


def answers(history: History) -> Iterator[Violation]:
    """Nothing crashed or hung, and a product that refuses or queues everything does not pass."""
    for entry in history.entries:
        request, outcome = entry.request, entry.outcome
        if outcome.defect:
            yield Violation("defect", f"{request.kind} at {entry.start:.3f} s: {outcome.defect}")
        if request.invalid and outcome.status == "ok":
            yield Violation("accepted", f"the invalid send {request.body.split()[0]}")

    valid = [e for e in history.entries if not e.request.invalid and e.fault is None]
    failed = [e for e in valid if e.outcome.status != "ok"]
    if not valid or len(failed) > len(valid) * (1 - MUST_SUCCEED):
        example = f", such as {failed[0].outcome.reason}" if failed else ""
        yield Violation("unavailable", f"{len(failed)} of {len(valid)} operations failed{example}")
    calm = [
        entry.outcome.delivery
        for entry in valid
        if entry.request.kind in SENDS
        and not entry.request.offline
        and not any(f.start < entry.end and entry.start < f.end for f in history.injections)
    ]
    if calm.count("pushed") < int(len(calm) * MUST_BE_PUSHED):
        detail = f"only {calm.count('pushed')} of {len(calm)} sends were pushed, with no fault"
        yield Violation("unavailable", detail)
