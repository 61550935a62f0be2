"""One run of the installer: the store and the product repo together, or neither."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from shlex import join
from typing import Any

from pibmo_relay.install import host_hooks, hosts, machine, product, scripts
from pibmo_relay.install.hosts import HOSTS, Host, parse_hosts
from pibmo_relay.install.interview import Terminal, advice_without_store, interview
from pibmo_relay.install.options import InstallOptions, choose_repo, choose_store, parse_members
from pibmo_relay.install.plan import FileChange, FilePlan
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.install.store import InstalledStore, current_roster, install_store, is_store
from pibmo_relay.locate import caller_at, recorded_role
from pibmo_relay.mailbox.results import Written
from pibmo_relay.model.errors import RelayError, install_advice
from pibmo_relay.model.identity import identify
from pibmo_relay.model.members import describe_change, keeping_former, with_members
from pibmo_relay.model.roster import Roster, build_roster
from pibmo_relay.store.clone import Notify
from pibmo_relay.store.index import Progress, no_progress

__all__ = [
    "FileChange",
    "InstallOptions",
    "Installation",
    "ProductRepo",
    "Terminal",
    "choose_repo",
    "choose_store",
    "interview",
    "is_store",
    "parse_hosts",
    "parse_members",
    "set_up",
    "take_down",
    "team_at",
]


@dataclass(frozen=True)
class Installation:
    """What was done, or in a dry run would be. `checkouts` has this machine's recorded roles."""

    store: InstalledStore
    roster_changes: list[str]
    agents: Sequence[Host]
    files: list[FileChange]
    checkouts: dict[Path, str]
    next_steps: list[str]

    def as_json(self) -> dict[str, Any]:
        store, delivery = self.store, self.store.delivery
        return {
            "store": str(store.path),
            "action": store.action,
            "instance": store.roster.instance_name,
            "members": [member._asdict() for member in store.roster.members.values()],
            "checkouts": {str(path): role for path, role in self.checkouts.items()},
            "agents": [host.name for host in self.agents],
            **(Written(*delivery).as_json() if delivery else {}),
        }


async def set_up(
    options: InstallOptions, notify: Notify, progress: Progress = no_progress
) -> Installation:
    """Install. Raises RelayError before anything is written if any part would be refused."""
    repo, agents = options.repo, _agents(options)
    _check(options, agents)
    before = current_roster(options.store, notify)

    def amend(roster: Roster) -> Roster:
        if options.instance:
            roster = build_roster(roster.data | {"instance_name": options.instance}, "--instance")
        _plan(options, agents, before, roster)
        return roster

    store = await install_store(
        options.store,
        roster=_wanted(options, before),
        remote_url=options.remote_url,
        notify=notify,
        amend=amend,
        merge=options.merge,
        progress=progress,
        dry_run=options.dry_run,
    )
    plan = _plan(options, agents, before, store.roster)
    if not store.roster.addressable:
        plan.notes.append("The roster has nobody to send to. Add members with --members.")
    if agents and find_spec("mcp") is None:
        plan.notes.append(f"The MCP server will not start until you run: {install_advice('mcp')}")
    steps = []
    if not options.dry_run:
        plan.apply()
        steps = list(_next_steps(options, repo, plan, store.roster)) if repo else []
    for note in plan.notes:
        notify(note)
    known = {
        tree: role for tree in (repo.worktrees if repo else ()) if (role := recorded_role(tree))
    }
    changes = describe_change(before, store.roster) if before else []
    return Installation(store, changes, agents, plan.changes, known | _checkouts(options), steps)


async def team_at(url: str, store: Path, notify: Notify) -> Roster | None:
    """The roster of the store at `url`, or None if that repository is empty."""
    try:
        found = await install_store(store, roster=None, remote_url=url, notify=notify, dry_run=True)
    except RelayError as error:
        if error.code != "no_roster":
            raise
        return None
    return found.roster


