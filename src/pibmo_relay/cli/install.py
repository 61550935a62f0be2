"""`pibmo-relay-install`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.cli.session import current
from pibmo_relay.model.errors import RelayError


def install(
    ctx: typer.Context,
    config: Annotated[Path | None, typer.Option(help="The team.json to install.")] = None,
    remote_url: Annotated[str | None, typer.Option(help="The remote to sync with.")] = None,
    members: Annotated[str | None, typer.Option(help="Roles, separated by commas.")] = None,
    repo: Annotated[Path | None, typer.Option(help="The product repo.")] = None,
) -> None:
    """Create, join or update a team's store."""
    import trio

    from pibmo_relay.install.store import check_outside, install_store
    from pibmo_relay.model.roster import build_roster, parse_roster

    session = current(ctx)
    roster = None
    if config:
        roster = parse_roster(config.read_bytes(), str(config), strict=True)
    elif members:
        roster = build_roster({"members": [{"role": role} for role in members.split(",")]})
    if not (session.store or repo):
        raise RelayError("no_store", "Say where the store goes with --store.")
    store = Path(session.store or f"{repo and repo.resolve()}-mail").absolute()
    check_outside(store, repo)
    done = trio.run(
        partial(install_store, store, roster=roster, remote_url=remote_url, notify=session.notice)
    )
    session.result({"store": str(store), "action": done.action}, f"{done.action}  {store}")
