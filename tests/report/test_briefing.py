"""What the page is told about a team."""

from datetime import timedelta, timezone

import pytest

from pibmo_relay.report import briefing as bounds
from tests.report.sample import NOW, PEER, Past, briefing_of, sample


def subjects(briefing):
    return [excerpt.message.subject for excerpt in briefing.excerpts]


def test_the_team_at_a_glance(tmp_path):
    seen = briefing_of(sample(tmp_path))

    assert [(owed.name, owed.requests, owed.askers) for owed in seen.debtors] == [
        ("lead", 1, ["backend"]),
        (PEER, 1, ["backend"]),
        ("reviewer", 2, ["backend", "frontend"]),
        ("frontend", 1, ["lead"]),
        ("release", 1, ["lead"]),
    ]
    assert [(r.recipient, r.state) for request in seen.requests for r in request.waiting_on] == [
        ("lead", "read"),
        (PEER, "delivered"),
        ("reviewer", "delivered"),
        ("reviewer", "delivered"),
        ("release", "queued"),
    ]
    assert {row.member.role: (row.unread, row.owes, row.awaits) for row in seen.members} == {
        "lead": (0, 1, 3),
        "backend": (3, 0, 3),
        "frontend": (1, 1, 1),
        "reviewer": (4, 2, 0),
        "release": (1, 1, 0),
    }
    assert [message.subject for message in seen.clone.queued] == ["Pause the 4.12 rollout"]
    assert sum(seen.traffic.counts) == seen.total == len(seen.excerpts)


def test_a_request_waits_on_each_addressee_who_has_not_replied(lead):
    with Past(lead) as past:
        asked = past.ask(3, "lead", "backend frontend lead", "Ready?", cc=("release",))
        past.reply(2, "backend", asked)
    seen = briefing_of(lead)
    assert [r.recipient for r in seen.requests[0].waiting_on] == ["frontend"]
    assert [owed.name for owed in seen.debtors] == ["frontend"]

    with Past(lead) as past:
        past.reply(1, "frontend", asked)
    seen = briefing_of(lead)
    assert (seen.requests, seen.requests_total, seen.debtors) == ([], 0, [])


def test_an_ack_leaves_a_request_open_and_cancelling_closes_it(lead):
    with Past(lead) as past:
        asked = past.ask(3, "lead", "backend", "Ready?")
        past.reply(2, "backend", asked, type="ack")
    assert [row.state for row in briefing_of(lead).requests] == ["open"]

    with Past(lead, seed=8) as past:
        past.send(1, "lead", "backend", "Never mind", parent=asked, type="cancel")
    seen = briefing_of(lead)
    assert (seen.requests, seen.debtors, seen.open_total) == ([], [], 0)
    assert {excerpt.progress.state for excerpt in seen.excerpts} == {"cancelled", None}


def test_a_task_is_owed_by_its_holder_alone_while_the_lease_lasts(lead):
    with Past(lead) as past:
        taken, lapsed, done, _ = (
            past.ask(9 - n, "lead", "backend frontend", subject, expects="any")
            for n, subject in enumerate(("Taken", "Lapsed", "Done", "Free"))
        )
        past.lease(1.01, "frontend", lapsed)
        past.lease(1.01, "frontend", paths=("old.py",))
        past.lease(0.5, "backend", taken)
        past.lease(0.5, "backend", paths=("src/cart",))
        past.lease(0.5, "frontend", done)
        past.reply(0.1, "frontend", done)
    seen = briefing_of(lead)
    assert [(row.message.subject, row.state) for row in seen.tasks] == [
        ("Taken", "taken"),
        ("Lapsed", "free"),
        ("Free", "free"),
    ]
    assert [(row.owes, row.awaits) for row in seen.members[:3]] == [(0, 3), (1, 0), (0, 0)]
    assert [lease.paths for lease in seen.reservations] == [("src/cart",)]
    assert (seen.requests, seen.requests_total, seen.open_total) == ([], 0, 3)


