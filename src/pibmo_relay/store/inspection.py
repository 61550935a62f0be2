"""What `doctor` asks git about a clone."""

from collections.abc import Iterator
from itertools import islice

from pibmo_relay.store import refs
from pibmo_relay.store.clone import Store
from pibmo_relay.store.git import run_git
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.salvage import damaged_objects
from pibmo_relay.store.snapshot import Snapshot

_LOG = (
    *("log", "--format=%x00%H %P%x00%ce", "--name-only", "--no-renames", "--no-show-signature"),
    *("--diff-filter=DMT", "--diff-merges=first-parent", "--no-color", "--no-ext-diff"),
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


def rewriting_commits(
    store: Store, timeout: float, newest: int | None
) -> Iterator[tuple[Snapshot, Snapshot]]:
    """Each commit that changed or removed a file, after its parent, newest first.

    Only people's commits among the `newest` are looked at, or with None all that the clone has.
    """
    snapshot = store.snapshot()
    older = islice(snapshot.history(), newest, newest + 1) if newest else ()
    span = [str(snapshot.commit), *(f"^{past.commit}" for past in older), "--"]
    for line in run_git(store.path, *_LOG, *span, timeout=timeout).stdout.split("\n"):
        if line.startswith("\0") and not (newest and line.endswith("@pibmo-relay.invalid")):
            commit, parent = (store.at(Oid(hex=name)) for name in line.split("\0")[1].split()[:2])
            yield parent, commit


def uncommitted_paths(store: Store) -> list[str]:
    listed = run_git(store.path, "--no-optional-locks", "status", "--porcelain").stdout
    return [line[3:] for line in listed.splitlines()]
