"""What must hold of the repositories, whatever was asked of them."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stress.checker.branch import Branch
from stress.checker.files import MARKERS, POINTERS, Fact
from stress.history import History, Violation

_MAY_CHANGE = ("team.json", ".relay-version")


def well_formed(branch: Branch) -> Iterator[Violation]:
    """Each message is there once, came with all its pointers, and was never changed."""
    for commit, file in branch.removals:
        purged = file.fact.what != "purged" and branch.holds(Fact("purged", file.fact.id), commit)
        if not purged and not (file.fact.what in MARKERS and branch.holds(file.fact, commit)):
            yield Violation("edited", f"{commit[:10]} changes or drops {file.path}")
    for change in branch.other_changes:
        if change.old is not None and change.path not in _MAY_CHANGE:
            yield Violation("edited", f"{change.commit[:10]} changes or drops {change.path}")
    for path in sorted(branch.others.keys() - {*_MAY_CHANGE, ".relay-id"}):
        yield Violation("stray", f"{path} is no part of a store")
    least = 3 if any(mail.volume for mail in branch.mail) else 2
    most = 3 if any(mail.volume for mail in branch.ever.values()) else 2
    if branch.others.get(".relay-version") not in [b"pibmo-relay/%d\n" % n for n in (least, most)]:
        yield Violation("torn", f".relay-version should name format {least}")

    by_id = {mail.id: mail for mail in branch.mail}
    for mail in branch.mail:
        if mail.headers.get("id") != mail.id:
            yield Violation("torn", f"{mail.id} does not name itself in a header")
        for pointer in sorted(mail.pointers):
            if not branch.has(pointer):
                yield Violation(
                    "torn", f"{mail.id} lacks its {pointer.role}/{pointer.what} pointer"
                )
            elif branch.added_by[pointer] != branch.added_by[Fact("mail", mail.id)]:
                yield Violation("torn", f"{mail.id} and its pointer came in different commits")

    for fact, files in branch.files.items():
        if fact.what == "purged":
            continue
        owner, is_pointer = by_id.get(fact.id), fact.what in POINTERS
        if len(files) > 1 and (is_pointer or fact.what == "mail"):
            yield Violation("doubled", " and ".join(file.path for file in files))
        for file in files:
            if owner is None or owner.volume != file.volume:
                yield Violation("torn", f"{file.path} has no message in its volume")
            elif is_pointer and fact not in owner.pointers:
                yield Violation("phantom", f"{file.path} is for someone who was not addressed")
            elif is_pointer and file.data.decode() != f"{fact.id}\n{owner.headers.get('date')}\n":
                yield Violation("torn", f"{file.path} holds {file.data!r}")


def agreed(branch: Branch, history: History, stores: Sequence[Path]) -> Iterator[Violation]:
    """Every member lists what the branch holds, and every checkout shows it."""
    ids: dict[tuple[str, str], set[str]] = defaultdict(set)
    for fact in branch.files:
        ids[fact.role, fact.what].add(fact.id)
    for role, view in history.views.items():
        received, archived = ids[role, "inbox"], ids[role, "archived"]
        for folder, expected in {
            "inbox": received - archived,
            "archive": received & archived,
            "sent": ids[role, "sent"],
            "unread": received - archived - ids[role, "read"],
        }.items():
            if differing := expected ^ getattr(view, folder):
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
