"""demo: a scratch team that mails itself all at once, and a check of what arrived."""

import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.cli.session import current, run_until_signalled
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import count, inert
lazy from pibmo_relay.app.demo import ROLES, check, converse, drain, set_up


def demo(
    ctx: typer.Context,
    folder: Annotated[
        Path | None,
        typer.Option("--dir", metavar="DIR", help="An empty folder to use. Default: a new one."),
    ] = None,
    messages: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Requests from each member.")
    ] = 5,
) -> None:
    """Watch a scratch team mail itself at once and lose nothing."""
    session = current(ctx)
    root = folder.absolute() if folder else Path(tempfile.mkdtemp(prefix="pibmo-relay-demo-"))
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise RelayError("bad_folder", f"{root} is not an empty folder.")

    def say(line: str) -> None:
        if not session.json:
            session.confirm(None, line)

    run_until_signalled(lambda: set_up(root, session.notice))
    say(f"Made a bare remote and a clone each for {', '.join(ROLES)} in {inert(str(root))}")
    started = time.monotonic()
    sent = run_until_signalled(lambda: converse(root, messages, session.notice))
    took = time.monotonic() - started
    say(f"They sent {count(len(sent), 'request')} and replies, all at once, in {took:.1f} s.")
    say("The lead posts tasks to @workers, who all reach for them at once:")
    sent += run_until_signalled(
        lambda: drain(
            root,
            session.notice,
            lambda task: say(f'  {task.lease.holder:8} took "{task.message.subject}"'),
        )
    )
    say("Each task had exactly one taker, and is answered.")
    check(root, sent)
    say("A fresh plain `git clone` holds every message once, with all its pointers.")

    program = "pibmo-relay" if sys.argv[0].endswith("__main__.py") else sys.argv[0]

    def as_member(role: str) -> str:
        return shlex.join([program, "--store", str(root / role), "--role", role])

    commands = [
        f"{as_member('lead')} send --to analyst --subject Hello --body 'Are you there?'",
        f"{as_member('analyst')} read --all",
        f"{as_member('reviewer')} search parser --limit 3",
        f"{as_member('lead')} status --team",
    ]
    session.confirm(
        {"folder": str(root), "messages": len(sent), "seconds": took, "commands": commands},
        "\nCarry on by hand:\n" + "\n".join(f"  {inert(command)}" for command in commands),
    )
