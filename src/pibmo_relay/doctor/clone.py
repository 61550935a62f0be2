"""Checking one clone's set-up and state, as against the mail in it."""

from collections.abc import Iterator
from pathlib import Path

from pibmo_relay.doctor.findings import FIX, Finding
from pibmo_relay.install import health
from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.model import layout
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import count, inert
from pibmo_relay.store import refs
from pibmo_relay.store.adopt import uncommitted_roster_edit
from pibmo_relay.store.changes import describe
from pibmo_relay.store.checkout import checkout_branch, refresh_checkout
from pibmo_relay.store.clone import Store
from pibmo_relay.store.git import run_git

_INSTALL = "Correct your team.json and run `pibmo-relay-install --config team.json`."
_CHECKOUT_PATIENCE = 10.0


def check_clone(mailbox: Mailbox) -> Iterator[Finding]:
    store = mailbox.store
    snapshot = store.snapshot()
    if len(snapshot.volumes) > 1 and snapshot.version != layout.VOLUMES_VERSION:
        problem = f"The store has volumes, but its .relay-version says {snapshot.version}."
        yield Finding("version", problem, "The next write corrects it.", harmless=True)
    yield from _check_roster(store)
    yield from _check_identity(mailbox)
    yield from _check_backlog(store)
    for problem, remedy in health.problems(Path.cwd(), store.path, snapshot.roster):
        yield Finding("hooks", problem, remedy)
    yield from _check_checkout(store)


def check_git(store: Store, timeout: float) -> Iterator[Finding]:
    checked = run_git(store.path, "fsck", "--no-dangling", check=False, timeout=timeout)
    if checked.returncode:
        words = inert(" ".join((checked.stderr + checked.stdout).split()), 300)
        yield Finding(
            "git",
            f"`git fsck` failed: {words}",
            f"{FIX} If that is not enough, flush, and join again in a new folder with "
            "`pibmo-relay-install --remote-url URL`.",
        )


def _check_roster(store: Store) -> Iterator[Finding]:
    roster = store.snapshot().roster
    if not roster.addressable:
        yield Finding("roster", "Nobody can be addressed, so every send is refused.", _INSTALL)
    for problem in roster.problems:
        yield Finding("roster", problem, _INSTALL)
    if uncommitted_roster_edit(store):
        edited = store.path / layout.ROSTER_FILE
        yield Finding(
            "roster",
            f"{edited} has an uncommitted edit, which is not obeyed.",
            "Pass that file to `pibmo-relay-install --config`, or undo the edit.",
        )


def _check_identity(mailbox: Mailbox) -> Iterator[Finding]:
    roster = mailbox.store.snapshot().roster
    identity = mailbox.identity(roster)
    remedy = "Set RELAY_ROLE, or give the member a checkout_path in team.json."
    if identity is None:
        yield Finding("identity", "This session is no member, so it needs --role.", remedy, True)
        return
    if identity.mismatch:
        yield Finding("identity", identity.mismatch, f"Unset {identity.source}.")
    try:
        roster.check_sender(identity.role)
    except RelayError as error:
        yield Finding("identity", error.message, f"Correct {identity.source}.")


def _check_backlog(store: Store) -> Iterator[Finding]:
    if store.remotes() and (queued := store.queued()):
        yield Finding("backlog", f"Not yet pushed: {describe(queued)}.", "Run `pibmo-relay flush`.")
    for name in store.refs_under(refs.CONFLICTS) + store.refs_under(refs.SET_ASIDE):
        yield Finding(
            "backlog",
            f"{name} keeps changes that clashed or were not mail. They will not be pushed.",
            f"Look with `git show {name}`, and drop them with `git update-ref -d {name}`.",
            harmless=True,
        )


def _check_checkout(store: Store) -> Iterator[Finding]:
    if checkout_branch(store) is None:
        branch = store.snapshot().roster.branch
        yield Finding(
            "checkout",
            f"The checkout is off {branch} or amid a merge, so its files are not kept current.",
            f"In the store, finish or abort that and run `git switch {branch}`.",
            harmless=True,
        )
    try:
        refresh_checkout(store, _CHECKOUT_PATIENCE)
        stray = run_git(store.path, "--no-optional-locks", "status", "--porcelain").stdout
    except RelayError as error:
        remedy = "If no git runs there, delete .git/index.lock and .git/index, and run `git reset`."
        yield Finding("checkout", f"The checkout cannot be refreshed. {error}", remedy)
        return
    if lines := stray.splitlines():
        yield Finding(
            "checkout",
            f"The checkout has {count(len(lines), 'uncommitted change')}, such as "
            f"{inert(lines[0][3:], 120)}. They are not mail and are not synced.",
            "See them with `git status` in the store, and move or undo them.",
            harmless=True,
        )
