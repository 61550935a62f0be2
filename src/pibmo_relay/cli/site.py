"""The `site` commands: routes to other sites, and what came over them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pibmo_relay.cli import outcomes
from pibmo_relay.cli.options import MessageId, Offline, PushTimeout
from pibmo_relay.cli.session import Session, current
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import count, inert

if TYPE_CHECKING:
    from pibmo_relay.app.relay import Relay
    from pibmo_relay.mailbox.results import Written
    from pibmo_relay.mailbox.views import Mailbox
    from pibmo_relay.model.roster import Site
    from pibmo_relay.sites.settings import Route

app = typer.Typer(help="Exchange mail with other sites through a vault.")

SiteName = Annotated[str, typer.Argument(metavar="NAME", help="Your name for the site.")]
Speakers = Annotated[
    list[str] | None,
    typer.Option("--as", metavar="ROLE=ADDRESS", help="A role's address there. Repeatable."),
]
Peers = Annotated[
    list[str] | None,
    typer.Option("--peer", metavar="ADDRESS", help="Someone there to write to. Repeatable."),
]


@app.command()
def add(
    ctx: typer.Context,
    name: SiteName,
    vault: Annotated[
        Path | None, typer.Option(metavar="DIR", help="This machine's `sgit clone` of the vault.")
    ] = None,
    speakers: Speakers = None,
    peers: Peers = None,
    brief: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Your purpose there, for brief.md.")
    ] = None,
    timeout: PushTimeout = None,
) -> None:
    """Join a vault, or add addresses and peers to a site.

    The names go into team.json for the whole team. The folder is this machine's alone.
    """
    from pibmo_relay.sites import joining, routes

    session = current(ctx)
    if brief is not None and vault is None:
        raise typer.BadParameter("--brief needs --vault")

    async def work(relay: "Relay") -> "tuple[Site, Written]":
        route = (
            None if vault is None else joining.vault_route(relay.replica.store, name, vault, brief)
        )
        site, written = await enrol(relay, name, speakers, peers, route)
        if route:
            report = await routes.carry_site(
                relay.replica, site, timeout=relay.replica.policy.timeout
            )
            if report.error:
                session.notice(f"Added, but `flush` must finish the check-in. {report.error}")
            await relay.replica.deliver(await relay.replica.call(relay.replica.store.queued))
        return site, written

    confirm_added(session, *session.run(work, timeout))


async def enrol(
    relay: "Relay",
    name: str,
    speakers: list[str] | None,
    peers: list[str] | None,
    route: "Route | None",
) -> "tuple[Site, Written]":
    """Put the names in the roster and, if there is one, the route in this machine's settings."""
    from pibmo_relay.sites import joining
    from pibmo_relay.sites.settings import LaneRoute, Settings

    settings = Settings(relay.replica.store.state_dir)
    before = (await relay.who()).roster
    if route is None and name not in before.sites:
        raise RelayError("no_route", "A new site needs --vault DIR. For a lane, use `lane add`.")
    roster = joining.with_site(before, name, speakers or (), peers or ())
    if isinstance(route or settings.load(name), LaneRoute):
        sender = joining.lane_sender(roster.sites[name])
        route = replace(route, sender=sender) if isinstance(route, LaneRoute) else None
    written = await relay.set_roster(roster, base=before)
    if route:
        settings.save(name, route)
    return roster.sites[name], written


def confirm_added(session: Session, site: "Site", written: "Written") -> None:
    speakers = ", ".join(f"{role} as {address}" for role, address in site.addresses.items())
    text = f"added    {site.name}: {speakers}; peers: {', '.join(site.peers) or 'none yet'}"
    outcomes.written(session, written, text)


