"""What `doctor` asks git about a clone."""

import re
from collections.abc import Iterator

from pibmo_relay.store import refs
from pibmo_relay.store.clone import Store
from pibmo_relay.store.git import run_git
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.salvage import damaged_objects
from pibmo_relay.store.snapshot import Snapshot

_is_hash = re.compile("[0-9a-f]{40}").fullmatch
_LOG = ("log", "--no-show-signature", "--no-color")
_ONLY_REWRITES = (
    *("--diff-filter=DMT", "--diff-merges=first-parent"),
    *("--name-only", "--no-renames", "--no-ext-diff"),
)


def object_damage(store: Store, timeout: float, *, history: bool) -> str | None:
    """What is wrong with the objects, if anything is.

    Without `history` this looks at the loose ones, which a crash can cut short, and at whether the
    newest commits have all of their files.
    """
    if history:
        checked = run_git(store.path, "fsck", "--no-dangling", check=False, timeout=timeout)
    elif cut := next(damaged_objects(store.git_dir), None):
        return f"the object {cut.parent.name}{cut.name} is cut short"
    else:
        tips = [str(tip) for name in (refs.LOCAL, refs.BASE) if (tip := store.ref(name))]
        listing = ("rev-list", "--objects", "--quiet", "--no-walk", *tips, "--")
        checked = run_git(store.path, *listing, check=False, timeout=timeout)
    return " ".join((checked.stderr + checked.stdout).split()) if checked.returncode else None


def suspect_commits(
    store: Store, timeout: float, newest: int | None
) -> Iterator[tuple[Snapshot, Snapshot]]:
    """The commits that may have changed mail, each after its parent, newest first.

    These are people's, even if they only add: a loose file stands before a bound one. With no
    limit to the `newest`, they are also our own that changed or removed a file.
    """

    def log(*options: str) -> list[str]:
        tip = str(store.snapshot().commit)
        return run_git(store.path, *_LOG, *options, tip, "--", timeout=timeout).stdout.split("\n")

    rewrites = set() if newest else set(filter(_is_hash, log("--format=%H", *_ONLY_REWRITES)))
    for line in log("--format=%H %P%x00%ce", f"--max-count={newest or -1}"):
        ids, _, committer = line.partition("\0")
        commit, _, parents = ids.partition(" ")
        if parents and (commit in rewrites or not committer.endswith("@pibmo-relay.invalid")):
            yield store.at(Oid(hex=parents[:40])), store.at(Oid(hex=commit))


def uncommitted_paths(store: Store) -> list[str]:
    listed = run_git(store.path, "--no-optional-locks", "status", "--porcelain").stdout
    return [line[3:] for line in listed.splitlines()]
