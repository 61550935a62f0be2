"""`pibmo-relay mcp`."""

import typer

from pibmo_relay.cli.session import current
from pibmo_relay.model.errors import RelayError


def mcp(ctx: typer.Context) -> None:
    """Serve this member's mail to an agent, over MCP on stdio."""
    from importlib.util import find_spec

    if find_spec("mcp") is None:
        raise RelayError(
            "missing_extra", "The MCP server needs an extra: pip install 'pibmo-relay[mcp]'."
        )
    # Settled once, so that no later change of roster can turn this agent into another member.
    store, role = current(ctx).look(
        lambda mailbox: (mailbox.store.path, mailbox.role(mailbox.who().roster)), offline=True
    )

    import trio

    from pibmo_relay.mcp.server import serve

    trio.run(serve, store, role)
