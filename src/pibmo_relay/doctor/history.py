"""Finding mail that a commit by hand edited or deleted, and what it was before."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pibmo_relay.doctor.findings import FIX, Finding
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.store.changes import Add, Restore, rank
from pibmo_relay.store.clone import Store
from pibmo_relay.store.git import run_git
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot, load_message
from pibmo_relay.store.transaction import Transaction

_LOG = (
    *("log", "--format=%H", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature"),
    *("--diff-filter=DMT", "--diff-merges=first-parent", "--no-color", "--no-ext-diff"),
)
_WAS_A_FILE = re.compile(r":100\d{3} \d{6} ([0-9a-f]{40}) [0-9a-f]{40} .\t(.*)")


class Original(NamedTuple):
    """A file's first sound content, and the commit that replaced or removed it."""

    blob: Oid
    commit: str


def originals(store: Store, timeout: float) -> dict[Entry, Original]:
    """Every file of mail that any commit has changed, as it first was."""
    snapshot = store.snapshot()
    found, commit = {}, ""
    # Newest first, so each older version replaces the one before it.
    log = run_git(store.path, *_LOG, str(snapshot.commit), "--", timeout=timeout).stdout
    for line in filter(None, log.splitlines()):
        if not line.startswith(":"):
            commit = line[:12]
        elif (was := _WAS_A_FILE.fullmatch(line)) and (entry := parse_path(was[2])):
            blob = Oid(hex=was[1])
            if entry.kind != "message" or _is_message(snapshot, blob, entry):
                found[entry] = Original(blob, commit)
    return found


def check_history(snapshot: Snapshot, first: dict[Entry, Original]) -> Iterator[Finding]:
    """What is still not as it first was. Purges and collapsed markers are as they should be."""
    # On trial, in the order of repair: what a restored message brings along is not named again.
    trial = Transaction(snapshot)
    for entry in sorted(first, key=lambda entry: (rank(entry), entry)):
        (blob, commit), now = first[entry], snapshot.blob(entry.path)
        if now is None:
            repair: Add | Restore = Add(entry, blob)
        elif now != blob and entry.kind in ("message", "original"):
            repair = Restore(entry, now, blob)
        else:
            continue
        before = len(trial.applied)
        if len(trial.apply([repair]).applied) > before:
            problem = f"{entry.path} was {'edited' if now else 'deleted'} by the commit {commit}."
            yield Finding("history", problem, FIX, repair=repair)


def _is_message(snapshot: Snapshot, blob: Oid, entry: Entry) -> bool:
    try:
        load_message(snapshot.objects, blob, entry.id)
    except ValueError:
        return False
    return True
