"""`pibmo-relay hook` after global options. As the first argument it bypasses typer, for speed."""

from typing import Annotated, Literal

import typer

from pibmo_relay.cli.session import current
lazy from pibmo_relay.hooks.entry import run


def hook(
    ctx: typer.Context,
    event: Annotated[
        Literal["start", "prompt", "tool", "stop", "edit", "idle"] | None,
        typer.Argument(help="By default, the event that the JSON on stdin names."),
    ] = None,
    codex: Annotated[bool, typer.Option("--codex", help="For idle: wake Codex.")] = False,
) -> None:
    """Tell an agent about its mail, as a hook of its host."""
    session = current(ctx)
    raise typer.Exit(run(event, session.store, session.role, "codex" if codex else None))
