"""Checking one clone's set-up and state, as against the mail in it."""

import re
from collections.abc import Iterator

from pibmo_relay.doctor.findings import Finding
from pibmo_relay.model import layout
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.identity import Identity
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.text import count, inert
from pibmo_relay.store import leases, refs
from pibmo_relay.store.adopt import uncommitted_roster_edit
from pibmo_relay.store.binding import LOOSE_VOLUMES, is_due
from pibmo_relay.store.changes import describe
from pibmo_relay.store.checkout import checkout_branch, refresh_checkout
from pibmo_relay.store.clone import Store
from pibmo_relay.store.contact import Contact
from pibmo_relay.store.inspection import object_damage, uncommitted_paths
from pibmo_relay.store.snapshot import Snapshot

_INSTALL = "Correct your team.json and run `pibmo-relay-install --config team.json`."
_CHECKOUT_PATIENCE = 10.0
_is_id = re.compile(rb"[0-9a-f]{32}\n").fullmatch


def check_clone(store: Store, *, fix: bool) -> Iterator[Finding]:
    yield from _check_version(store.snapshot())
    yield from _check_roster(store)
    yield from _check_backlog(store)
    yield from _check_binding(store)
    if problem := leases.malformed(store.snapshot()):
        remedy = "Its holder must take or reserve again. The next change to any lease removes it."
        yield Finding("files", problem, remedy, harmless=True)
    yield from _check_checkout(store, fix=fix)


def check_git(store: Store, timeout: float, *, history: bool) -> Iterator[Finding]:
    if damage := object_damage(store, timeout, history=history):
        yield Finding(
            "git",
            f"The clone's objects are damaged: {inert(damage, 300)}",
            f"Run `pibmo-relay doctor{' --history' * history} --fix`. If that is not enough, "
            "flush, and join again in a new folder with `pibmo-relay-install --remote-url URL`.",
        )


def _check_version(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.newest_volume and snapshot.version == layout.FLAT_VERSION:
        problem = f"The store has volumes, but its .relay-version says {snapshot.version}."
        yield Finding("version", problem, "The next write corrects it.", harmless=True)
    if len(snapshot.loose_volumes) > LOOSE_VOLUMES and not snapshot.allows_format_4:
        yield Finding(
            "version",
            "0.1.0 made this store, so its older volumes are not bound and each push grows dearer.",
            "Once every member has this release, run `pibmo-relay upgrade`.",
            harmless=True,
        )
    name = snapshot.blob(layout.ID_FILE)
    if name and not (snapshot.objects.size(name) <= 64 and _is_id(snapshot.objects.read(name, 64))):
        yield Finding(
            "version",
            f"{layout.ID_FILE} is malformed, so only shared mail tells this store from another.",
            "In a separate plain clone, revert the commit that changed it, and push.",
            harmless=True,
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


def check_identity(identity: Identity | None, roster: Roster) -> Iterator[Finding]:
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


def _check_binding(store: Store) -> Iterator[Finding]:
    base, declined = store.base(), Contact(store.path).no_binding
    waiting = sum(map(base.message_count, base.loose_volumes[:-LOOSE_VOLUMES]))
    # Only a clone that tried knows of a refusal, but pushes that bind never leave this much.
    if (declined or waiting > store.objects.volume_size) and is_due(base):
        cause = "The host did not take a push that binds older mail" if declined else "Binding lags"
        yield Finding(
            "backlog",
            f"{cause}, so each push grows dearer. Still loose: {count(waiting, 'older message')}.",
            "Run `pibmo-relay upgrade`, which binds them or gives the host's words. "
            "The host must take files in bound/ of up to 8 MiB.",
            harmless=True,
        )


def _check_checkout(store: Store, *, fix: bool) -> Iterator[Finding]:
    if checkout_branch(store) is None:
        branch = store.snapshot().roster.branch
        yield Finding(
            "checkout",
            f"The checkout is off {branch} or amid a merge, so its files are not kept current.",
            f"In the store, finish or abort that and run `git switch {branch}`.",
            harmless=True,
        )
    try:
        refresh_checkout(store, _CHECKOUT_PATIENCE, whole=fix)
        stray = uncommitted_paths(store)
    except RelayError as error:
        remedy = "If no git runs there, delete .git/index.lock and .git/index, and run `git reset`."
        yield Finding("checkout", f"The checkout cannot be refreshed. {error}", remedy)
        return
    if stray:
        yield Finding(
            "checkout",
            f"The checkout has {count(len(stray), 'uncommitted change')}, such as "
            f"{inert(stray[0], 120)}. They are not mail and are not synced.",
            "See them with `git status` in the store, and move or undo them.",
            harmless=True,
        )
