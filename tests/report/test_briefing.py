"""What the page is told about a team."""

from datetime import timedelta, timezone

import pytest

from pibmo_relay.mailbox import briefing as bounds
from pibmo_relay.mailbox.briefing import gather
from pibmo_relay.mailbox.views import open_mailbox
from tests.report.office import NOW, PEER, Past, briefing_of, office


def subjects(briefing):
    return [thread.letters[0].message.subject for thread in briefing.threads]


def test_the_office_at_a_glance(tmp_path):
    seen = briefing_of(office(tmp_path))

    assert [(owed.by, owed.requests, owed.askers) for owed in seen.owed] == [
        ("lead", 1, ["backend"]),
        (PEER, 1, ["backend"]),
        ("reviewer", 2, ["backend", "frontend"]),
        ("release", 1, ["lead"]),
    ]
    assert [(r.recipient, r.state) for request in seen.requests for r in request.waiting_on] == [
        ("lead", "read"),
        (PEER, "delivered"),
        ("reviewer", "delivered"),
        ("reviewer", "delivered"),
        ("release", "queued"),
    ]
    assert {seat.member.role: seat[1:4] for seat in seen.seats} == {
        "lead": (0, 1, 1),
        "backend": (2, 0, 3),
        "frontend": (0, 0, 1),
        "reviewer": (4, 2, 0),
        "release": (1, 1, 0),
    }
    assert [message.subject for message in seen.status.queued] == ["Pause the 4.12 rollout"]
    assert sum(seen.traffic.counts) == seen.total == sum(t.total for t in seen.threads)


def test_a_request_waits_on_each_addressee_who_has_not_replied(lead):
    with Past(lead) as past:
        asked = past.ask(3, "lead", "backend frontend lead", "Ready?", cc=("release",))
        past.reply(2, "backend", asked)
    seen = briefing_of(lead)
    assert [r.recipient for r in seen.requests[0].waiting_on] == ["frontend"]
    assert [owed.by for owed in seen.owed] == ["frontend"]

    with Past(lead) as past:
        past.reply(1, "frontend", asked)
    seen = briefing_of(lead)
    assert (seen.requests, seen.requests_total, seen.owed) == ([], 0, [])


def test_activity_is_sending_or_reading(lead):
    with Past(lead) as past:
        past.mark(2, "backend", past.send(5, "lead", "backend frontend", "News"))
    active = {seat.member.role: seat.active for seat in briefing_of(lead).seats}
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
    assert subjects(seen) == ["Revived"]
    assert (seen.requests, seen.owed, seen.seats[0].awaits, seen.requests_total) == ([], [], 0, 1)
    assert len(seen.threads[0].letters) == 2
    assert (seen.total, seen.total_since, sum(seen.traffic.counts)) == (4, 1, 1)


def test_old_requests_and_new_mail_share_the_bound(lead, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_MESSAGES", 4)
    monkeypatch.setattr(bounds, "MAX_REQUESTS", 5)
    with Past(lead) as past:
        for n in range(6):
            past.ask(100 + n, "lead", "backend", f"Request {n}")
            past.send(n, "lead", "backend", f"News {n}")
    seen = briefing_of(lead)
    assert subjects(seen) == ["News 0", "News 1", "Request 0", "Request 1"]
    assert (len(seen.requests), seen.requests_total) == (5, 6)
    assert (seen.owed[0].requests, seen.owed[0].oldest) == (6, NOW - timedelta(hours=105))


def test_a_long_thread_keeps_its_first_message_and_its_newest(lead, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_THREAD", 3)
    with Past(lead) as past:
        message = past.send(9, "lead", "backend", "Long", "0")
        for n in range(1, 6):
            message = past.reply(9 - n, message.to[0], message, str(n))
    (thread,) = briefing_of(lead).threads
    assert ([letter.message.body for letter in thread.letters], thread.total) == (
        ["0", "4", "5"],
        6,
    )


def test_replies_outlive_a_purged_first_message(lead):
    with Past(lead) as past:
        secret = past.send(2, "lead", "backend", "Keys", "The secret")
        past.reply(1, "backend", secret, "Revoked")
    lead.do("purge", secret.id)
    (thread,) = briefing_of(lead).threads
    assert [letter.message.body for letter in thread.letters] == ["Revoked"]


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
    with open_mailbox(lead.store, None, print) as mailbox:
        delhi = gather(mailbox, now=NOW.astimezone(timezone(timedelta(hours=5.5))))
    assert briefing_of(lead).traffic.counts == [1, 0, 1, 0]
    assert delhi.traffic.counts == [1, 0, 0, 1]
