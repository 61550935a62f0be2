"""What must hold between the answers that writers were given and the branch."""

from collections import defaultdict
from collections.abc import Iterator

from stress.checker.branch import Branch
from stress.checker.effects import effects, had_landed
from stress.checker.files import MARKERS, Fact, Mail
from stress.format import ELDER
from stress.history import SENDS, Entry, History, Request, Violation


def messages(branch: Branch, history: History) -> Iterator[Violation]:
    """An ok send is there once and whole, a failed one is not, and an unknown one is either."""
    attempts: dict[str, list[Entry]] = defaultdict(list)
    for entry in history.entries:
        if entry.request.kind in SENDS:
            attempts[entry.request.body].append(entry)
    for message_id in sorted(history.foreign & branch.ever.keys()):
        yield Violation("foreign", f"{message_id} is another team's, and reached the branch")
    copies: dict[str, list[Mail]] = defaultdict(list)
    for mail in branch.mail:
        copies[mail.body].append(mail)
        expected = mail.headers.get("from") == ELDER or mail.id in history.foreign
        if mail.body not in attempts and not expected:
            yield Violation("phantom", f"nobody sent {mail.id} with the body {mail.body[:40]!r}")
    old = sum(m.headers.get("from") == ELDER and m.id not in history.foreign for m in branch.mail)
    if old != history.backlog:
        yield Violation("lost", f"{old} are left of the {history.backlog} messages at the start")

    for body, entries in attempts.items():
        found, label = copies[body], body.split()[0]
        statuses = {entry.outcome.status for entry in entries}
        answered = {entry.outcome.id or "" for entry in entries if entry.outcome.status == "ok"}
        if len(found) > 1 or len(answered) > 1:
            yield Violation("doubled", f"{label} is {sorted({*answered, *(m.id for m in found)})}")
        elif not found:
            for message_id in answered:
                if not branch.has(Fact("purged", message_id)):
                    yield Violation("lost", f"{label} was acknowledged as {message_id}")
        elif statuses == {"failed"}:
            yield Violation("phantom", f"{label} was refused, yet is there as {found[0].id}")
        elif answered - {found[0].id}:
            yield Violation("torn", f"{label} is there as {found[0].id}, not {answered.pop()}")
        elif wrong := _wrong_headers(entries[0].request, found[0], branch, history):
            yield Violation("torn", f"{label} ({found[0].id}) has the wrong {', '.join(wrong)}")


def _was_sent(branch: Branch, mail: Mail, role: str) -> bool:
    return Fact("inbox", mail.id, role) in branch.added_by


def _wrong_headers(request: Request, mail: Mail, branch: Branch, history: History) -> list[str]:
    expected = {"from": request.role, "type": request.type, "priority": request.priority}
    everyone, addressed = set(mail.addresses("to", "cc")), True
    if request.kind == "cancel":
        expected = {"from": request.role, "type": "cancel", "in_reply_to": request.target}
    elif request.kind != "reply":
        expected |= {"subject": request.subject, "thread": mail.id}
        exact = (mail.addresses("to"), mail.addresses("cc")) == (request.to, request.cc)
        addressed = exact if request.kind != "broadcast" else request.role not in everyone
    elif parent := branch.ever.get(request.target):
        expected |= {"in_reply_to": parent.id, "thread": parent.headers.get("thread", "")}
        sender = parent.addresses("from")
        wanted = set(parent.addresses("to") if sender == (request.role,) else sender)
        others = set(parent.addresses("to", "cc")) - {request.role} if request.reply_all else set()
        # A member who joined lately may not be on this clone's roster yet. Or this clone made the
        # keyed broadcast too, with such a member, who has only a pointer to the copy that landed.
        late = {role for role in everyone if request.reply_all and _was_sent(branch, parent, role)}
        addressed = wanted | (others & set(history.roles)) <= everyone <= wanted | others | late
    elif branch.has(Fact("purged", request.target)):
        expected |= {"in_reply_to": request.target}
    else:
        return ["parent"]
    wrong = [name for name, value in expected.items() if mail.headers.get(name) != value]
    stored = [
        branch.files.get(Fact("attachment", mail.id, str(n)), [])
        for n in range(len(mail.attachments))
    ]
    attached = [file.data for files in stored for file in files]
    if (mail.attachments, attached) != ([*request.attachments], request.attached()):
        wrong.append("attachments")
    if (request.kind == "task") != mail.is_task:
        wrong.append("expects")
    return wrong if addressed else [*wrong, "recipients"]


def markers_and_roster(branch: Branch, history: History) -> Iterator[Violation]:
    """The same for markers, tombstones and the roster's edits."""
    allowed = {Fact("member", role=role) for role in (*history.roles, ELDER)}
    required, may_have_read_anything = set(allowed), set()
    for entry in history.entries:
        if entry.outcome.status != "failed":
            allowed.update(effects(entry))
        if entry.outcome.status == "ok":
            required.update(fact for fact in effects(entry) if fact.what != "mail")
        elif entry.outcome.status == "unknown" and entry.request.kind == "read-all":
            may_have_read_anything.add(entry.request.role)
    takers = {entry.request.role for entry in history.entries if entry.request.kind == "take"}
    tasks = {mail.id for mail in branch.ever.values() if mail.is_task}
    for fact in sorted(required):
        # Reading a task that another member holds leaves it unread, in case it comes free.
        optional = fact.what == "read" and fact.id in tasks
        if not (optional or branch.has(fact) or branch.has(Fact("purged", fact.id))):
            yield Violation("lost", f"{fact} was acknowledged")
    for fact in sorted(branch.added_by.keys() - allowed):
        excused = fact.what == "read" and fact.role in may_have_read_anything
        # A grant marks its task read, even if it came too late for its caller.
        excused |= fact.what == "read" and fact.id in tasks and fact.role in takers
        if fact.what in (*MARKERS, "purged", "member", "retired") and not excused:
            yield Violation("phantom", f"{fact} was refused, or never asked for")


def pushes(branch: Branch, history: History) -> Iterator[Violation]:
    """What was reported `pushed` had reached the branch, which only a fault ever moved back."""
    for tip in sorted({entry.tip for entry in history.entries}):
        if not branch.knows(tip):
            yield Violation("forced", f"the branch was at {tip[:10]}, which it no longer includes")
    for entry in history.entries:
        facts, when = effects(entry), f"at {entry.end:.3f} s"
        purged = [fact for fact in facts if branch.has(Fact("purged", fact.id))]
        if entry.outcome.delivery == "refused" and not purged:
            yield Violation("refused", f"{facts} {when}, for no cause: {entry.outcome.reason}")
        for fact in facts if entry.outcome.delivery == "pushed" else ():
            # A reply still goes out when its parent has been purged, without the parent's marker.
            needed = fact == facts[0] or fact not in purged
            if needed and not had_landed(branch, history, fact, entry):
                yield Violation("not-pushed", f"{fact} was not on the branch {when}")
