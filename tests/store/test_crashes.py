"""After a death at any step, or beside a stuck process, the next command knows what to do."""

import signal
import subprocess
import sys
import time

import pytest

from pibmo_relay import RelayError
from tests.support import run

STOP_AT = """
import os, sys
import pibmo_relay, pibmo_relay.cli

class Trap:
    def info(self, event, **fields):
        if event == step:
            os.kill(os.getpid(), int(number))

step, number = sys.argv.pop(1), sys.argv.pop(1)
pibmo_relay.log_to(Trap())
pibmo_relay.cli.main()
"""
STEPS = [
    *("commit.locked", "commit.written", "commit.published", "fetch.finished", "rebase.written"),
    *("rebase.published", "push.started", "push.finished", "checkout.updated", "checkout.moved"),
]


def stopping_send(member, step, number):
    send = ("send", "--to=analyst", "--subject=Hello", "--body=Some words.", "--key=k")
    where = (f"--store={member.store}", f"--role={member.role}")
    return [sys.executable, "-c", STOP_AT, step, str(int(number)), *where, *send]


@pytest.mark.parametrize("step", STEPS)
def test_a_send_killed_at_any_step_can_be_repeated_with_its_key(team, step):
    lead = team.lead
    other = team.builder.send()
    run(*stopping_send(lead, step, signal.SIGKILL), expect=-signal.SIGKILL)

    again = lead.send(key="k")

    assert (again.delivery, team.mail()) == ("pushed", sorted([again.id, other.id]))
    assert (lead.git("status", "--porcelain"), lead.notices) == ("", [])
    lead.git("fsck")


async def test_a_paused_lock_holder_is_named(team):
    with subprocess.Popen(stopping_send(team.lead, "commit.locked", signal.SIGSTOP)) as paused:
        try:
            while not run("ps", "-o", "state=", "-p", paused.pid).stdout.startswith("T"):
                time.sleep(0.02)
            with pytest.raises(RelayError, match=f"process {paused.pid} holds"):
                async with team.lead.open(timeout=0.2) as relay:
                    await relay.send(to="analyst", subject="s", body="b")
        finally:
            paused.kill()
    assert team.lead.send().delivery == "pushed"


@pytest.mark.parametrize("ref", ["refs/relay/local", "refs/relay/base", "refs/heads/main"])
def test_a_dead_ref_lock_is_cleared(team, ref):
    lock = team.lead.store / ".git" / f"{ref}.lock"
    run("touch", "-t", "200001010000", lock)

    assert team.lead.send().delivery == "pushed"
    assert (lock.exists(), team.lead.notices) == (False, [])


@pytest.mark.parametrize("name", ["HEAD", "HEAD^{tree}", "HEAD:mail", "HEAD:team.json"])
def test_an_object_that_a_crash_emptied_is_fetched_again(team, name):
    lead = team.lead
    first = lead.send()
    oid = lead.git("rev-parse", name)
    path = lead.store / ".git" / "objects" / oid[:2] / oid[2:]
    path.unlink()
    path.touch()

    second = lead.send()

    assert lead.inbox("sent") == [second.id, first.id]
    lead.git("fsck")
