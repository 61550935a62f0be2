"""`pibmo-relay mcp`."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
lazy import trio

from pibmo_relay.app.offline import Mailbox
from pibmo_relay.cli.session import current
from pibmo_relay.model.errors import MAYBE_STALE, RelayError, install_advice
lazy from pibmo_relay.mcp.server import serve


def mcp(
    ctx: typer.Context,
    check: Annotated[bool, typer.Option("--check", help="Only see that it could start.")] = False,
) -> None:
    """Serve this member's mail to an agent, over MCP on stdio."""
    if find_spec("mcp") is None:
        raise RelayError("missing_extra", f"The MCP server needs an extra: {install_advice('mcp')}")

    def settle(mailbox: Mailbox) -> tuple[Path, str]:
        return mailbox.store.path, mailbox.role(mailbox.who().roster)

    # Settled once, so that no later change of roster can turn this agent into another member.
    try:
        store, role = current(ctx).look(settle, offline=True)
    except RelayError as error:
        if check or error.code not in MAYBE_STALE:
            raise
        store, role = current(ctx).look(settle, offline=False)

    # Naming `serve` loads it, which is the rest of the check.
    serving = partial(serve, store, role)
    if not check:
        trio.run(serving)