def take_down(
    repo: ProductRepo, given_store: str | None, notify: Notify, dry_run: bool
) -> tuple[list[FileChange], Path | None]:
    """Remove what `set_up` put in this checkout. Also gives the store, which is only read."""
    store = roster = None
    with suppress(RelayError):
        store = choose_store(given_store, repo)
        roster = current_roster(store, notify)
    plan = FilePlan(repo.root)
    instances = scripts.installed_instances(repo.root)
    if roster:
        instances.add(roster.instance_name)
    product.remove(plan, repo, instances)
    machine.remove(plan, repo, instances)
    if not dry_run:
        plan.apply()
    for note in plan.notes:
        notify(note)
    return plan.changes, store if store and is_store(store) else None


def _agents(options: InstallOptions) -> Sequence[Host]:
    if options.repo is None:
        return []
    return hosts.present(options.repo.root) if options.agents is None else options.agents


def _check(options: InstallOptions, agents: Sequence[Host]) -> None:
    store, repo = options.store, options.repo
    if repo and (inside := [t for t in repo.worktrees if store.resolve().is_relative_to(t)]):
        raise RelayError(
            "store_in_repo",
            f"The store {store} is inside the product repo {inside[0]}. "
            f"Choose a folder outside it, such as {repo.sibling_store}.",
        )
    if options.role and not repo:
        raise RelayError("not_a_repo", "--role names the member in a product repo's checkout.")
    if options.wake and not any(host.background for host in agents):
        raise RelayError(
            "bad_agent",
            "Only Claude Code and Codex can be woken. Add one to --agents, or have the agent "
            "call `wait`.",
        )


def _wanted(options: InstallOptions, before: Roster | None) -> Roster | None:
    if options.members:
        return with_members(before, options.members, "--members")
    roster = options.roster
    if roster and before:
        roster = keeping_former(roster, before)
    if roster and before and "sites" in before.data and "sites" not in roster.data:
        # `site add` writes these to the store's copy alone, so a person's file would drop them.
        return build_roster(roster.data | {"sites": before.data["sites"]})
    if not (roster or options.remote_url or is_store(options.store)):
        raise RelayError(
            "no_roster", f"There is no store at {options.store}. {advice_without_store(options)}"
        )
    return roster


def _checkouts(options: InstallOptions) -> dict[Path, str]:
    named = {path: role for role, path in options.members.items() if path}
    return named | ({options.repo.root: options.role} if options.repo and options.role else {})


def _plan(
    options: InstallOptions, agents: Sequence[Host], before: Roster | None, roster: Roster
) -> FilePlan:
    repo, instance = options.repo, roster.instance_name
    plan = FilePlan(repo.root if repo else options.store)
    if repo:
        product.add(plan, instance, agents, [before.instance_name] if before else [])
        if options.wake is not None:
            for host in agents if options.wake else hosts.registered(repo.root, [instance]):
                host_hooks.set_waking(plan, host, instance, options.wake)
        machine.set_store(plan, repo, options.store)
    for checkout, role in _checkouts(options).items():
        roster.check_sender(role)
        machine.set_role(plan, checkout, role)
    return plan


def _next_steps(
    options: InstallOptions, repo: ProductRepo, plan: FilePlan, roster: Roster
) -> Iterator[str]:
    tracked = {change.name: change for change in plan.changes if change.tracked}
    addable = repo.addable([*tracked])
    if ignored := [name for name, change in tracked.items() if change.new and name not in addable]:
        plan.notes.append(
            f"git ignores {', '.join(ignored)}, so other checkouts need `git add -f` of it."
        )
    if addable:
        yield f"Commit the set-up, so that other checkouts get it: git add {join(addable)}"
    yield from (host.first_use for host in HOSTS.values() if host.hooks_file in tracked)
    if not hosts.registered(repo.root, [roster.instance_name]) and options.agents is None:
        yield "No agent has hooks yet. Add them with --agents claude,codex,gemini."
    if identity := identify(roster, caller_at(str(repo.root), {})):
        command = scripts.wrapper(roster.instance_name)
        yield f"This checkout is {identity.role}. Try `./{command} who`."
    else:
        yield "This checkout is no member's. Run this again with --role, or set RELAY_ROLE."
