"""The team's events, found by comparing each state of the store with the one before."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from pibmo_relay.model.leases import Lease
from pibmo_relay.model.message import Header, format_date
from pibmo_relay.model.requests import CANCEL, standings
from pibmo_relay.store import leases, open_requests, selections
from pibmo_relay.store.changes import additions
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.snapshot import Snapshot


@dataclass(frozen=True)
class Event:
    """Something that `member` did, or that happened to its lease.

    `kind` is sent, answered, cancelled, taken, reserved, released or expired. `message` is the
    one that was sent, or the task. `at` is by the member's clock where the store records that.
    """

    kind: str
    at: datetime
    member: str
    message: Header | None = None
    lease: Lease | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "event": self.kind,
            "at": format_date(self.at),
            "member": self.member,
            **({"message": self.message.as_json()} if self.message else {}),
            **({"lease": self.lease.as_json()} if self.lease else {}),
        }


class Activity:
    """Remembers the last state that it saw, which at first is `snapshot`."""

    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.commit = snapshot.commit
        self._live = {lease.nonce: lease for lease in leases.live(snapshot, now)}

    @property
    def next_expiry(self) -> datetime | None:
        return min((lease.until for lease in self._live.values()), default=None)

    def advance(self, q: Queries, now: datetime) -> list[Event]:
        """What has happened since the last call, oldest first."""
        old = Snapshot(q.snapshot.objects, self.commit)
        ids = [add.entry.id for add in additions(old, q.snapshot) if add.entry.kind == "message"]
        events = [_of_message(q, message) for one in ids if (message := q.message(one))]

        current = {lease.nonce: lease for lease in leases.on_record(q.snapshot)}
        live = {nonce: lease for nonce, lease in current.items() if lease.until > now}
        known = {lease.nonce for lease in leases.on_record(old)}
        granted = {one.nonce: one for one in leases.granted_between(old, q.snapshot)} | {
            nonce: lease for nonce, lease in current.items() if nonce not in known
        }
        for lease in granted.values():
            events.append(_of_lease(q, "taken" if lease.task else "reserved", lease.since, lease))
        for nonce, lease in (self._live | granted).items():
            if nonce in live:
                if given := tuple(path for path in lease.paths if path not in live[nonce].paths):
                    events.append(_of_lease(q, "released", now, replace(lease, paths=given)))
                continue
            later = (one for one in granted.values() if one.generation > lease.generation)
            successors = [one.since for one in later if one.rivals(lease)]
            # The answer is the event that ends a task's last lease.
            if successors or not lease.task or open_requests.is_open(q, lease.task.id):
                lease = current.get(nonce, lease)
                ended = min(now, lease.until, *successors)
                kind = "expired" if ended == lease.until else "released"
                events.append(_of_lease(q, kind, ended, lease))
        self.commit, self._live = q.snapshot.commit, live
        return sorted(events, key=lambda e: (e.at, e.lease.generation if e.lease else 0))


def _of_message(q: Queries, message: Header) -> Event:
    kind = "sent"
    if message.in_reply_to:
        for found in standings(selections.line_to(q, message)).values():
            if found.is_settled_by(message):
                kind = "cancelled" if message.type == CANCEL else "answered"
    return Event(kind, message.date, message.sender, message)


def _of_lease(q: Queries, kind: str, at: datetime, lease: Lease) -> Event:
    return Event(kind, at, lease.holder, lease.task and q.message(lease.task.id), lease)
