"""list, read, archive, thread, search, notify and wait."""

import json
import os
from datetime import datetime
from functools import partial
from typing import Annotated

import typer

from pibmo_relay.app.offline import DEFAULT_LIMIT, FOLDERS, Filters
from pibmo_relay.cli import display
from pibmo_relay.cli.options import (
    Limit,
    MessageId,
    Offline,
    PushTimeout,
    Queue,
    WaitTimeout,
    moment,
)
from pibmo_relay.cli.session import Session, current
from pibmo_relay.model.message import DEFAULT_WAIT, Message

_FOLDER = typer.Option(metavar="NAME", help=", ".join(FOLDERS), autocompletion=lambda: FOLDERS)


def list_(
    ctx: typer.Context,
    folder: Annotated[str, _FOLDER] = "inbox",
    unread: Annotated[bool, typer.Option("--unread", help="Only unread mail.")] = False,
    limit: Limit = DEFAULT_LIMIT,
    offline: Offline = False,
) -> None:
    """List your mail, newest first. A star means unread, and nothing is marked."""
    session = current(ctx)
    found = session.look(lambda m: m.list(folder, unread=unread, limit=limit), offline)
    empty = f"No {'unread ' if unread else ''}mail in {folder}."
    session.result(found.as_json(), display.listing(found, empty))


def read(
    ctx: typer.Context,
    message_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A message's id, or its start.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All unread mail.")] = False,
    offline: Offline = False,
) -> None:
    """Print a message, and mark it read once it is printed."""
    from pibmo_relay.cli.outcomes import show_message

    session = current(ctx)
    if everything == (message_id is not None):
        ctx.fail("Give one ID, or --all.")
    if message_id is None:
        _read_all(session, offline)
    else:
        show = partial(show_message, session)
        session.run(lambda relay: relay.read(message_id, show=show, offline=offline))


def _read_all(session: Session, offline: bool) -> None:
    shown = 0

    def show(message: Message) -> None:
        nonlocal shown
        if session.json:
            session.write(", " if shown else '{"messages": [')
            session.write(json.dumps(message.as_json_with_body()))
        else:
            session.write(("\n" if shown else "") + display.whole(message, quoted=True) + "\n")
        shown += 1

    try:
        session.run(lambda relay: relay.read_all(show=show, offline=offline))
    finally:
        if shown and session.json:
            session.write("], " + session.as_json({"total": shown}).removeprefix("{") + "\n")
    if not shown:
        session.result({"messages": [], "total": 0}, "No unread mail.")


def archive(
    ctx: typer.Context,
    message_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Ids, or their starts.")
    ],
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """File messages away, out of your inbox. This also marks them read."""
    from pibmo_relay.cli.outcomes import written

    session = current(ctx)
    done = session.run(lambda relay: relay.archive(message_ids, queue=queue), timeout)
    written(session, done, "\n".join(f"archived  {message_id}" for message_id in done.ids))


def thread(ctx: typer.Context, message_id: MessageId, offline: Offline = False) -> None:
    """Print a whole conversation, each message before its replies. Nothing is marked."""
    session = current(ctx)
    messages = session.look(lambda m: m.thread(message_id), offline)
    session.result(
        {"messages": [message.as_json_with_body() for message in messages], "total": len(messages)},
        "" if session.json else "\n\n".join(display.whole(m, quoted=True) for m in messages),
    )


def search(
    ctx: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="WORDS...", help="All must be found.")],
    sender: Annotated[
        str | None, typer.Option("--from", "--sender", metavar="ROLE", help="Only from this role.")
    ] = None,
    recipient: Annotated[
        str | None,
        typer.Option("--to", "--recipient", metavar="ROLE", help="Only to or cc this role."),
    ] = None,
    kind: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Only this type.")
    ] = None,
    folder: Annotated[str | None, _FOLDER] = None,
    since: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="WHEN", help="From a date (UTC), or an age like 7d."),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(parser=moment, metavar="WHEN", help="Before a date or an age."),
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    offline: Offline = False,
) -> None:
    """Search all subjects and bodies, best match first."""
    session, filters = current(ctx), Filters(sender, recipient, kind, folder, since, until)
    found = session.look(lambda m: m.search(" ".join(words), filters, limit), offline)
    session.result(found.as_json(), display.listing(found, "No mail matches."))


def notify(ctx: typer.Context, offline: Offline = False) -> None:
    """Print a short banner of unread mail, if there is any."""
    session = current(ctx)
    unread = session.look(
        lambda m: m.unread(os.environ.get("RELAY_COMMAND", "pibmo-relay")), offline
    )
    session.result(unread.listing.as_json(), unread.banner)


def wait(
    ctx: typer.Context,
    reply_to: Annotated[
        str | None, typer.Option(metavar="ID", help="Wait for a reply to this message.")
    ] = None,
    timeout: WaitTimeout = DEFAULT_WAIT,
    offline: Offline = False,
) -> None:
    """Wait until there is unread mail, and list it. Mail that is already there counts."""
    session = current(ctx)
    found = session.run(
        lambda relay: relay.wait(reply_to=reply_to, timeout=timeout, offline=offline)
    )
    session.result(found.as_json(), display.listing(found, ""))
