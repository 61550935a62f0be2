"""The questions that a person at a terminal is asked in place of writing a team.json."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from pibmo_relay.install import hosts, scripts
from pibmo_relay.install.edits import Edits
from pibmo_relay.install.members import parse_seats, with_seats
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.install.setup import Request
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import build_roster
from pibmo_relay.model.text import inert

T = TypeVar("T")


class Ask(Protocol):
    def __call__(self, question: str, default: str) -> str: ...


def interview(
    request: Request, ask: Ask, say: Callable[[str], None], has_team: Callable[[str], bool]
) -> Request:
    """Fill in what `request` leaves open. `has_team` says if a remote has a store to join."""

    def answer(question: str, default: str, check: Callable[[str], T]) -> T:
        while True:
            try:
                return check(ask(question, default).strip())
            except RelayError as error:
                say(f"  {inert(error.message.removeprefix('--members: '))}")

    seats: dict[str, Path | None] = {}

    def seat(text: str, checkout: Path | None) -> None:
        added = dict(parse_seats(text)) if text not in ("", "-") else {}
        if taken := added.keys() & seats.keys():
            raise RelayError("bad_roster", f"{min(taken)!r} is already a member.")
        if checkout and len(added) > 1:
            raise RelayError("bad_roster", "A checkout has one member.")
        if not (checkout or seats or added):
            raise RelayError("bad_roster", "A team needs at least one member.")
        with_seats(None, seats | added)
        seats.update({role: checkout or named for role, named in added.items()})

    repo = request.repo
    say(f"Mail will be kept in {inert(str(request.store))}.")
    say("To reach other machines it needs a git repository of its own, empty or the team's.")
    url, joining = answer(
        "Its URL (blank for this machine only)", "", lambda url: (url, url and has_team(url))
    )
    request = replace(request, remote_url=url or None)
    if joining:
        return request

    if repo:
        say("\nEach agent has a role, which is its address. Answer - to leave a checkout out.")
        for tree in repo.worktrees:
            question = f"Role in {inert(str(tree))}"
            answer(question, _suggested_role(repo, tree), lambda text, t=tree: seat(text, t))  # type: ignore[misc]
    others = "Other roles, such as on other machines" if seats else "Roles"
    answer(f"{others} (separated by commas)", "", lambda text: seat(text, None))
    request = replace(request, seats=seats)
    if repo and not request.instance:
        name = answer("Name of the command, tools/NAME.sh", "mail", lambda n: _free_name(repo, n))
        request = replace(request, instance=name)
    if repo and request.agents is None:
        found = ",".join(host.name for host in hosts.present(repo.root)) or "none"
        agents = answer(f"Agents to set up ({', '.join(hosts.HOSTS)})", found, hosts.parse_hosts)
        request = replace(request, agents=agents)
    return request


def _suggested_role(repo: ProductRepo, tree: Path) -> str:
    if tree == repo.main:
        return "lead"
    name = tree.name.removeprefix(f"{repo.main.name}-") if repo.main else tree.name
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:64] or "-"


def _free_name(repo: ProductRepo, name: str) -> str:
    build_roster({"instance_name": name}, "That name")
    scripts.add(Edits(repo.root), name)
    return name
