"""The `site` commands: routes to other sites, and what came over them."""

from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.cli import outcomes
from pibmo_relay.cli.options import MessageId, Offline, PushTimeout
from pibmo_relay.cli.session import Session, current
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import count, inert
lazy from pibmo_relay.app import site_views
lazy from pibmo_relay.app.offline import Written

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
    session, addresses = current(ctx), parse_speakers(speakers)
    if brief is not None and vault is None:
        raise typer.BadParameter("--brief needs --vault")
    written = session.run(
        lambda relay: relay.add_site(
            name, vault=vault, addresses=addresses, peers=peers or (), brief=brief
        ),
        timeout,
    )
    confirm_added(session, name, written)


def parse_speakers(given: list[str] | None) -> dict[str, str]:
    """The values of --as, which repeats or takes commas."""
    addresses = {}
    for pair in filter(str.strip, ",".join(given or ()).split(",")):
        role, _, address = pair.partition("=")
        if not address.strip():
            raise RelayError("bad_address", f"--as takes ROLE=ADDRESS, not '{inert(pair, 80)}'.")
        addresses[role.strip()] = address
    return addresses


def confirm_added(session: Session, name: str, written: Written) -> None:
    site = session.look(lambda mailbox: mailbox.who(), True).roster.sites[name]
    speakers = ", ".join(f"{role} as {address}" for role, address in site.addresses.items())
    text = f"added    {name}: {speakers}; peers: {', '.join(site.peers) or 'none yet'}"
    outcomes.written(session, written, text)


@app.command("list")
def list_(ctx: typer.Context, offline: Offline = False) -> None:
    """Show each site, its peers, and the route from here."""
    session = current(ctx)
    found = session.look(site_views.sites, offline)
    lines = []
    for site, route, quarantined in found:
        lines.append(f"{site.name}: {inert(route or 'no route on this machine')}")
        lines += [f"    {inert(role)} as {address}" for role, address in site.addresses.items()]
        lines.append(f"    peers: {', '.join(site.peers) or 'none yet'}")
        if quarantined:
            lines.append(f"    quarantined: {quarantined:,}")
    text = "\n".join(lines) or "No sites. Add one with `site add`."
    session.result({"sites": [one.as_json() for one in found]}, text)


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
    session = current(ctx)
    if peers and everywhere:
        raise typer.BadParameter("give --peer or --everywhere, not both")
    if written := session.run(
        lambda r: r.remove_site(name, peers=peers or (), everywhere=everywhere)
    ):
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
    session = current(ctx)
    items = session.look(lambda mailbox: site_views.quarantine(mailbox, name, clear=clear), True)
    lines = [
        line
        for item in items
        for line in (f"{item.date[:19]}Z  {item.source}: {item.reason}", f"    {item.file}")
    ]
    if clear:
        lines.append(f"deleted  {count(len(items), 'item')}")
    text = "\n".join(map(inert, lines)) or "Nothing is in quarantine."
    session.result({"items": [item._asdict() for item in items], "total": len(items)}, text)


@app.command()
def original(
    ctx: typer.Context,
    message_id: MessageId,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file to write it to.")],
    offline: Offline = False,
) -> None:
    """Save the .eml of a message that `read` shows only in part."""
    session = current(ctx)
    data = session.look(lambda mailbox: site_views.original(mailbox, message_id), offline)
    try:
        with out.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise RelayError("bad_file", f"Cannot write {out}: {error.strerror}.") from None
    session.confirm({"file": str(out)}, f"saved    {inert(str(out))}")
