"""The questions that a person at a terminal is asked in place of writing a team.json."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pibmo_relay.install import hosts, scripts
from pibmo_relay.install.options import InstallOptions, parse_members
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.locate import caller_at
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.identity import identify
from pibmo_relay.model.members import with_members
from pibmo_relay.model.roster import Roster, build_roster
from pibmo_relay.model.text import inert


@dataclass(frozen=True)
class Terminal:
    """`ask` takes a question and its default answer."""

    ask: Callable[[str, str], str]
    say: Callable[[str], None]

    def answer[T](self, question: str, default: str, check: Callable[[str], T]) -> T:
        """Ask until `check` takes the answer."""
        while True:
            try:
                return check(self.ask(question, default).strip())
            except RelayError as error:
                self.say(f"  {inert(error.message.removeprefix('--members: '))}")


def interview(
    options: InstallOptions, terminal: Terminal, team_at: Callable[[str], Roster | None]
) -> InstallOptions:
    """Fill in what `options` leaves open. `team_at` gives the roster of a remote that has one."""
    repo = options.repo
    terminal.say(f"Mail will be kept in {inert(str(options.store))}.")
    has_team = bool(repo and scripts.installed_instances(repo.root))

    def check_url(url: str) -> tuple[str | None, Roster | None]:
        team = team_at(url) if url else None
        if has_team and not team:
            raise RelayError("no_roster", advice_without_store(options))
        return url or None, team

    if has_team:
        question = "This repo has a team. The URL of its mail repository"
    else:
        terminal.say("To reach other machines it needs a git repository, empty or the team's.")
        question = "Its URL (blank for this machine only)"
    url, team = terminal.answer(question, "", check_url)
    options = replace(options, remote_url=url)
    return _join(options, terminal, team) if team else _start(options, terminal)


def advice_without_store(options: InstallOptions) -> str:
    """What to do about there being no store. A repo that has a team is not told to start one."""
    join = "Join the team with --remote-url URL, or name its store on this machine with --store."
    if options.repo and scripts.installed_instances(options.repo.root):
        return join
    return f"{join} For a new team, give --members a,b or --config team.json."


def _join(options: InstallOptions, terminal: Terminal, team: Roster) -> InstallOptions:
    if options.repo is None or options.role:
        return options

    def check_role(role: str) -> InstallOptions:
        if role == "-":
            return options
        if role.startswith("+"):
            with_members(team, [role[1:]], "--members")
            return replace(options, role=role[1:], members={role[1:]: None})
        team.check_sender(role)
        return replace(options, role=role)

    guess = identify(team, caller_at(str(options.repo.root), {}))
    terminal.say(f"The team is {', '.join(team.addressable)}.")
    # A path in the roster may be another machine's, so it is not offered.
    default = guess.role if guess and guess.source != "checkout_path" else ""
    return terminal.answer("Role here (+NAME for a new member, - for none)", default, check_role)


def _start(options: InstallOptions, terminal: Terminal) -> InstallOptions:
    members: dict[str, Path | None] = {}

    def add(checkout: Path | None, text: str) -> None:
        added = parse_members(text) if text not in ("", "-") else {}
        if taken := added.keys() & members.keys():
            raise RelayError("bad_roster", f"{min(taken)!r} is already a member.")
        if checkout and len(added) > 1:
            raise RelayError("bad_roster", "A checkout has one member.")
        if not (checkout or members or added):
            raise RelayError("bad_roster", "A team needs at least one member.")
        with_members(None, members | added, "--members")
        members.update({role: checkout or named for role, named in added.items()})

    if repo := options.repo:
        terminal.say("\nEach agent has a role, its address. Answer - to leave a checkout out.")
        for tree in repo.worktrees:
            question = f"Role in {inert(str(tree))}"
            terminal.answer(question, _suggested_role(repo, tree), partial(add, tree))
    others = "Other roles, such as on other machines" if members else "Roles"
    terminal.answer(f"{others} (separated by commas)", "", partial(add, None))
    options = replace(options, members=members)
    if repo and not options.instance:
        question = "Name of the command, tools/NAME.sh"
        name = terminal.answer(question, "mail", partial(_free_name, repo))
        options = replace(options, instance=name)
    if repo and options.agents is None:
        question = f"Agents to set up ({', '.join(hosts.HOSTS)})"
        found = ",".join(host.name for host in hosts.present(repo.root)) or "none"
        options = replace(options, agents=terminal.answer(question, found, hosts.parse_hosts))
    return options


def _suggested_role(repo: ProductRepo, tree: Path) -> str:
    if tree == repo.main:
        return "lead"
    name = tree.name.removeprefix(f"{repo.main.name}-") if repo.main else tree.name
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:64] or "-"


def _free_name(repo: ProductRepo, name: str) -> str:
    build_roster({"instance_name": name}, "That name")
    scripts.add(FilePlan(repo.root), name)
    return name
