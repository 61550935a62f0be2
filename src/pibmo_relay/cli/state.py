"""status, who and flush."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from pibmo_relay.app import offline as local
from pibmo_relay.app import work_views
from pibmo_relay.app.offline import Flushed, Status, Tracked
from pibmo_relay.cli import display, workloads
from pibmo_relay.cli.options import Offline, PushTimeout
from pibmo_relay.cli.session import Session, current
from pibmo_relay.model.requests import is_task
from pibmo_relay.model.text import count, duration, inert

STILL_QUEUED = 75


def status(
    ctx: typer.Context,
    message_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A message to follow instead.")
    ] = None,
    team: Annotated[bool, typer.Option("--team", help="Show every member's work.")] = False,
    offline: Offline = False,
) -> None:
    """Show the queue, and what you owe, hold and await. With an ID, follow that message."""
    session = current(ctx)
    if team and message_id is not None:
        ctx.fail("Give an ID or --team, not both.")
    if team:
        everyone = session.look(work_views.team_status, offline)
        session.result(everyone.as_json(), "\n".join(workloads.team_lines(everyone)))
    elif message_id is None:
        found = session.look(local.status, offline)
        session.result(found.as_json(), "\n".join(_status_lines(found)))
    else:
        tracked = session.look(lambda m: local.track(m, message_id), offline)
        session.result(tracked.as_json(), "\n".join(_tracked_lines([tracked])))


def _status_lines(found: Status) -> Iterator[str]:
    upstream = found.upstream or "(no remote)"
    if found.upstream:
        ago = "never fetched" if found.fetched is None else f"fetched {duration(found.fetched)} ago"
        upstream += f", {ago}"
    yield f"upstream:   {upstream}"
    yield f"queued:     {count(found.pending, 'change') if found.pending else 'nothing'}"
    yield from (f"    {line}" for line in display.columns([*map(display.summary, found.queued)]))
    if found.held_back:
        yield "held back:  declined by the host. `flush` tries again, and `purge ID` gives up."
        for held in found.held_back:
            yield f"    {'  '.join(display.summary(held.message)) if held.message else held.id}"
            yield f"        {inert(held.reason)}"
    if found.role:
        yield f"unread:     {count(found.unread, 'message')} for {found.role}"
        yield f"owed:       {count(found.owed_total, 'request')}"
        yield from workloads.owed_lines(found.owed, found.owed_total)
        yield f"holding:    {count(len(found.holding), 'lease')}"
        yield from workloads.holding_lines(found.holding)
        yield f"unanswered: {count(found.unanswered_total, 'request')}"
        yield from (f"    {line}" for line in _tracked_lines(found.unanswered))
        if left := found.unanswered_total - len(found.unanswered):
            yield f"    ... and {left:,} more"
    if found.peer_mail:
        yield "to other sites:"
        yield from (f"    {line}" for line in _tracked_lines(found.peer_mail))
    if found.tasks:
        yield "tasks:"
        rows = [[task.state, task.address, inert(task.name, 120)] for task in found.tasks]
        yield from (f"    {line}" for line in display.columns(rows))


def _tracked_lines(messages: Sequence[Tracked]) -> Iterator[str]:
    heads = display.columns([display.summary(tracked.message) for tracked in messages])
    for head, tracked in zip(heads, messages, strict=True):
        yield head
        receipts = tracked.receipts
        if tracked.state == "cancelled":
            yield "    cancelled"
        elif is_task(tracked.message):
            if tracked.state == "open":
                yield f"    {workloads.task_state(tracked.lease)}"
            receipts = [r for r in receipts if r.state in ("queued", "answered", "undeliverable")]
        rows = [
            [r.recipient, r.state, display.when(r.at) if r.at else "", inert(r.message_id or "")]
            for r in receipts
        ]
        yield from (f"    {line}" for line in display.columns(rows))


def who(ctx: typer.Context, offline: Offline = False) -> None:
    """Show the store, its roster, and which member you are."""
    session = current(ctx)
    found = session.look(work_views.who, offline)
    for problem in found.problems:
        session.notice(problem)
    session.result(found.as_json(), "\n".join(_who_lines(found)))


def _who_lines(found: work_views.Presence) -> Iterator[str]:
    roster, identity = found.roster, found.identity
    yield f"store:    {inert(str(found.store))}"
    yield f"upstream: {inert(found.upstream or f'{roster.remote}/{roster.branch} (no remote)')}"
    yield f"topology: {roster.topology}"
    yield "identity: " + (
        f"{inert(identity.role)} (from {identity.source})" if identity else "(unresolved)"
    )
    yield "roster:"
    rows = [
        [member.role.ljust(9), inert(member.status, 20), inert(member.persona, 120)]
        for member in roster.members.values()
    ]
    width = max((len(row[0]) for row in rows), default=0) + 3
    yield from (f"    {role:{width}} {state:9} {persona}".rstrip() for role, state, persona in rows)
    if roster.groups:
        yield "groups:"
        groups = roster.groups.items()
        yield from (
            f"    {f'@{name}':{width}} {', '.join(roles)}".rstrip() for name, roles in groups
        )
    if found.last_active:
        yield "last active:"
        for role in roster.members:
            at = found.last_active.get(role)
            yield f"    {role:{width}} {display.when(at) if at else 'never'}"
    for site in roster.sites.values():
        yield f"site {site.name}:"
        yield from (f"    {inert(role)} as {address}" for role, address in site.addresses.items())
        yield f"    peers: {', '.join(site.peers)}"


def flush(
    ctx: typer.Context,
    timeout: PushTimeout = None,
    dry_run: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write what would go to other sites under DIR."),
    ] = None,
) -> None:
    """Fetch, and deliver everything that is queued. Needs no role.

    Exits 75 if mail is still queued, and 1 if none is but a remote could not be reached.
    """
    session = current(ctx)
    if dry_run is not None:
        return _rehearse(session, dry_run)
    done = session.run(lambda relay: relay.flush(), timeout)
    failures = [done.reason] if done.reason else []
    for route in done.routes:
        if route.error:
            failures.append(f"{route.site}: {route.error}")
        if route.elsewhere and not session.quiet:
            waiting = count(route.elsewhere, "message")
            session.notice(f"{route.site}: {waiting} to go from a machine that has that route.")
    for failure in failures:
        session.notice(failure)
    if done.pending:
        session.notice(
            f"{count(done.pending, 'change')} still queued, and safe. Flush again later."
        )
    session.confirm(done.as_json(), "\n".join(_flushed_lines(done)))
    if done.pending or failures:
        raise typer.Exit(STILL_QUEUED if done.pending else 1)
    return None


def _flushed_lines(done: Flushed) -> Iterator[str]:
    if done.delivery == "local":
        yield "flushed  this store has no remote"
    elif done.delivery == "pushed":
        yield "flushed  everything is on the remote"
    for route in done.routes:
        if not route.error and not route.elsewhere:
            yield f"{route.site}  {route.sent:,} sent, {route.received:,} received"


def _rehearse(session: Session, folder: Path) -> None:
    done = session.run(lambda relay: relay.dry_run(folder))
    lines = [inert(str(path)) for path in done.files] or ["Nothing would go to another site."]
    if done.pending:
        lines.append(f"{count(done.pending, 'change')} would be pushed to the remote.")
    session.result(done.as_json(), "\n".join(lines))
