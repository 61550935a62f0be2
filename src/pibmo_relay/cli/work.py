"""take, reserve, release, renew, cancel and watch."""

from typing import Annotated
lazy import json

import typer
lazy import trio

from pibmo_relay.cli import display
from pibmo_relay.cli.options import Offline, PushTimeout, Queue, seconds
from pibmo_relay.cli.outcomes import note_escapes, written
from pibmo_relay.cli.session import Interrupted, current
from pibmo_relay.model.errors import RelayError, UnavailableError
from pibmo_relay.model.leases import held_error
from pibmo_relay.model.text import inert
lazy from pibmo_relay.app.leases import Taken
lazy from pibmo_relay.app.relay import Relay
lazy from pibmo_relay.app.team import Event
lazy from pibmo_relay.app.work_views import Leases, reserved

For = Annotated[
    str, typer.Option("--for", metavar="TIME", help="The lease's length, from 1s to 24h.")
]
Targets = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID|PATH...", help="Tasks, files, or folders with all that is in them."),
]
Generation = Annotated[
    int | None, typer.Option(metavar="N", help="Only if the lease still has this generation.")
]


def take(
    ctx: typer.Context,
    message_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: the most urgent and oldest.")
    ] = None,
    duration: For = "30m",
    wait: Annotated[
        float, typer.Option(parser=seconds, metavar="SECONDS", help="Wait for a free task.")
    ] = 0,
    timeout: PushTimeout = None,
) -> None:
    """Take a task for yourself alone, and print it. Finish it with `reply`.

    Exits 3 if another member has it or none is free, and 75 if the remote gave no verdict.
    """
    session = current(ctx)

    def show(taken: Taken) -> None:
        held = f"held by {taken.lease.holder} until {taken.lease.expiry}"
        head = f"lease:    {held}, generation {taken.lease.generation}\n"
        text = head + display.whole(taken.message)
        session.write((session.as_json(taken.as_json()) if session.json else text) + "\n")
        note_escapes(session, taken.message)

    session.run(
        lambda relay: relay.take(message_id, duration=duration, wait=wait, show=show), timeout
    )


def reserve(
    ctx: typer.Context,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH...", help="Files or folders, not globs.")
    ] = None,
    duration: For = "30m",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What others are told.")] = "",
    check: Annotated[
        bool, typer.Option("--check", help="Only say whether another member holds any.")
    ] = False,
    offline: Offline = False,
    timeout: PushTimeout = None,
) -> None:
    """Keep other members out of these paths: all of them, or none.

    Exits 3 if another member holds any, and 75 if the remote gave no verdict.
    """
    session = current(ctx)
    if check:
        held = session.look(reserved(paths or []), offline)
        if held:
            causes = " ".join(held_error(lease).message for lease in held[:10])
            raise UnavailableError("held", causes, held[0])
        return session.confirm(held.as_json(), "No other member holds any of these paths.")
    if offline or not paths:
        ctx.fail("--offline needs --check." if paths else "Missing argument 'PATH...'.")
    lease = session.run(
        lambda relay: relay.reserve(paths, duration=duration, reason=reason), timeout
    )
    return session.confirm(
        {"paths": [*lease.paths], "lease": lease.as_json()},
        f"reserved  {lease.what}  until {lease.expiry}",
    )


def release(
    ctx: typer.Context,
    targets: Targets = None,
    everything: Annotated[bool, typer.Option("--all", help="All that you hold.")] = False,
    generation: Generation = None,
    timeout: PushTimeout = None,
) -> None:
    """Give back tasks or paths. Exits 3 if you do not hold one."""
    if everything == bool(targets):
        ctx.fail("Give ids or paths, or --all.")
    session = current(ctx)
    done = session.run(lambda relay: relay.release(targets or None, generation=generation), timeout)
    _confirm(ctx, done, [f"released  {lease.what}" for lease in done])


def renew(
    ctx: typer.Context,
    targets: Targets = None,
    duration: For = "30m",
    generation: Generation = None,
    timeout: PushTimeout = None,
) -> None:
    """Extend your leases. Your writes and your hooks do this by themselves."""
    done = current(ctx).run(
        lambda relay: relay.renew(targets or None, duration=duration, generation=generation),
        timeout,
    )
    _confirm(ctx, done, [f"renewed  {lease.what}  until {lease.expiry}" for lease in done])


def cancel(
    ctx: typer.Context,
    message_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Your own requests.")],
    body: Annotated[str, typer.Option(metavar="WHY", help="What the recipients are told.")] = "",
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """Withdraw requests or tasks, and tell their recipients."""
    session = current(ctx)
    done = session.run(lambda relay: relay.cancel(message_ids, body=body, queue=queue), timeout)
    written(session, done, "\n".join(f"cancelled  {message_id}" for message_id in done.ids))


def watch(
    ctx: typer.Context,
    timeout: Annotated[
        float | None, typer.Option(parser=seconds, metavar="SECONDS", help="Stop after this long.")
    ] = None,
) -> None:
    """Print the team's events as they come, one line each. Needs no role."""
    session = current(ctx)

    async def follow(relay: Relay) -> None:
        async with relay.watch() as events:
            if not session.quiet:
                session.notice("Watching. Ctrl-C stops.")
            with trio.move_on_after(float("inf") if timeout is None else timeout):
                async for event in events:
                    session.write(
                        (json.dumps(event.as_json()) if session.json else _line(event)) + "\n"
                    )

    try:
        session.run(follow)
    except Interrupted as stop:
        raise typer.Exit(128 + stop.signal) from None
    except RelayError as error:
        # The reader has gone, as `head` does.
        if error.code != "output":
            raise


def _line(event: Event) -> str:
    cells = [f"{event.at:%H:%M:%SZ}", f"{event.kind:9}"]
    if message := event.message:
        route = "" if event.lease else f" -> {display.names(message.to)}"
        cells += [display.short_id(message.id), event.member + route, display.kind(message)]
        cells.append(inert(message.subject, 120))
    elif event.lease:
        cells += [event.member, event.lease.what]
    if event.lease and event.kind in ("taken", "reserved"):
        cells.append(f"(until {event.lease.expiry})")
    return "  ".join(cells)


def _confirm(ctx: typer.Context, done: Leases, lines: list[str]) -> None:
    current(ctx).confirm(done.as_json(), "\n".join(lines) or "You hold nothing.")
