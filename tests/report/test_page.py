"""The page as a file, and the command that writes it."""

import os
import re
import time
from dataclasses import replace

import pytest

from pibmo_relay.model.message import MAX_BODY
from pibmo_relay.report.page import MAX_BYTES, render
from tests.report.sample import PEER, Past, briefing_of, sample
from tests.support import Team, roster_of


def words(page):
    return " ".join(re.sub(r"(?s)<(script|style)>.*?</\1>|<[^>]*>", " ", page).split())


def test_the_command_needs_no_role_fetches_first_and_marks_nothing(team, cli, tmp_path):
    store, out = team.builder.store, tmp_path / "my café" / "page.html"
    out.parent.mkdir()
    team.lead.send("builder", "Überprüfen", type="request")
    files = team.files()

    assert cli("report", "--store", store, "--out", out, "--offline", "--json").json == {
        "path": str(out),
        "bytes": out.stat().st_size,
        "open_requests": 0,
    }
    assert "(1 open request)" in cli("report", "--store", store, "--out", out).stdout
    assert "Überprüfen lead waits on builder unread" in words(out.read_text(encoding="utf-8"))
    assert team.files() == files
    assert team.builder.do("list", unread=True).total == 1


def test_times_follow_daylight_saving(team):
    with Past(team.lead) as past:
        past.send(24 * 30, "lead", "analyst", "Winter")
        past.send(24 * 180, "lead", "analyst", "Summer")
    berlin = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    page = team.lead.cli("report", "--out", "-", "--offline", env=berlin).stdout
    assert "15 Dec 2026, 09:30" in page
    assert "18 Jul 2026, 10:30" in page


def test_since_and_stdout(team):
    team.lead.send(subject="Long ago", type="request")
    page = words(team.lead.cli("report", "--out", "-", "--since", "2999-01-01").stdout)
    assert "There is no mail since" in page
    assert "1 older request left out" in page
    assert "Nobody is waiting" not in page
    assert "Long ago" not in page


def test_bad_options_get_one_clear_error(team, tmp_path):
    missing = team.lead.cli("report", "--out", tmp_path / "no" / "page.html", expect=1)
    assert "Cannot write" in missing.stderr
    assert "7d" in team.lead.cli("report", "--out", "a", "--since", "soon", expect=2).stderr
    assert "stdout" in team.lead.cli("report", "--out", "-", "--json", expect=2).stderr


def test_a_page_made_after_a_failed_fetch_says_so(team):
    lead = team.lead
    team.remote.rename(team.root / "gone.git")
    os.utime(lead.store / ".git/relay/fetched", (time.time() - 7300,) * 2)
    ran = lead.cli("report", "--out", "-")
    assert "Could not fetch" in ran.stderr
    assert "last fetched 2 h earlier, so newer mail may be missing" in words(ran.stdout)


def test_an_empty_local_store(team):
    page = words(render(briefing_of(team.member("lead", remote=False))))
    for expected in ("a local store", "Nobody is waiting", "No mail to show", "never"):
        assert expected in page


def test_other_sites_show_their_state_and_message_id(tmp_path):
    seen = briefing_of(sample(tmp_path))
    asked = next(r.message for r in seen.requests if PEER in r.message.to)
    page = words(render(seen))
    assert f"{PEER} delivered 14 Jan, 00:00 &lt;{asked.id}@pibmo-relay.invalid&gt;" in page
    assert "imported as &lt;sandbox-window@payments.example&gt;" in page


def test_archiving_changes_nothing_on_the_page(lead):
    def page():
        lead.do("flush")
        return render(briefing_of(lead))

    with Past(lead) as past:
        asked = past.ask(5, "lead", "backend", "Please")
        past.mark(4, "backend", asked)
    before = page()
    with Past(lead) as past:
        past.mark(1, "backend", asked, "archived")
    assert page() == before
    assert "archive" not in words(before)


def test_the_page_stays_small_and_says_what_it_left_out(tmp_path):
    roles = [f"{'r' * 60}{n:03d}" for n in range(230)]
    lead = Team(tmp_path, roster_of(*roles)).member(roles[0], remote=False)
    with Past(lead) as past:
        huge = past.ask(200, roles[0], " ".join(roles[1:]), "'" * 998, '"' * MAX_BODY)
        for n in range(45):
            past.reply(1 - n / 100, roles[n + 1], huge, '"' * 12_000)
        for n in range(105):
            past.ask(2 + n, roles[n], " ".join(roles[-100:]), "'" * 998, '"' * 4000)
    page = render(briefing_of(lead))

    assert MAX_BYTES * 0.8 < len(page.encode()) < MAX_BYTES
    shown = page.count("<article")
    for said in (
        f"Showing {shown} of 151 messages; {151 - shown} left out",
        f"{MAX_BODY - 12_000:,} more characters left out",
        "129 more recipients left out",
        "6 newer requests left out",
        "30 more members left out",
    ):
        assert said in words(page)
    assert f'href="#m-{huge.id}"' in page
    assert set(re.findall(r'href="#(m-.*?)"', page)) <= set(re.findall(r'id="(m-.*?)"', page))


