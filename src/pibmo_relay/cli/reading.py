"""list, read, save, archive, thread, search, notify and wait."""

import json
import os
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.app.offline import DEFAULT_LIMIT, FOLDERS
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
from pibmo_relay.model.text import count, inert, inert_block
lazy from pibmo_relay.app.offline import Filters, Page
lazy from pibmo_relay.cli.outcomes import note_escapes, show_message, written

_FOLDER = typer.Option(metavar="NAME", help=", ".join(FOLDERS), autocompletion=lambda: FOLDERS)

OfType = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only this type.")]


def list_(
    ctx: typer.Context,
    folder: Annotated[str, _FOLDER] = "inbox",
    unread: Annotated[bool, typer.Option("--unread", help="Only unread mail.")] = False,
    sender: Annotated[str | None, typer.Option(metavar="ROLE", help="Only from this role.")] = None,
    kind: OfType = None,
    only_open: Annotated[
        bool, typer.Option("--open", help="Only requests that you owe or await.")
    ] = False,
    limit: Limit = DEFAULT_LIMIT,
    offline: Offline = False,
) -> None:
    """List your mail, newest first. A star means unread, and nothing is marked."""
    session = current(ctx)
    found = session.look(
        lambda m: m.list(
            folder, unread=unread, sender=sender, type=kind, open=only_open, limit=limit
        ),
        offline,
    )
    sort = "such " if sender or kind or only_open else "unread " if unread else ""
    empty = f"No {sort}mail in {folder}."
    session.result(found.as_json(), display.listing(found, empty))


def read(
    ctx: typer.Context,
    message_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Ids, or their starts.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All unread mail, unbounded.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Only the body, byte for byte.")] = False,
    offline: Offline = False,
) -> None:
    """Print messages, and mark each read once it is printed.

    With no ID, print the next unread ones, most urgent first, in 24,000 bytes at most.
    """
    session, ids = current(ctx), message_ids or []
    if everything and ids:
        ctx.fail("Give IDs or --all, not both.")
    if raw and (len(ids) != 1 or session.json):
        ctx.fail("--raw takes one ID, and no --json.")
    if len(ids) == 1:
        show = partial(_show_raw if raw else show_message, session)
        session.run(lambda relay: relay.read(ids[0], show=show, offline=offline))
        return
    with closing(_Series(session)) as series:
        if ids:
            session.run(lambda relay: relay.read_many(ids, show=series.show, offline=offline))
        elif everything:
            session.run(lambda relay: relay.read_all(show=series.show, offline=offline))
        else:
            series.page = session.run(
                lambda relay: relay.read_next(show=series.show, size=series.size, offline=offline)
            )
        series.complete = True


def _show_raw(session: Session, message: Message) -> None:
    # A terminal would obey the control characters, and nothing there needs the exact bytes.
    session.write(inert_block(message.body) if os.isatty(1) else message.body)


class _Series:
    """Prints several messages one by one, as text or as parts of one JSON value."""

    def __init__(self, session: Session) -> None:
        self.page: Page | None = None
        self.complete = False
        self._session = session
        self._shown = 0

    def size(self, message: Message) -> int:
        return len(self._text(message).encode(errors="backslashreplace")) + len(", ")

    def show(self, message: Message) -> None:
        first, between = ('{"messages": [', ", ") if self._session.json else ("", "\n")
        self._session.write((between if self._shown else first) + self._text(message))
        self._shown += 1
        note_escapes(self._session, message)

    def close(self) -> None:
        session, page = self._session, self.page
        ending = {"total": self._shown, **(page.rest_as_json() if page else {})}
        text = display.rest(page) if page and page.remaining else ""
        if self._shown and session.json:
            session.write(f"], {session.as_json(ending).removeprefix('{')}\n")
        elif self._shown:
            session.result(None, text and f"\n{text}")
        elif self.complete:
            session.result({"messages": [], **ending}, text or "No unread mail.")

    def _text(self, message: Message) -> str:
        if self._session.json:
            return json.dumps(message.as_json_with_body())
        return display.whole(message, quoted=True) + "\n"


def save(
    ctx: typer.Context,
    message_id: MessageId,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path(),
    offline: Offline = False,
) -> None:
    """Write a message's attachments to files. No file is replaced."""
    session = current(ctx)
    saved = session.run(lambda relay: relay.save(message_id, out, offline=offline))
    session.result(saved.as_json(), "\n".join(inert(str(path)) for path in saved.paths))


def archive(
    ctx: typer.Context,
    message_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Ids, or their starts.")
    ] = None,
    tidy: Annotated[
        bool, typer.Option("--read", help="All that is read, except requests that you owe.")
    ] = False,
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """File messages away, out of your inbox. This also marks them read."""
    session = current(ctx)
    if tidy == bool(message_ids):
        ctx.fail("Give IDs, or --read.")
    if ids := message_ids:
        done = session.run(lambda relay: relay.archive(ids, queue=queue), timeout)
        written(session, done, "\n".join(f"archived  {message_id}" for message_id in done.ids))
    else:
        done = session.run(lambda relay: relay.archive_read(queue=queue), timeout)
        written(session, done, f"archived  {count(len(done.ids), 'message')}")


def thread(ctx: typer.Context, message_id: MessageId, offline: Offline = False) -> None:
    """Print a whole conversation, each message before its replies. Nothing is marked."""
    session = current(ctx)
    messages = session.look(lambda m: m.thread(message_id), offline)
    session.result(
        {"messages": [message.as_json_with_body() for message in messages], "total": len(messages)},
        "" if session.json else "\n\n".join(display.whole(m, quoted=True) for m in messages),
    )
    for message in messages:
        note_escapes(session, message)


def search(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORDS]...", help="All must be found.")
    ] = None,
    sender: Annotated[
        str | None, typer.Option("--from", "--sender", metavar="ROLE", help="Only from this role.")
    ] = None,
    recipient: Annotated[
        str | None,
        typer.Option("--to", "--recipient", metavar="ROLE", help="Only to or cc this role."),
    ] = None,
    kind: OfType = None,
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
    """Search all subjects and bodies, best match first. Filters need no words."""
    session, filters = current(ctx), Filters(sender, recipient, kind, folder, since, until)
    found = session.look(lambda m: m.search(" ".join(words or ()), filters, limit), offline)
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
