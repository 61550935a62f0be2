"""doctor, upgrade and purge."""

from collections.abc import Iterator
from typing import Annotated

import typer

from pibmo_relay.cli import display
from pibmo_relay.cli.options import MessageId, Offline, PushTimeout, Queue
from pibmo_relay.cli.outcomes import written
from pibmo_relay.cli.session import current
from pibmo_relay.model.text import count, inert
lazy from pibmo_relay.app.doctor import Diagnosis

_SHOWN_PER_CHECK = 10


def doctor(
    ctx: typer.Context,
    fix: Annotated[bool, typer.Option("--fix", help="Repair what is safe to, and flush.")] = False,
    history: Annotated[
        bool, typer.Option("--history", help="Also download and read all of history. Slow.")
    ] = False,
    offline: Offline = False,
) -> None:
    """Check the store and its set-up. Each finding names its remedy.

    Exits 1 if problems remain. Without --history, edits by hand are sought in 200 commits.
    """
    session = current(ctx)
    found = session.run(lambda relay: relay.doctor(fix=fix, offline=offline, history=history))
    show = session.result if found.problems else session.confirm
    show(found.as_json(), "\n".join(_lines(found)))
    if found.problems:
        raise typer.Exit(1)


def _lines(found: Diagnosis) -> Iterator[str]:
    for check in found.checks:
        rows = [("fixed", "green", f.problem, "") for f in found.fixed if f.check == check]
        rows += [
            ("note", "yellow", f.problem, f.remedy)
            if f.harmless
            else ("PROBLEM", "red", f.problem, f.remedy)
            for f in found.findings
            if f.check == check
        ]
        rows.sort(key=lambda row: row[0] != "PROBLEM")
        for verdict, colour, problem, remedy in rows[:_SHOWN_PER_CHECK] or [
            ("ok", "green", "", "")
        ]:
            label = display.styled(verdict.ljust(8) if problem else verdict, fg=colour)
            yield f"{check:9} {label} {inert(problem)}".rstrip()
            if remedy:
                yield f"{'':18} {inert(remedy)}"
        if len(rows) > _SHOWN_PER_CHECK:
            yield f"{'':18} ... and {len(rows) - _SHOWN_PER_CHECK:,} more, which --json lists."
    yield f"{count(found.problems, 'problem')} left." if found.problems else "No problems."


def upgrade(ctx: typer.Context, timeout: PushTimeout = None) -> None:
    """Move a store that 0.1.0 made to format 4.

    Run it once every member has this release: 0.1.0 then refuses the store, and keeps its queue.
    It binds the older volumes, and is safe to interrupt and to repeat. Exits 1 if unfinished.
    """
    session = current(ctx)
    done = session.run(lambda relay: relay.upgrade(), timeout)
    if done.reason:
        session.notice(f"The upgrade is not finished; run it again. {done.reason}")
        session.result(done.as_json(), "")
        raise typer.Exit(1)
    session.confirm(
        done.as_json(), f"upgraded  {done.version}, {count(done.bound, 'volume')} bound"
    )


def purge(
    ctx: typer.Context, message_id: MessageId, queue: Queue = False, timeout: PushTimeout = None
) -> None:
    """Remove a message from every clone, for good.

    git's history still holds it. If it had a secret in it, revoke that secret.
    """
    session = current(ctx)
    done = session.run(lambda relay: relay.purge(message_id, queue=queue), timeout)
    written(session, done, f"purged  {done.ids[0]}")
    if not session.quiet:
        session.notice("git's history still holds it. If it had a secret in it, revoke that.")