def test_activity_is_sending_or_reading(lead):
    with Past(lead) as past:
        past.mark(2, "backend", past.send(5, "lead", "backend frontend", "News"))
    active = {row.member.role: row.active for row in briefing_of(lead).members}
    assert active["lead"] == NOW - timedelta(hours=5)
    assert active["backend"] == NOW - timedelta(hours=2)
    assert active["frontend"] is None


def test_since_keeps_whole_threads_and_counts_older_requests(lead):
    with Past(lead) as past:
        past.send(90, "lead", "backend", "Forgotten")
        past.ask(80, "lead", "backend", "Still open")
        past.reply(1, "backend", past.send(70, "lead", "backend", "Revived"))
    lead.do("flush")
    seen = briefing_of(lead, since=NOW - timedelta(hours=24))
    assert subjects(seen) == ["Revived", "Re: Revived"]
    assert (seen.requests, seen.requests_since, seen.requests_total) == ([], 0, 1)
    assert [(row.owes, row.awaits) for row in seen.members[:2]] == [(0, 1), (1, 0)]
    assert [debtor.name for debtor in seen.debtors] == ["backend"]
    assert (seen.total, seen.total_since, sum(seen.traffic.counts)) == (4, 1, 1)


def test_the_oldest_requests_come_first_and_then_the_newest_mail(lead, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_MESSAGES", 4)
    monkeypatch.setattr(bounds, "MAX_REQUESTS", 2)
    with Past(lead) as past:
        for n in range(6):
            past.ask(100 + n, "lead", "backend", f"Request {n}")
            past.send(n, "lead", "backend", f"News {n}")
    seen = briefing_of(lead)
    assert subjects(seen) == ["Request 5", "Request 4", "News 0", "News 1"]
    assert (len(seen.requests), seen.requests_total) == (2, 6)
    assert (seen.debtors[0].requests, seen.debtors[0].oldest) == (6, NOW - timedelta(hours=105))


def test_a_long_thread_keeps_its_first_message_its_open_requests_and_its_newest(lead, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_THREAD", 3)
    with Past(lead) as past:
        message = past.send(9, "lead", "backend", "Long", "0")
        for n in range(1, 8):
            kind = "request" if n == 2 else "info"
            past.reply(9 - n, "backend", message, str(n), type=kind)
    lead.do("flush")
    kept = [(e.message.body, e.position, e.thread_size) for e in briefing_of(lead).excerpts]
    assert kept == [(str(n), n, 8) for n in (2, 0, 7, 6)]


def test_replies_outlive_a_purged_first_message(lead):
    with Past(lead) as past:
        secret = past.send(2, "lead", "backend", "Keys", "The secret")
        past.reply(1, "backend", secret, "Revoked")
    lead.do("purge", secret.id)
    assert [excerpt.message.body for excerpt in briefing_of(lead).excerpts] == ["Revoked"]


@pytest.mark.parametrize(
    ("hours", "since", "step", "total"),
    [(3, None, 1, 2), (100, None, 24, 2), (9000, None, 24, 1), (9000, 9001, 8 * 24, 2)],
)
def test_the_chart_suits_the_span(lead, hours, since, step, total):
    with Past(lead) as past:
        past.send(hours, "lead", "backend", "First")
        past.send(0, "lead", "backend", "Last")
    traffic = briefing_of(lead, since and NOW - timedelta(hours=since)).traffic
    assert (traffic.step, sum(traffic.counts)) == (timedelta(hours=step), total)
    assert traffic.counts[-1] == 1
    assert len(traffic.counts) <= 48


def test_a_day_is_the_readers_own(lead):
    with Past(lead) as past:
        for hours in (72, 10):
            past.send(hours, "lead", "backend", "Late in Greenwich, early in Delhi")
    delhi = briefing_of(lead, now=NOW.astimezone(timezone(timedelta(hours=5.5))))
    assert briefing_of(lead).traffic.counts == [1, 0, 1, 0]
    assert delhi.traffic.counts == [1, 0, 0, 1]
