"""`pibmo-relay-install`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.cli.display import columns
from pibmo_relay.cli.options import opened
from pibmo_relay.cli.session import Session, current, run_until_signalled
from pibmo_relay.install import hosts, scripts, setup
from pibmo_relay.install.edits import Edit
from pibmo_relay.install.interview import interview
from pibmo_relay.install.members import parse_seats
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.install.setup import Outcome, Request
from pibmo_relay.install.store import install_store, is_store
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.identity import resolve_identity
from pibmo_relay.model.roster import MAX_ROSTER, Roster, parse_roster
from pibmo_relay.model.text import inert, inert_block


def _text(metavar: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help, callback=_not_empty)
    return option


def _not_empty(value: str | None) -> str | None:
    if value is not None and not value.strip():
        raise typer.BadParameter("it is empty")
    return value


def install(
    ctx: typer.Context,
    config: Annotated[str | None, _text("FILE", "The team.json to install; - is stdin.")] = None,
    members: Annotated[
        str | None,
        _text("ROLE[=DIR],...", "The whole team, with checkouts. Members left out are retired."),
    ] = None,
    remote_url: Annotated[
        str | None, _text("URL", "The git repository to sync with: empty, or a store to join.")
    ] = None,
    checkout_role: Annotated[
        str | None,
        typer.Option("--role", metavar="ROLE", help="The member that works in this checkout."),
    ] = None,
    instance: Annotated[
        str | None, _text("NAME", "Call the command tools/NAME.sh. At first: mail.")
    ] = None,
    agents: Annotated[
        str | None,
        _text("LIST", "Of claude,codex,gemini, or none. Default: those with a folder in the repo."),
    ] = None,
    wake: Annotated[
        bool | None,
        typer.Option(help="Let new mail start a turn in an idle Claude Code. At first: no."),
    ] = None,
    repo: Annotated[
        str | None, _text("DIR", "The product repo. Default: the one around this folder.")
    ] = None,
    no_repo: Annotated[bool, typer.Option("--no-repo", help="Set up only the store.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Undo the repo's set-up. All mail is kept.")
    ] = False,
) -> None:
    """Create, join or update a team's mail store, and set up the product repo and its agents.

    The store goes beside the repo, in <repo>-mail. With no options on a terminal, this asks who
    is on the team. Running it again is safe, and is how the roster is changed.
    """
    session = current(ctx)
    if config and members:
        raise typer.BadParameter("give --config or --members, not both")
    if no_repo and (repo or agents or uninstall):
        raise typer.BadParameter("--no-repo goes with none of --repo, --agents and --uninstall")
    if uninstall and any((config, members, remote_url, checkout_role, instance, agents, wake)):
        raise typer.BadParameter("--uninstall takes only --repo and --dry-run")
    product = None if no_repo else setup.choose_repo(Path(repo) if repo else None)
    if product is None and (uninstall or hosts.parse_hosts(agents or "")):
        raise RelayError(
            "not_a_repo", "This folder is not in a product repo. Name one with --repo."
        )
    if product and uninstall:
        return _uninstall(session, product, dry_run)

    request = Request(
        store=setup.choose_store(session.store, product),
        repo=product,
        roster=_read_roster(config) if config else None,
        seats=parse_seats(members) if members else None,
        remote_url=remote_url,
        instance=instance,
        role=checkout_role,
        agents=hosts.parse_hosts(agents) if agents else None,
        wake=wake,
        dry_run=dry_run,
    )
    if not (config or members or remote_url or is_store(request.store)) and os.isatty(0):
        request = _interview(request)
    outcome = run_until_signalled(lambda: setup.set_up(request, session.notice))
    flushed = outcome.installed.flushed
    if flushed and flushed.delivery == "queued":
        session.notice(f"The store is ready here, but not pushed. {flushed.reason}")
    lines = _describe(request, outcome)
    return _report(session, outcome.as_json(), lines, outcome.edits, dry_run)


def _read_roster(name: str) -> Roster:
    with opened(name) as file:
        return parse_roster(file.read(MAX_ROSTER + 1), name, strict=True)


def _interview(request: Request) -> Request:
    def ask(question: str, default: str) -> str:
        return str(typer.prompt(question, default, show_default=bool(default), err=True))

    def say(line: str) -> None:
        typer.echo(line, err=True)

    def has_team(url: str) -> bool:
        try:
            run_until_signalled(
                lambda: install_store(
                    request.store, roster=None, remote_url=url, notify=say, dry_run=True
                )
            )
        except RelayError as error:
            if error.code != "no_roster":
                raise
            return False
        return True

    answered = interview(request, ask, say, has_team)
    say("")
    return answered


def _uninstall(session: Session, repo: ProductRepo, dry_run: bool) -> None:
    store = None
    with suppress(RelayError):
        store = setup.choose_store(session.store, repo)
    edits = setup.take_down(repo, store, session.notice, dry_run)
    lines = _changed(edits) or ["Nothing is installed in this repo."]
    kept = store if store and is_store(store) else None
    if kept:
        lines.append(f"The store and all its mail stay in {kept}.")
    _report(session, {"store": kept and str(kept)}, lines, edits, dry_run)


def _describe(request: Request, outcome: Outcome) -> list[str]:
    installed, repo = outcome.installed, request.repo
    roster, flushed = installed.roster, installed.flushed
    local = flushed and flushed.delivery == "local"
    sync = ", on this machine only" if local else f", synced with {roster.remote}/{roster.branch}"
    changes = f": {', '.join(outcome.roster_changes)}" if outcome.roster_changes else ""
    lines = [f"{installed.action:9} store {installed.path}{sync if flushed else ''}{changes}"]
    lines += _changed(outcome.edits)
    seats = [[f"    {m.role}", m.status, m.checkout_path or ""] for m in roster.members.values()]
    lines += ["roster:", *columns(seats)]
    if repo is None or request.dry_run:
        return lines

    steps = []
    if tracked := repo.addable([edit.name for edit in outcome.edits if edit.tracked]):
        steps.append(
            f"Commit the set-up, so that other checkouts get it: git add {shlex.join(tracked)}"
        )
    touched = {edit.name for edit in outcome.edits}
    steps += [host.first_use for host in outcome.agents if host.hooks_file in touched]
    if not hosts.registered(repo.root, [roster.instance_name]) and request.agents is None:
        steps.append("No agent has hooks yet. Add them with --agents claude,codex,gemini.")
    command = f"./{scripts.wrapper(roster.instance_name)}"
    if identity := resolve_identity(roster, None, {}, str(repo.root)):
        steps.append(f"This checkout is {identity.role}. Try `{command} who`.")
    else:
        steps.append("This checkout is no member's. Run this again with --role, or set RELAY_ROLE.")
    return [*lines, "", *steps]


def _changed(edits: list[Edit]) -> list[str]:
    return [f"{edit.action:9} {edit.name}" for edit in edits]


def _report(
    session: Session, value: dict[str, object], lines: list[str], edits: list[Edit], dry_run: bool
) -> None:
    files = [{"path": str(edit.path), "action": edit.action} for edit in edits]
    value = value | {"files": files, "dry_run": dry_run}
    text = "\n".join(map(inert, lines))
    if dry_run:
        diffs = [inert_block(edit.diff()) for edit in edits if edit.action == "updated"]
        session.result(value, "\n\n".join(["Dry run. This would be done:", text, *diffs]))
    else:
        session.confirm(value, text)
