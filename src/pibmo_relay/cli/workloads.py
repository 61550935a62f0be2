"""Open requests and leases as lines of text."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from pibmo_relay.app.work_views import Awaited, Holding, TeamStatus
from pibmo_relay.cli import display
from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import Header
from pibmo_relay.model.requests import is_task
from pibmo_relay.model.text import count, inert


def team_lines(team: TeamStatus) -> Iterator[str]:
    yield f"free: {count(team.free_tasks_total, 'task')}"
    yield from owed_lines(team.free_tasks, team.free_tasks_total)
    if team.expired:
        yield "expired:"
        yield from holding_lines(team.expired, named=True)
    for member in team.members:
        role = member.role
        status = "" if team.statuses[role] == "active" else f" ({inert(team.statuses[role], 20)})"
        active = last_active(team.last_active.get(role))
        yield ""
        yield f"{display.styled(role, bold=True)}{status}: {active}, {team.unread[role]:,} unread"
        if member.holding:
            yield "  holds:"
            yield from holding_lines(member.holding)
        # Free tasks are listed once, above, and not again under everyone who could take them.
        if requests := member.owed_total - member.owed_tasks:
            yield f"  owes: {count(requests, 'request')}"
            yield from owed_lines([one for one in member.owed if not is_task(one)], requests)
        if member.owed_tasks:
            yield f"  could take: {count(member.owed_tasks, 'task')}"
        if member.unanswered:
            yield f"  awaits: {count(member.unanswered_total, 'request')}"
            rows = [[*display.summary(one.message), _awaiting(one)] for one in member.unanswered]
            yield from _listed(rows, member.unanswered_total)


def owed_lines(messages: Sequence[Header], total: int) -> Iterator[str]:
    return _listed([display.summary(message) for message in messages], total)


def holding_lines(holdings: Iterable[Holding], *, named: bool = False) -> Iterator[str]:
    for lease, task in holdings:
        what = f"{display.short_id(task.id)}  {inert(task.subject, 120)}" if task else lease.what
        why = f"  ({inert(lease.reason)})" if lease.reason else ""
        yield f"    {f'{lease.holder} ' if named else ''}until {lease.expiry}  {what}{why}"


def task_state(lease: Lease | None) -> str:
    return f"taken by {lease.holder} until {lease.expiry}" if lease else "free"


def last_active(at: datetime | None) -> str:
    return f"last active {display.when(at)}" if at else "never seen"


def _awaiting(request: Awaited) -> str:
    if is_task(request.message) and request.undeliverable != request.awaited:
        return f"({task_state(request.lease)})"
    names = [f"{one}: undeliverable" for one in request.undeliverable]
    names += [one for one in request.awaited if one not in request.undeliverable]
    return f"({display.names(names)})"


def _listed(rows: Sequence[Sequence[str]], total: int) -> Iterator[str]:
    yield from (f"    {line}" for line in display.columns(rows))
    if left := total - len(rows):
        yield f"    ... and {left:,} more"
