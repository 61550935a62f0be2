"""What a claim should name, as far as the local copy can tell, and why one is refused."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from pibmo_relay.mailbox.workload import task_leases
from pibmo_relay.model import gate
from pibmo_relay.model.errors import RelayError, UnavailableError
from pibmo_relay.model.leases import (
    MAX_CANDIDATES,
    MAX_LIVE,
    Candidate,
    Claim,
    Lease,
    Verdict,
    held_error,
)
from pibmo_relay.model.requests import asked, is_task
from pibmo_relay.store import leases, open_requests
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.snapshot import Snapshot


def check_may_claim(snapshot: Snapshot, role: str) -> None:
    snapshot.roster.check_sender(role)
    if not snapshot.allows_format_4:
        raise gate.needs_upgrade("leases")


def free_tasks(q: Queries, role: str, now: datetime, tried: Collection[str]) -> list[Candidate]:
    """The first free tasks. Raises UnavailableError if there are none that were not `tried`."""
    taken = task_leases(q, now)
    # Every member may be naming the same ones, and several rounds may land before ours does.
    enough = min(16 + 4 * len(q.snapshot.roster.addressable), MAX_CANDIDATES)
    if free := open_requests.tasks_for(q, role, enough, without=[*taken, *tried]):
        return free
    rivals = (taken[task.id] for task in open_requests.tasks_for(q, role) if task.id in taken)
    first = min(rivals, key=lambda lease: lease.until, default=None)
    cause = f" {held_error(first)}" if first else ""
    raise UnavailableError("nothing_free", f"No task is free for {role}.{cause}", first)


def one_task(q: Queries, role: str, message_id: str) -> Candidate:
    """Raises RelayError unless the message is an open task for `role`, held or not."""
    task = q.find(message_id)
    found = open_requests.standing(q, task)
    if found is None or not is_task(task):
        raise RelayError("not_a_task", f"{task.id} is not a task, so there is nothing to take.")
    if role not in asked(task):
        raise RelayError("not_yours", f"The task {task.id} was not sent to {role}.")
    if not found.awaited:
        closer = found.cancellation or next(iter(found.answers.values()))
        raise UnavailableError("closed", f"{closer.sender} has {found.state} the task {task.id}.")
    return Candidate(task.id, q.volume(task.id), task.sender)


def is_crowded(snapshot: Snapshot, role: str, now: datetime) -> bool:
    """Whether several other members are taking tasks at this moment."""
    fresh = (one for one in leases.live(snapshot, now) if (now - one.since).total_seconds() < 10)
    return len({lease.holder for lease in fresh if lease.task} - {role}) > 2


def reserved_by_others(
    snapshot: Snapshot, role: str | None, paths: Sequence[str], now: datetime
) -> list[Lease]:
    """Other members' reservations, each cut down to what it has of `paths`."""
    return [
        replace(lease, paths=shared)
        for lease in leases.live(snapshot, now)
        if lease.holder != role and (shared := lease.covering(paths))
    ]


def own_leases(snapshot: Snapshot, role: str, targets: dict[str, str] | None) -> list[Lease]:
    """The role's leases, or those that `targets` name, each cut down to the paths named.

    A target is a word as typed, with the path that it would be. It names a task by the start of
    its id, and a path that it is or holds. Raises UnavailableError for one that names nothing.
    """
    everyone = leases.on_record(snapshot)
    own = [lease for lease in everyone if lease.holder == role]
    if targets is None:
        return own
    chosen: dict[int, Lease] = {}
    for word, path in targets.items():
        named = _with_paths(own, path) or _with_task(own, word)
        if len(named) > 1 and named[0].task:
            raise RelayError("ambiguous_id", f"{word!r} starts the ids of several of your tasks.")
        if not named:
            near = [one for one in everyone if one.covering([path])]
            other = next(iter(_with_task(everyone, word) or near), None)
            cause = f" {held_error(other)}" if other else ""
            raise UnavailableError(
                "not_held", f"{role} does not hold {word[:200]!r}.{cause}", other
            )
        for lease in named:
            paths = (*chosen.get(lease.generation, lease).paths, *lease.paths)
            chosen[lease.generation] = replace(lease, paths=tuple(dict.fromkeys(paths)))
    return [*chosen.values()]


def refusal(claim: Claim, verdict: Verdict) -> RelayError:
    if verdict.refusal == "held" and verdict.leases:
        error = held_error(rival := verdict.leases[0])
        if rival.holder == claim.role:
            error.message += " That is your role, in this session or another: `release` frees it."
        return error
    if verdict.refusal == "full":
        return RelayError(
            "too_many_leases",
            f"The team may hold {MAX_LIVE:,} tasks and paths at once. Release some, "
            "or reserve a folder in place of its files.",
        )
    if verdict.refusal == "retired":
        return RelayError("unknown_role", f"{claim.role!r} is not an active member on the remote.")
    if verdict.refusal == "lost":
        return UnavailableError("not_held", f"{claim.role} no longer holds that: the lease ended.")
    return UnavailableError("closed", "That task is closed, or has not reached the remote.")


def _with_paths(held: Sequence[Lease], folder: str) -> list[Lease]:
    def inside(path: str) -> bool:
        return folder in (".", path) or path.startswith(f"{folder}/")

    cut = (replace(lease, paths=tuple(filter(inside, lease.paths))) for lease in held)
    return [lease for lease in cut if lease.paths]


def _with_task(held: Sequence[Lease], prefix: str) -> list[Lease]:
    return [one for one in held if prefix and one.task and one.task.id.startswith(prefix.lower())]
