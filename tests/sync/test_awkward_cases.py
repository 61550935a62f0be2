"""Two things going wrong at once: innocent mail still lands, and what is reported is so."""

import os
import shutil
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trio

from pibmo_relay import Draft, RelayError
from pibmo_relay.store.contact import Contact, last_failure
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync import background
from tests.support import Team, git, roster_of
from tests.sync.test_parking import park_and_vanish
from tests.sync.test_picky_hosts import SCANNER, held, noise
from tests.sync.test_slow_links import Link, replica_of

# As hosts do, this looks only at the files that a push changes.
NEW_SECRETS = """while read -r old new _; do
    git diff-tree -r -p "$old" "$new" | grep -q '^+.*FORBIDDEN' && echo 'Secret: %s' && exit 1
done; exit 0"""


def within(member, method, rounds=3, timeout=20, **options):
    async def once():
        async with member.open(rounds=rounds, timeout=timeout) as relay:
            return await getattr(relay, method)(**options)

    return trio.run(once)


def greet(member, body="b", **policy):
    return within(member, "send", to="analyst", subject="s", body=body, **policy)


def empty(team):
    shutil.rmtree(team.remote)
    git(team.root, "init", "--bare", team.remote)


async def test_a_slow_upload_is_taken_over_at_once(team, autojump_clock):
    lead, link = team.lead, Link(120)
    sent = lead.send(body=noise(200_000), queue=True)
    runtime = link.runtime()
    link.runtime = lambda: runtime

    async with replica_of(lead, link) as replica:
        assert "upload goes on" in (await replica.push_backlog()).reason
    await background.sync(lead.store, replace(Link().runtime(), clock=runtime.clock))

    assert team.mail() == [sent.id]


def test_a_decline_that_sounds_like_an_outage_holds_up_no_other_mail(team):
    lead = team.lead
    team.hook("pre-receive", NEW_SECRETS % "Amazon AWS Temporary Access Key ID")
    bad = greet(lead, "FORBIDDEN")

    assert (greet(lead).delivery, list(held(lead))) == ("pushed", [bad.id])


@pytest.mark.parametrize("objection", ["size", "secret", "break"])
def test_a_binding_that_the_host_declines_holds_back_no_mail(team, objection):
    lead = team.lead
    lead.git("config", "relay.volumeSize", "2")
    for n in range(4):
        lead.send(body=f"FORBIDDEN {noise(120_000 + 2 * n)}")
    if objection == "size":
        git(team.remote, "config", "receive.maxInputSize", "100k")
    elif objection == "break":
        bound = 'git ls-tree -r --name-only "$new" | grep -q jsonl'
        team.hook("pre-receive", f'read -r _ new _; ! {bound} || kill "$PPID"')
    else:
        team.hook("pre-receive", NEW_SECRETS % "a token")

    assert ([greet(lead).delivery for _ in range(2)], held(lead)) == (["pushed"] * 2, {})


def test_a_claim_that_the_host_declines_holds_back_no_mail(team):
    lead = team.lead
    lead.send(queue=True)
    team.hook("pre-receive", NEW_SECRETS % "a token")

    with pytest.raises(RelayError, match="no verdict"):
        within(lead, "reserve", paths="src", reason="FORBIDDEN")

    assert held(lead) == {}


def test_mail_queued_while_a_decline_is_looked_into_is_not_held_back(team, on_event):
    lead = team.lead
    team.hook("pre-receive", SCANNER % "*")
    on_event(push_finished=lambda: lead.send(queue=True))

    bad = lead.send(body="FORBIDDEN")

    assert list(held(lead)) == [bad.id]


def test_what_was_held_back_and_has_landed_is_forgotten(team):
    lead = team.lead
    team.hook("pre-receive", SCANNER % "*")
    lead.do("set_roster", roster_of(*team.roster.members, {"role": "a", "persona": "FORBIDDEN"}))
    team.hook("pre-receive", None)
    assert lead.do("flush").pending == 0

    lead.do("set_roster", roster_of(*team.roster.members, "b"), queue=True)

    assert held(lead) == {}


def test_a_lock_left_on_a_parked_ref_holds_up_no_mail(team):
    builder = team.builder
    team.lead.send()
    park_and_vanish(team, team.lead)
    (team.remote / f"{team.parked()[0]}.lock").touch()

    assert greet(builder, rounds=4).delivery == "pushed"


