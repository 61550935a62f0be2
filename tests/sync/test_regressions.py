"""Bugs that the stress suite found, each reduced to the state that shows it."""

import signal
import sys

from tests.support import ROLES, git, roster_of, run
from tests.sync.test_parking import LOCK

KILLED_AT = """
import os, signal, sys, types
from pibmo_relay import log_to
from pibmo_relay.cli import main
step = sys.argv.pop(1)
die = lambda event, **_: event == step and os.kill(os.getpid(), signal.SIGKILL)
log_to(types.SimpleNamespace(info=die))
main()
"""


def killed_at(step, member, *args):
    where = ("--store", member.store, "--role", member.role)
    run(sys.executable, "-c", KILLED_AT, step, *where, *args, expect=-signal.SIGKILL)


def overtake(team):
    commit = git(team.remote, "commit-tree", "-p", "main", "-m", "Overtake", "main^{tree}")
    git(team.remote, "update-ref", "refs/heads/main", commit)


def truncate(member, revision):
    oid = member.git("rev-parse", revision)
    path = member.store / ".git/objects" / oid[:2] / oid[2:]
    path.unlink()
    path.touch()


def test_archiving_again_pushes_the_marker_that_is_still_queued(team):
    sent = team.lead.send()
    team.analyst.inbox()
    team.analyst.do("archive", sent.id, queue=True)

    assert team.analyst.do("archive", sent.id, queue=True).delivery == "queued"
    assert team.analyst.do("archive", sent.id).delivery == "pushed"
    assert any(f"/flags/{sent.id}/archived." in name for name in team.files())


def test_an_outage_is_not_taken_for_a_host_that_refuses_parking(team, on_event):
    lead, away = team.lead, team.root / "away.git"
    on_event(round_started=(team.remote / LOCK).touch, round_lost=lambda: team.remote.rename(away))
    assert lead.send().delivery == "queued"
    away.rename(team.remote)

    on_event(park_finished=(team.remote / LOCK).unlink)
    assert lead.send().delivery == "pushed"


def test_a_roster_that_a_killed_refresh_wrote_is_not_taken_for_a_persons_edit(team):
    lead, analyst = team.lead, team.analyst
    lead.do("set_roster", roster_of(*ROLES, "fourth"))
    killed_at("checkout.updated", analyst, "flush")
    lead.do("set_roster", roster_of(*ROLES, "fourth", "fifth"))
    analyst.do("flush")

    assert analyst.git("status", "--porcelain") == ""


def test_a_killed_refresh_leaves_no_copy_of_a_keyed_message_that_lost(team):
    here, there = team.lead, team.member("lead", "laptop")
    send = ("send", "--to=analyst", "--subject=Hello", "--body=Some words.", "--key=k", "--queue")
    killed_at("checkout.updated", here, *send)
    there.send(key="k")
    here.do("flush")

    assert here.git("status", "--porcelain") == ""


def test_a_queued_send_that_was_committed_does_not_fail_on_a_damaged_base(team):
    lead = team.lead
    lead.send()
    lead.send(queue=True)
    truncate(lead, "refs/relay/base^{tree}")
    team.remote.rename(team.root / "away.git")

    assert lead.send(queue=True).delivery == "queued"
