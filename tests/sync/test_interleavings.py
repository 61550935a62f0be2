"""Each test builds one awkward order of events."""

import subprocess

import pytest
import trio

from pibmo_relay import RelayError
from pibmo_relay.store.contact import Contact
from pibmo_relay.sync.failures import git_words
from tests.support import git
from tests.sync.test_parking import park_and_vanish
from tests.sync.test_regressions import killed_at, truncate


def test_a_repeated_keyed_send_is_not_pushed_on_an_old_sighting(team):
    lead = team.lead
    before = git(team.remote, "rev-parse", "main")
    lead.send(key="k")
    git(team.remote, "update-ref", "refs/heads/main", before)

    again = lead.send(key="k")

    assert again.delivery == "pushed"
    assert team.mail() == [again.id]


def test_a_damaged_queued_message_holds_up_no_other_mail(team):
    lead = team.lead
    queued = lead.send(queue=True)
    truncate(lead, f"refs/relay/local:mail/{queued.id}.md")

    lead.send()
    lead.do("doctor", fix=True)

    sent = lead.send()

    assert sent.delivery == "pushed", sent.reason


def test_an_index_that_a_power_cut_emptied_is_rebuilt(team):
    lead = team.lead
    lead.send()
    (lead.store / ".git" / "index").write_bytes(b"")

    lead.send()
    lead.do("doctor", fix=True)

    assert lead.git("rev-parse", "HEAD") == lead.head, lead.notices[-1]


def test_git_gc_beside_a_flush_hides_no_parked_mail(team, on_event):
    builder = team.builder
    parked = park_and_vanish(team, team.lead)
    on_event(fetch_finished=lambda: builder.git("pack-refs", "--all"))

    assert builder.do("flush").delivery == "pushed"
    assert team.mail() == [parked]


def test_a_failed_sweep_does_not_fail_a_flush_that_was_pushed(team, on_event, monkeypatch):
    builder = team.builder
    park_and_vanish(team, team.lead)
    Contact(builder.store).update(sweep_apart=True)

    popen = subprocess.Popen

    def no_processes(*args, **options):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    on_event(round_won=lambda: monkeypatch.setattr(subprocess, "Popen", no_processes))

    assert builder.do("flush").delivery == "pushed"
    monkeypatch.setattr(subprocess, "Popen", popen)
    assert (len(team.mail()), len(team.parked())) == (1, 1)


async def test_one_tasks_bad_argument_fails_only_that_task(team):
    async with team.lead.open() as relay:
        with pytest.raises((TypeError, AttributeError, RelayError)):
            await relay.send(to="analyst", subject=None, body="b")
        assert (await relay.send(to="analyst", subject="s", body="b")).delivery == "pushed"


async def test_a_plan_that_fails_halfway_takes_no_other_write_with_it(team):
    def broken(tx):
        tx.purge("11111111-1111-4111-8111-111111111111")
        raise ZeroDivisionError

    async def fail():
        with pytest.raises(ZeroDivisionError):
            await relay.replica.commit(broken)

    async with team.lead.open() as relay, trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(lambda: relay.send(to="analyst", subject="s", body="b"))
            nursery.start_soon(fail)

    assert len(team.mail()) == 2
    assert not any(name.startswith("purged/") for name in team.files())


def test_a_repair_downloads_no_other_branch(team, home):
    lead = team.lead
    lead.send()
    git(home, "init", "product")
    git(home / "product", "commit", "--allow-empty", "-m", "Product")
    git(home / "product", "push", team.remote, "HEAD:refs/heads/product")
    truncate(lead, "HEAD:team.json")

    assert lead.send().delivery == "pushed"
    lead.git("cat-file", "-e", git(team.remote, "rev-parse", "product"), expect=1)


def test_a_password_with_a_slash_is_hidden():
    said = "fatal: unable to access 'https://me:top/secret@example.invalid/x/': URL rejected"
    assert "secret" not in git_words(said)


def test_a_purge_removes_the_copy_that_a_killed_refresh_wrote(team):
    lead, analyst = team.lead, team.analyst
    secret = lead.send()
    killed_at("checkout.updated", analyst, "flush")
    lead.do("purge", secret.id)

    analyst.do("flush")

    assert not (analyst.store / "mail" / f"{secret.id}.md").exists()


def test_a_dead_fetchs_empty_ref_holds_up_no_send(team):
    lead = team.lead
    team.analyst.send()
    dead = lead.store / ".git/refs/relay/fetches" / ("0" * 16) / "tip"
    dead.parent.mkdir(parents=True)
    dead.touch()

    assert lead.send().delivery == "pushed"