def test_small_mail_does_not_wait_for_the_upload_of_a_long_queue(team):
    lead = team.lead
    lead.do("send_batch", [Draft(to="analyst", subject="s", body="b" * 2000)] * 120, queue=True)

    with FileLock(lead.store / ".git/relay/upload.lock").held(0):
        sent = greet(lead, "b" * 3000, timeout=4)

    assert sent.delivery == "pushed"


def test_a_failure_is_no_longer_reported_once_another_member_has_landed_the_mail(team):
    lead = team.lead
    park_and_vanish(team, lead)
    team.builder.do("flush")

    lead.inbox()

    assert last_failure(lead.store) == ""


def test_unknown_words_from_a_push_get_three_tries(team):
    lead = team.lead
    lead.git("config", "remote.origin.receivepack", "echo Computer says no >&2; false")

    assert greet(lead, rounds=4).rounds == 3


@pytest.mark.parametrize("healer", ["lead", "builder"], ids=["whole", "shallow"])
def test_a_stale_clone_undoes_no_roster_change_after_an_emptied_remote_is_healed(team, healer):
    lead, stale, builder = team.lead, team.analyst, team.builder
    lead.do("set_roster", roster_of(*team.roster.members, "leaver"))
    builder.do("flush")
    stale.do("flush")
    lead.do("set_roster", team.roster)
    builder.do("flush")
    if healer == "builder":
        builder = team.member("builder", "late")
    empty(team)
    (lead if healer == "lead" else builder).do("flush")

    stale.do("flush")

    assert "leaver" not in git(team.remote, "show", "main:team.json")


def test_healing_an_emptied_remote_brings_back_no_released_lease(team):
    lead, stale = team.lead, team.analyst
    lead.do("reserve", "src")
    stale.inbox()
    lead.do("release", "src")
    empty(team)

    stale.do("flush")

    assert team.builder.do("reserve", "src").holder == "builder"


def test_mail_is_not_parked_with_a_team_that_took_the_empty_remote_first(team, on_event):
    lead = team.lead
    other = Team(team.root / "other", roster_of("tester", "analyst"))
    other.tester.send()
    empty(team)
    lead.inbox()
    on_event(push_started=lambda: git(other.remote, "push", team.remote, "main"))

    greet(lead)

    assert team.relay_refs() == []


@pytest.fixture
def sandboxed(team):
    """builder, over smart HTTP through a proxy that lets it push to branches only."""

    class Proxy(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "receive-pack" in self.path and b" refs/relay/" in body:
                return self.send_error(403)
            path, _, query = self.path.partition("?")
            request = {
                "GIT_PROJECT_ROOT": str(team.root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "builder",
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "PATH_INFO": path,
                "QUERY_STRING": query,
            }
            backend = ["git", "http-backend"]
            reply = subprocess.check_output(backend, input=body, env=os.environ | request)
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

        do_GET = do_POST = answer

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/remote.git"
        team.builder.git("remote", "set-url", "origin", url)
        yield team.builder
        server.shutdown()


def test_a_proxy_that_forbids_parked_refs_holds_up_no_mail(team, sandboxed):
    team.lead.send()
    parked = park_and_vanish(team, team.lead)

    assert (greet(sandboxed).delivery, parked in team.mail()) == ("pushed", True)


def test_a_large_task_that_is_still_queued_can_be_taken_on_its_clone(team):
    task = team.lead.send(body=noise(300_000), type="request", any=True, queue=True)

    assert team.member("analyst", "lead").do("take", task.id).lease.holder == "analyst"


def test_a_large_batch_is_pushed_as_it_was_committed(team):
    lead = team.lead
    lead.git("config", "relay.volumeSize", "2")
    for _ in range(4):
        lead.send()
    lead.do("send_batch", [Draft(to="analyst", subject="s", body="b")] * 8, queue=True)
    committed = lead.head

    lead.do("flush")

    assert git(team.remote, "rev-parse", "main") == committed
    assert len(team.analyst.inbox()) == 12


def test_a_push_that_only_grants_a_task_is_titled_so(team):
    team.analyst.do("take", team.lead.send(type="request", any=True).id)

    assert git(team.remote, "log", "-1", "--format=%s") == "Record leases"


async def test_a_hosts_limits_are_tried_again_after_an_hour(team, autojump_clock):
    lead, link = team.lead, Link()
    git(team.remote, "config", "receive.advertiseAtomic", "false")
    await trio.to_thread.run_sync(park_and_vanish, team, team.builder)
    lead.do("flush")
    assert Contact(lead.store).sweep_apart

    async with replica_of(lead, link) as replica:
        await trio.sleep(3700)
        await replica.fetch()

    assert not Contact(lead.store).sweep_apart
