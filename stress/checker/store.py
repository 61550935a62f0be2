"""What must hold of the repositories, whatever was asked of them."""

import re
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stress.checker.branch import Branch
from stress.checker.files import MARKERS, POINTERS, Fact, Mail
from stress.history import History, Violation

_MAY_CHANGE = re.compile(
    r"team\.json|\.relay-version|leases/(live\.jsonl|generation|verdicts/\d{8}T\d{4}Z\.jsonl)"
)
_FIXED = (".relay-id", ".relay-auto-upgrade")
_FEATURES = {"attachments", "bound-volumes", "leases", "tasks"}


def well_formed(branch: Branch) -> Iterator[Violation]:
    """Each message is there once, came whole, and was changed by no commit, binding included."""
    for commit, file in branch.removals:
        purged = file.fact.what != "purged" and branch.holds(Fact("purged", file.fact.id), commit)
        if not purged and not (file.fact.what in MARKERS and branch.holds(file.fact, commit)):
            yield Violation("edited", f"{commit[:10]} changes or drops {file.path}")
    for change in branch.other_changes:
        if change.old is not None and not _MAY_CHANGE.fullmatch(change.path):
            yield Violation("edited", f"{change.commit[:10]} changes or drops {change.path}")
    for path in branch.others:
        if path not in _FIXED and not _MAY_CHANGE.fullmatch(path):
            yield Violation("stray", f"{path} is malformed, or no part of a store")
    yield from _gate(branch)

    parts = set()
    for mail in branch.mail:
        if mail.headers.get("id") != mail.id:
            yield Violation("torn", f"{mail.id} does not name itself in a header")
        attached = {Fact("attachment", mail.id, str(n)) for n in range(len(mail.attachments))}
        parts |= mail.pointers | attached
        arrival = branch.arrivals(Fact("mail", mail.id))
        for part in sorted(mail.pointers | attached):
            if not branch.has(part):
                yield Violation("torn", f"{mail.id} lacks its {part}")
            elif branch.arrivals(part) != arrival:
                yield Violation("torn", f"{mail.id} and its {part} came in different commits")

    by_id = {mail.id: mail for mail in branch.mail}
    for fact, files in branch.files.items():
        owner, is_part = by_id.get(fact.id), fact.what in (*POINTERS, "attachment")
        if len(files) > 1 and (is_part or fact.what == "mail"):
            yield Violation("doubled", " and ".join(file.path for file in files))
        for file in files if fact.what != "purged" else ():
            if owner is None or owner.volume != file.volume:
                yield Violation("torn", f"{file.path} has no message in its volume")
            elif is_part and fact not in parts and not _for_a_newcomer(branch, fact):
                yield Violation("phantom", f"{file.path} is not named by its message")
            elif fact.what in POINTERS and file.data.decode() != _pointer(owner):
                yield Violation("torn", f"{file.path} holds {file.data!r}")


def _for_a_newcomer(branch: Branch, fact: Fact) -> bool:
    """A keyed broadcast that two clones make reaches the members on both their rosters."""
    joined = branch.added_by.get(Fact("member", role=fact.role), ())
    keyed = uuid.UUID(fact.id).version == 5
    return fact.what == "inbox" and keyed and any(branch.parents[commit] for commit in joined)


def _pointer(mail: Mail) -> str:
    return f"{mail.id}\n{mail.headers.get('date')}\n"


def _gate(branch: Branch) -> Iterator[Violation]:
    """`.relay-version` keeps out every release that would misread the store, and no other."""
    uses = {
        "attachments": any(mail.attachments for mail in branch.mail),
        "bound-volumes": branch.bound,
        "leases": any(path.startswith("leases/") for path in branch.others),
        "tasks": any(mail.is_task for mail in branch.mail),
    }
    needed = {feature for feature, used in uses.items() if used}
    line = branch.others.get(".relay-version", b"").decode()
    version, *listed = line.removesuffix("\n").split(" ")
    if needed or listed:
        right = version == "pibmo-relay/4" and needed <= set(listed) <= _FEATURES
    else:
        spans = (any(m.volume for m in mail) for mail in (branch.mail, branch.ever.values()))
        right = line in [f"pibmo-relay/{2 + volumes}\n" for volumes in spans]
    if not right:
        yield Violation("torn", f".relay-version says {line!r}, and the store has {sorted(needed)}")


def agreed(branch: Branch, history: History, stores: Sequence[Path]) -> Iterator[Violation]:
    """Every member lists what the branch holds, and every checkout shows it."""
    ids: dict[tuple[str, str], set[str]] = defaultdict(set)
    for fact in branch.files:
        ids[fact.role, fact.what].add(fact.id)
    # A task also leaves the unread mail when another member holds it, or it has ended.
    unsure = {"unread": {mail.id for mail in branch.mail if mail.is_task}}
    for role, view in history.views.items():
        received, archived = ids[role, "inbox"], ids[role, "archived"]
        for folder, expected in {
            "inbox": received - archived,
            "archive": received & archived,
            "sent": ids[role, "sent"],
            "unread": received - archived - ids[role, "read"],
        }.items():
            if differing := (expected ^ getattr(view, folder)) - unsure.get(folder, set()):
                detail = f"{role}'s {folder} differs from the branch in {sorted(differing)[:3]}"
                yield Violation("disagree", detail)
    for store in sorted(set(stores) - history.handled):
        if _ask(store, "rev-parse", "HEAD^{tree}") != branch.tree:
            yield Violation("checkout", f"{store} has not checked out what the branch holds")
        elif dirt := _ask(store, "status", "--porcelain"):
            yield Violation("checkout", f"git status in {store}: {dirt[:300]}")


def sound(repositories: Sequence[Path]) -> Iterator[Violation]:
    """`git fsck` has nothing to say."""
    for repository in repositories:
        if said := _ask(repository, "fsck", "--strict", "--no-dangling", "--no-progress"):
            yield Violation("fsck", f"{repository}: {said[:300]}")


def _ask(repository: Path, *args: str) -> str:
    command = ["git", "-c", "advice.sparseIndexExpanded=false", *args]
    done = subprocess.run(command, cwd=repository, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip() or (
        f"exit {done.returncode}" * bool(done.returncode)
    )
