"""`pibmo-relay report`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.cli.options import Offline, moment
from pibmo_relay.cli.session import current
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import count, inert
lazy from pibmo_relay.app.report import briefing_page


def report(
    ctx: typer.Context,
    out: Annotated[str, typer.Option(metavar="FILE.html", help="Where to write it; - is stdout.")],
    since: Annotated[
        datetime | None,
        typer.Option(
            parser=moment,
            metavar="WHEN",
            help="List only mail from a date (UTC), or an age like 7d.",
        ),
    ] = None,
    offline: Offline = False,
) -> None:
    """Write a page that shows who is waiting on whom.

    It is one file under 5 MB, with at most 1,000 messages: the oldest open requests first, then
    the newest threads. It says what it left out. This needs no role, and marks nothing.
    """
    session = current(ctx)
    if out == "-" and session.json:
        ctx.fail("--json and --out - would both write to stdout.")
    page = session.look(lambda mailbox: briefing_page(mailbox, since), offline)
    if out == "-":
        session.write(page.html)
        return
    path = Path(out).absolute()
    try:
        size = path.write_bytes(page.html.encode())
    except OSError as error:
        raise RelayError("bad_file", f"Cannot write {out}: {error.strerror}.") from None
    session.confirm(
        {"path": str(path), "bytes": size, "open_requests": page.open_requests},
        f"wrote  {inert(str(path))}  ({count(page.open_requests, 'open request')})",
    )