def test_the_oldest_request_has_its_message_however_much_came_after(lead):
    with Past(lead) as past:
        first = past.send(99, "lead", "backend", "Long")
        asked = past.reply(98, "backend", first, "May I?", type="request")
        for n in range(50):
            past.reply(97 - n, "backend", first, type="info")
    with Past(lead, seed=8) as past:
        for n in range(130):
            past.send(n / 10, "lead", "backend", "News", "word " * 2400)
    lead.do("flush")
    page = render(briefing_of(lead))
    assert f'href="#m-{asked.id}"' in page
    assert re.search(r"May I\?.*? 11 messages left out here", words(page))


@pytest.mark.parametrize(
    ("hours", "said"), [(47.9, "1 d 23 h"), (48.5, "2 d"), (1.5, "1 h 30 min"), (0.5, "30 min")]
)
def test_a_wait_is_told_in_two_units(lead, hours, said):
    with Past(lead) as past:
        past.ask(hours, "lead", "backend", "Please")
    assert f"1 request · {said} Open requests" in words(render(briefing_of(lead)))


def test_a_thread_has_the_priority_of_its_most_urgent_message(lead):
    with Past(lead) as past:
        first = past.send(3, "lead", "backend", "Deploy", priority="high")
        past.reply(1, "lead", past.reply(2, "backend", first, priority="urgent"))
    summary = re.search("(?s)<summary>.*?</summary>", render(briefing_of(lead)))[0]
    assert "urgent Deploy" in words(summary)


def test_tasks_reservations_and_requests_that_ended_badly(tmp_path):
    roster = roster_of("lead", "backend", "frontend", {"role": "gone", "status": "retired"})
    lead = Team(tmp_path, roster).lead
    with Past(lead) as past:
        past.ask(5, "lead", "backend frontend", "Port it", expects="any")
        past.lease(0.25, "backend", past.ask(4, "lead", "backend frontend", "Fix", expects="any"))
        past.lease(0.5, "frontend", paths=("<a>.py", "docs"), reason="<i>Renaming")
        past.ask(3, "lead", "gone", "Still there?")
        withdrawn = past.ask(2, "lead", "backend", "Deploy")
        past.send(1, "lead", "backend", "Stop", "Too late.", parent=withdrawn, type="cancel")
    page = words(render(briefing_of(lead)))
    for said in (
        "Tasks 1 taken, 1 free",
        "Port it lead offers it to backend , frontend free",
        "Fix lead waits on backend taken, 45 min left",
        "&lt;a&gt;.py docs frontend 30 min left &lt;i&gt;Renaming",
        "Still there? lead waits on gone undeliverable",
        "Deploy Too late. cancelled",
    ):
        assert said in page


def test_mail_that_the_host_holds_back_has_its_reason(team):
    lead = team.lead
    team.hook(
        "pre-receive",
        """while read -r old new ref; do
        if git grep -q Forbidden "$new"; then echo 'Rule <7> says no' >&2; exit 1; fi; done""",
    )
    lead.send(subject="Forbidden")
    lead.send(subject="Allowed")
    page = words(lead.do("report"))
    assert re.search(
        "Unpushed .* Forbidden lead → analyst held back by the host .*Rule &lt;7", page
    )
    assert "Allowed lead → analyst held back" not in page


def test_attachments_are_listed_and_never_shown(lead):
    with Past(lead) as past:
        files = {"<b>.log": b"contents" * 256, "empty": b""}
        past.send(1, "lead", "backend", "Logs", files=files)
    page = words(render(briefing_of(lead)))
    assert "&lt;b&gt;.log 2 KB empty 0 B" in page
    assert "contents" not in page


def test_header_values_that_no_client_would_send_are_cut_and_escaped(lead):
    with Past(lead) as past:
        past.send(1, "lead", "backend", "Hello")
    seen = briefing_of(lead)
    (excerpt,) = seen.excerpts
    text = '"><i>\u202e' * 20_000
    message = replace(excerpt.message, subject=text, type=text, priority=text)
    seen.excerpts[0] = replace(excerpt, message=message)
    page = render(seen)
    assert "<i>" not in page
    assert "\u202e" not in page
    assert len(page) < 50_000
