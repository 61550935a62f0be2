"""The `member` commands."""

from typing import Annotated

import typer

from pibmo_relay.cli import outcomes
from pibmo_relay.cli.options import PushTimeout, Queue
from pibmo_relay.cli.session import Session, current
lazy from pibmo_relay.app.members import MemberWritten

app = typer.Typer(help="Add or retire one member of the team.")

Role = Annotated[str, typer.Argument(metavar="ROLE", help="The member's address.")]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="NAME", help="Put it in @NAME as well. Repeatable."),
]


@app.command()
def add(
    ctx: typer.Context,
    role: Role,
    groups: Groups = None,
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """Add a member, bring a retired one back, or put one in groups."""
    session = current(ctx)
    written = session.run(lambda r: r.add_member(role, groups=groups or (), queue=queue), timeout)
    _confirm(session, written, "added")


@app.command()
def retire(
    ctx: typer.Context, role: Role, queue: Queue = False, timeout: PushTimeout = None
) -> None:
    """Stop a member from sending and from being addressed. It keeps its mail."""
    session = current(ctx)
    written = session.run(lambda relay: relay.retire_member(role, queue=queue), timeout)
    _confirm(session, written, "retired")


def _confirm(session: Session, written: MemberWritten, verb: str) -> None:
    member = written.member
    words = [verb if written.changed else "unchanged", member.role]
    outcomes.written(session, written, "  ".join([*words, *(f"@{g}" for g in member.groups)]))
