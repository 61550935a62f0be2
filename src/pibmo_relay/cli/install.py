"""`pibmo-relay-install`."""

import os
from typing import Annotated

import typer

from pibmo_relay.app import install as installer
from pibmo_relay.app.install import FileChange, Installation, InstallOptions, ProductRepo
from pibmo_relay.cli.display import columns
from pibmo_relay.cli.options import opened
from pibmo_relay.cli.session import Session, current, run_until_signalled
from pibmo_relay.model.errors import RelayError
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
        _text("ROLE[=DIR],...", "Members to add, each with its checkout here if it has one."),
    ] = None,
    remote_url: Annotated[
        str | None, _text("URL", "The git repository to sync with: empty, or a store to join.")
    ] = None,
    merge: Annotated[
        bool,
        typer.Option("--merge", help="Join this store to another that also holds mail, for good."),
    ] = False,
    checkout_role: Annotated[
        str | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            help="The member that works in this checkout.",
            callback=_not_empty,
        ),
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
        typer.Option(help="Let new mail wake an idle Claude Code or Codex. At first: no."),
    ] = None,
    repo: Annotated[
        str | None, _text("DIR", "The product repo. Default: the one around this folder.")
    ] = None,
    no_repo: Annotated[bool, typer.Option("--no-repo", help="Set up only the store.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Undo this checkout's set-up. All mail is kept.")
    ] = False,
) -> None:
    """Create, join or update a team's mail store, and set up the product repo and its agents.

    The store goes beside the repo, in <repo>-mail. With no options on a terminal, this asks who
    is on the team. Running it again is safe. `pibmo-relay member` adds or retires one member.
    """
    session = current(ctx)
    if config and members:
        raise typer.BadParameter("give --config or --members, not both")
    if no_repo and (repo or agents or uninstall):
        raise typer.BadParameter("--no-repo goes with none of --repo, --agents and --uninstall")
    if uninstall and any((config, members, remote_url, checkout_role, instance, agents, wake)):
        raise typer.BadParameter("--uninstall takes only --repo and --dry-run")
    if merge and not remote_url:
        raise typer.BadParameter("--merge goes with --remote-url")
    product = None if no_repo else installer.choose_repo(repo)
    hosts = installer.parse_hosts(agents) if agents else None
    if product is None and (uninstall or hosts):
        raise RelayError(
            "not_a_repo", "This folder is not in a product repo. Name one with --repo."
        )
    if product and uninstall:
        return _uninstall(session, product, dry_run)

    joining = bool(remote_url) and not (config or members)
    options = InstallOptions(
        store=installer.choose_store(session.store, product, joining=joining),
        repo=product,
        roster=_read_roster(config) if config else None,
        members=installer.parse_members(members) if members else {},
        remote_url=remote_url,
        merge=merge,
        instance=instance,
        role=checkout_role,
        agents=hosts,
        wake=wake,
        dry_run=dry_run,
    )
    if not (config or members or remote_url or installer.is_store(options.store)) and os.isatty(0):
        options = _interview(options)
    done = run_until_signalled(lambda: installer.set_up(options, session.notice, session.progress))
    if (delivery := done.store.delivery) and delivery.reason:
        session.notice(f"The store is ready here, but not pushed. {delivery.reason}")
    return _report(session, done.as_json(), _describe(done), done.files, dry_run)


def _read_roster(name: str) -> Roster:
    with opened(name) as file:
        return parse_roster(file.read(MAX_ROSTER + 1), name, strict=True)


def _interview(options: InstallOptions) -> InstallOptions:
    def ask(question: str, default: str) -> str:
        return str(typer.prompt(question, default, show_default=bool(default), err=True))

    def say(line: str) -> None:
        typer.echo(line, err=True)

    def team_at(url: str) -> Roster | None:
        return run_until_signalled(lambda: installer.team_at(url, options.store, say))

    answered = installer.interview(options, installer.Terminal(ask, say), team_at)
    say("")
    return answered


def _uninstall(session: Session, repo: ProductRepo, dry_run: bool) -> None:
    files, store = installer.take_down(repo, session.store, session.notice, dry_run)
    lines = _changed(files) or ["Nothing is installed in this checkout."]
    if store:
        lines.append(f"The store and all its mail stay in {store}.")
    _report(session, {"store": store and str(store)}, lines, files, dry_run)


def _describe(done: Installation) -> list[str]:
    store, roster = done.store, done.store.roster
    upstream = f"{roster.remote}/{roster.branch}"
    endings = {"pushed": f", synced with {upstream}", "local": ", on this machine only"}
    sync = (
        endings.get(store.delivery.state, f", not pushed to {upstream}") if store.delivery else ""
    )
    changes = f": {', '.join(done.roster_changes)}" if done.roster_changes else ""
    here = {role: str(path) for path, role in done.checkouts.items()}
    rows = [
        [f"    {member.role}", member.status, here.get(member.role) or member.checkout_path or ""]
        for member in roster.members.values()
    ]
    return [
        f"{store.action:9} store {store.path}{sync}{changes}",
        *_changed(done.files),
        "roster:",
        *columns(rows),
        *(["", *done.next_steps] if done.next_steps else []),
    ]


def _changed(files: list[FileChange]) -> list[str]:
    return [f"{change.action:9} {change.name}" for change in files]


def _report(
    session: Session,
    value: dict[str, object],
    lines: list[str],
    files: list[FileChange],
    dry_run: bool,
) -> None:
    listed = [{"path": str(change.path), "action": change.action} for change in files]
    value = value | {"files": listed, "dry_run": dry_run}
    text = "\n".join(map(inert, lines))
    if dry_run:
        diffs = [inert_block(change.diff()) for change in files if change.action == "updated"]
        session.result(value, "\n\n".join(["Dry run. This would be done:", text, *diffs]))
    else:
        session.confirm(value, text)
