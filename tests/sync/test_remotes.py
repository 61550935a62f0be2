"""Remotes that refuse, hang or want a login, and places that a flush is run from."""

import os
import signal
import socket
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trio

from tests.support import BIN, git, run

SEND = ("send", "--to=analyst", "--subject=s", "--body=b")


@pytest.fixture
def silent(team):
    """lead's remote accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        team.lead.git("remote", "set-url", "origin", f"git://127.0.0.1:{server.getsockname()[1]}/x")
        yield server


def test_a_declined_push_is_queued_with_the_hooks_words(team):
    lead = team.lead
    team.hook("pre-receive", "echo The repository is frozen; exit 1")

    sent = lead.cli(*SEND, "--json")
    flushed = lead.cli("flush", "--json", "--quiet", expect=75)

    assert (sent.json["delivery"], flushed.json["pending"]) == ("queued", 1)
    for said in (sent.json["reason"], sent.stderr, flushed.stderr):
        assert "The repository is frozen" in said
    assert lead.send().rounds == 1
    team.hook("pre-receive", None)
    lead.cli("flush")
    assert len(team.mail()) == 2


def test_a_lock_on_the_remote_is_named_and_left_alone(team):
    lead = team.lead
    lock = team.remote / "refs/heads/main.lock"
    lock.touch()

    sent = lead.cli(*SEND, "--timeout=2", "--json").json

    assert (sent["delivery"], lock.exists()) == ("queued", True)
    assert "refs/heads/main.lock" in sent["reason"]


def test_a_silent_remote_is_given_up_on(team, silent):
    sent = team.lead.cli(*SEND, "--timeout=0.5", "--json", timeout=20).json
    assert (sent["delivery"], "no answer" in sent["reason"]) == ("queued", True)


async def test_a_read_that_cannot_fetch_says_how_old_its_answer_is(team, silent):
    async with team.lead.open(read_timeout=0.2) as relay:
        listing = await relay.list()
    assert "which was fetched" in listing.stale
    assert team.lead.notices == [listing.stale]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_message_committed_and_no_git_behind(team, silent, number):
    command = [BIN / "pibmo-relay", "--store", team.lead.store, "--role=lead", *SEND]
    # A shell's background job inherits an ignored SIGINT, which the command would respect.
    heed = partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        connection, _ = silent.accept()
        process.send_signal(number)
        assert "stays queued" in process.stderr.read()
    with connection:
        connection.settimeout(10)
        while connection.recv(4096):  # It ends only when git has gone.
            pass

    assert process.returncode == 128 + number
    assert len(team.lead.inbox("sent", offline=True)) == 1


def test_a_password_is_never_asked_for_or_shown(team):
    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        reasons = []
        for login in ("", "user:hunter2@"):
            url = f"http://{login}127.0.0.1:{server.server_port}/mail.git"
            team.lead.git("remote", "set-url", "origin", url)
            reasons.append(team.lead.send())
        server.shutdown()

    assert [(sent.delivery, sent.rounds) for sent in reasons] == [("queued", 1)] * 2
    assert "could not read Username" in reasons[0].reason
    assert "hunter2" not in reasons[1].reason


def test_instead_of_and_a_separate_push_url_are_obeyed(team, home):
    lead = team.lead
    git(home, "config", "--global", f"url.{team.root}/.insteadOf", "mail:")
    (home / "pushes.git").symlink_to(team.remote)
    lead.git("remote", "set-url", "origin", "mail:remote.git")
    assert lead.send().delivery == "pushed"
    lead.git("remote", "set-url", "--push", "origin", home / "pushes.git")
    assert lead.send().delivery == "pushed"
    assert len(team.mail()) == 2


def test_a_users_git_settings_and_hooks_do_not_reach_the_sync(team, home):
    lead = team.lead
    (lead.store / ".git" / "hooks").mkdir(exist_ok=True)
    for hook in ("pre-push", "reference-transaction", "post-index-change"):
        (lead.store / ".git" / "hooks" / hook).write_text("#!/bin/sh\nexit 1\n")
        (lead.store / ".git" / "hooks" / hook).chmod(0o755)
    for setting in ("push.gpgSign", "commit.gpgSign", "core.autocrlf", "fetch.prune"):
        git(home, "config", "--global", setting, "true")
    git(home, "init", "product")

    sent = lead.cli(*SEND, "--json", env={"GIT_DIR": home / "product" / ".git"})

    assert (sent.stderr, team.mail()) == ("", [sent.json["id"]])
    assert b"\r" not in (lead.store / "mail" / f"{sent.json['id']}.md").read_bytes()


def test_flush_works_from_cron(team):
    sent = team.lead.send(queue=True)
    team.analyst.send()

    ran = run(
        "env", "-i", BIN / "pibmo-relay", "flush", "--quiet", "--store", team.lead.store, cwd=os.sep
    )

    assert (ran.stdout, ran.stderr) == ("", "")
    assert sent.id in team.mail()


async def test_a_cancelled_send_stays_committed(team, silent):
    async with team.lead.open() as relay, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: relay.send(to="analyst", subject="s", body="b"))
        connection, _ = await trio.to_thread.run_sync(silent.accept)
        nursery.cancel_scope.cancel()
    connection.close()
    assert team.lead.do("status", offline=True).pending == 1
