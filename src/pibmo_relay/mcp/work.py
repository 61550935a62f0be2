"""Leases and workloads in a tool's result."""

from collections.abc import Iterable

from pibmo_relay.app.work_views import Holding, TeamStatus
from pibmo_relay.mcp.results import BUDGET, Json, counted, fitting, heading
from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import format_date
from pibmo_relay.model.text import inert

_MAX_PATHS = 10


def lease(held: Lease) -> Json:
    """A lease's JSON with every field bounded."""
    paths = [inert(path, 200) for path in held.paths[:_MAX_PATHS]]
    return held.as_json() | (counted("paths", paths, len(held.paths)) if paths else {})


def holdings(held: Iterable[Holding], budget: int) -> list[Json]:
    rows = (
        (heading(one.message) if one.message else {}) | {"lease": lease(one.lease)} for one in held
    )
    return fitting(rows, budget)


def team(found: TeamStatus) -> Json:
    """Counts for each member, since whole lists for a large team would not fit."""
    members = (
        {
            "role": member.role,
            "last_active": (at := found.last_active.get(member.role)) and format_date(at),
            "owed_total": member.owed_total,
            "unanswered_total": member.unanswered_total,
            "holding": fitting((lease(one.lease) for one in member.holding), BUDGET // 10),
        }
        for member in found.members
    )
    free = fitting(map(heading, found.free_tasks), BUDGET // 4)
    return {
        **counted("members", fitting(members, BUDGET * 2 // 3), len(found.members)),
        **counted("free_tasks", free, found.free_tasks_total),
    }
