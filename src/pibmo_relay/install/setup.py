"""One run of the installer: the store and the product repo together, or neither."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from pibmo_relay.install import hosts
from pibmo_relay.install.edits import Edit, Edits
from pibmo_relay.install.hosts import Host
from pibmo_relay.install.members import Seats, describe_change, with_checkout, with_seats
from pibmo_relay.install.product import plan_install, plan_uninstall
from pibmo_relay.install.repo import ProductRepo, enclosing_root, find_repo, holds_mail
from pibmo_relay.install.store import InstalledStore, current_roster, install_store, is_store
from pibmo_relay.locate import CONFIG_ENV, configured_store
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster, build_roster
from pibmo_relay.store.clone import Notify


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to install. Anything left out stays as the store has it.

    `roster` replaces the store's, and `seats` changes only who is on it. `role` ties the repo's
    checkout to that member. `agents` defaults to the hosts whose folders the repo has.
    `wake` says whether mail wakes an idle Claude Code.
    """

    store: Path
    repo: ProductRepo | None
    roster: Roster | None = None
    seats: Seats | None = None
    remote_url: str | None = None
    instance: str | None = None
    role: str | None = None
    agents: Sequence[Host] | None = None
    wake: bool | None = None
    dry_run: bool = False


class Outcome(NamedTuple):
    """What was done, or in a dry run would be."""

    installed: InstalledStore
    roster_changes: list[str]
    agents: Sequence[Host]
    edits: list[Edit]

    def as_json(self) -> dict[str, Any]:
        store = self.installed
        return {
            "store": str(store.path),
            "action": store.action,
            "instance": store.roster.instance_name,
            "members": [member._asdict() for member in store.roster.members.values()],
            "agents": [host.name for host in self.agents],
            **(store.flushed.as_json() if store.flushed else {}),
        }


def choose_repo(given: Path | None) -> ProductRepo | None:
    """The product repo at `given`, or else the one around the current folder, if any."""
    repo = find_repo(given or Path.cwd())
    if given and repo is None:
        raise RelayError("not_a_repo", f"--repo {given} is not the git checkout of a product.")
    return repo


def choose_store(given: str | None, repo: ProductRepo | None) -> Path:
    """As for any command, except that a repo with no store yet gets `<repo>-mail` beside it."""
    if chosen := given or os.environ.get("RELAY_STORE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    if repo:
        config = repo.config_homes[0] / CONFIG_ENV
        return Path(configured_store(str(config))) if config.exists() else repo.sibling_store
    if (root := enclosing_root(Path.cwd())) and holds_mail(root):
        return root
    raise RelayError(
        "no_store",
        "This folder is not in a git repo. Run this in your project, or name the store's "
        "folder with --store.",
    )


async def set_up(request: Request, notify: Notify) -> Outcome:
    """Install. Raises RelayError before anything is written if any part would be refused."""
    path, repo = request.store, request.repo
    _check_outside(path, repo)
    if request.role and not repo:
        raise RelayError("not_a_repo", "--role names the member in a product repo's checkout.")
    before = current_roster(path, notify)
    former = [before.instance_name] if before else []
    agents = request.agents
    if agents is None or not repo:
        agents = hosts.present(repo.root) if repo else []

    if request.wake and hosts.HOSTS["claude"] not in agents:
        raise RelayError("bad_agent", "Only Claude Code can be woken. Add claude to --agents.")

    def plan(repo: ProductRepo, roster: Roster) -> Edits:
        edits = plan_install(repo, path, roster.instance_name, agents, former)
        if request.wake is not None:
            hosts.set_waking(edits, roster.instance_name, request.wake)
        return edits

    def amend(roster: Roster) -> Roster:
        if request.instance:
            roster = build_roster(roster.data | {"instance_name": request.instance}, "--instance")
        if repo and request.role:
            roster = with_checkout(roster, request.role, repo.root)
        if repo:
            plan(repo, roster)
        return roster

    installed = await install_store(
        path,
        roster=_wanted(request, before),
        remote_url=request.remote_url,
        notify=notify,
        amend=amend,
        dry_run=request.dry_run,
    )
    changes = describe_change(before, installed.roster) if before else []
    if not installed.roster.addressable:
        notify("The roster has nobody to send to. Add members with --members.")
    if not repo:
        return Outcome(installed, changes, agents, [])

    edits = plan(repo, installed.roster)
    if not request.dry_run:
        edits.apply()
    tracked = [edit.name for edit in edits.changes if edit.tracked and edit.new]
    if not request.dry_run and (ignored := sorted({*tracked} - {*repo.addable(tracked)})):
        notify(f"git ignores {', '.join(ignored)}, so other checkouts need `git add -f` of it.")
    if agents and find_spec("mcp") is None:
        notify("The MCP server will not start until you `pip install 'pibmo-relay[mcp]'`.")
    for note in edits.notes:
        notify(note)
    return Outcome(installed, changes, agents, edits.changes)


def take_down(repo: ProductRepo, store: Path | None, notify: Notify, dry_run: bool) -> list[Edit]:
    """Remove what `set_up` put in the product repo. The store is only read."""
    roster = None
    with suppress(RelayError):
        roster = store and current_roster(store, notify)
    edits = plan_uninstall(repo, [roster.instance_name] if roster else [])
    if not dry_run:
        edits.apply()
    for note in edits.notes:
        notify(note)
    return edits.changes


def _wanted(request: Request, before: Roster | None) -> Roster | None:
    if request.seats:
        return with_seats(before, request.seats, request.repo.worktrees if request.repo else ())
    roster = request.roster
    if roster and before and "sites" in before.data and "sites" not in roster.data:
        # `site add` writes these to the store's copy alone, so a person's file would drop them.
        return build_roster(roster.data | {"sites": before.data["sites"]})
    if not (roster or request.remote_url or is_store(request.store)):
        raise RelayError(
            "no_roster",
            f"There is no store at {request.store} yet. Name the team with --members a,b or "
            "--config team.json, or join one with --remote-url URL.",
        )
    return roster


def _check_outside(store: Path, repo: ProductRepo | None) -> None:
    """Refuse a store in the product repo, where mail would be committed to the product."""
    if repo and (inside := [t for t in repo.worktrees if store.resolve().is_relative_to(t)]):
        raise RelayError(
            "store_in_repo",
            f"The store {store} is inside the product repo {inside[0]}. "
            f"Choose a folder outside it, such as {repo.sibling_store}.",
        )