@app.command("list")
def list_(ctx: typer.Context, offline: Offline = False) -> None:
    """Show each site, its peers, and the route from here."""
    from pibmo_relay.sites.quarantine import Quarantine
    from pibmo_relay.sites.settings import LaneRoute, Settings, VaultRoute

    def describe(mailbox: "Mailbox", site: "Site") -> dict[str, Any]:
        route = None
        match Settings(mailbox.store.state_dir).load(site.name):
            case VaultRoute(vault=folder):
                route = f"vault {folder}"
            case LaneRoute(url=url, vault_id=vault_id):
                route = f"lane into {vault_id} at {url}"
        held = len(Quarantine(mailbox.store, site.name).items())
        names = {"name": site.name, "as": site.addresses, "peers": site.peers}
        return {**names, "route": route, "quarantined": held}

    session = current(ctx)
    sites = session.look(
        lambda m: [describe(m, site) for site in m.store.snapshot().roster.sites.values()], offline
    )
    lines = []
    for site in sites:
        lines.append(f"{site['name']}: {inert(site['route'] or 'no route on this machine')}")
        lines += [f"    {inert(role)} as {address}" for role, address in site["as"].items()]
        lines.append(f"    peers: {', '.join(site['peers']) or 'none yet'}")
        if site["quarantined"]:
            lines.append(f"    quarantined: {site['quarantined']:,}")
    session.result({"sites": sites}, "\n".join(lines) or "No sites. Add one with `site add`.")


@app.command()
def remove(
    ctx: typer.Context,
    name: SiteName,
    peers: Annotated[
        list[str] | None,
        typer.Option("--peer", metavar="ADDRESS", help="Only take this peer off the roster."),
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Also take the site off the team's roster.")
    ] = False,
) -> None:
    """Forget this machine's route to a site. Mail and the vault itself are left alone."""
    from pibmo_relay.sites import joining
    from pibmo_relay.sites.settings import Settings

    session = current(ctx)
    if peers and everywhere:
        raise typer.BadParameter("give --peer or --everywhere, not both")

    async def work(relay: "Relay") -> "Written | None":
        settings, written = Settings(relay.replica.store.state_dir), None
        if not peers:
            joining.check_removable(settings, name, required=not everywhere)
        if peers or everywhere:
            before = (await relay.who()).roster
            roster = joining.without_site(before, name, peers or ())
            await relay.replica.query(lambda q: joining.check_nothing_stranded(q, name, roster))
            written = await relay.set_roster(roster, base=before)
        if not peers:
            settings.path(name).unlink(missing_ok=True)
        return written

    if written := session.run(work):
        outcomes.written(session, written, f"removed  {inert(', '.join(peers or [name]))}")
    else:
        session.confirm({"removed": name}, f"removed  this machine's route to {name}")


@app.command()
def quarantine(
    ctx: typer.Context,
    name: SiteName,
    clear: Annotated[bool, typer.Option("--clear", help="Delete what is listed.")] = False,
) -> None:
    """List what came here from a site and was refused, and why."""
    from pibmo_relay.sites.joining import find_site
    from pibmo_relay.sites.quarantine import Quarantine

    session = current(ctx)
    held = session.look(
        lambda m: Quarantine(m.store, find_site(m.store.snapshot().roster, name).name), True
    )
    items = held.items()
    lines = [
        line
        for item in items
        for line in (f"{item.date[:19]}Z  {item.source}: {item.reason}", f"    {item.file}")
    ]
    if clear:
        held.clear(items)
        lines.append(f"deleted  {count(len(items), 'item')}")
    text = "\n".join(map(inert, lines)) or "Nothing is in quarantine."
    session.result({"items": [vars(item) for item in items], "total": len(items)}, text)


@app.command()
def original(
    ctx: typer.Context,
    message_id: MessageId,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file to write it to.")],
    offline: Offline = False,
) -> None:
    """Save the .eml of a message that `read` shows only in part."""
    from pibmo_relay.sites.incoming import original_of

    session = current(ctx)
    data = session.look(lambda m: m.index.query(lambda q: original_of(q, message_id)), offline)
    try:
        with out.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise RelayError("bad_file", f"Cannot write {out}: {error.strerror}.") from None
    session.confirm({"file": str(out)}, f"saved    {inert(str(out))}")
