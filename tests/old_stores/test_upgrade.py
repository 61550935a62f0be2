"""Stores that 0.1.0 really wrote. `record.py` made them."""

import json
import sys
from pathlib import Path

import pytest
import trio

from pibmo_relay import RelayError
from tests.old_stores.views import shown
from tests.support import ROLES, Member, Team, git, run

HERE = Path(__file__).parent
DAMAGED = "dddddddd-0000-4000-8000-dddddddddddd"

DIE_AT = """
import os, sys, types
from pibmo_relay import cli, events

wanted = sys.argv.pop(1)
def info(event, **_):
    if event == wanted:
        os.kill(os.getpid(), 9)
events.log_to(types.SimpleNamespace(info=info))
cli.main()
"""


def restore(root, name):
    """The remote, the lead's clone with its queue, and what 0.1.0 said of them."""
    team = Team(root)
    lead = root / "lead"
    git(root, "init", "--initial-branch=main", lead)
    for folder, part in ((team.remote, "remote"), (lead, "lead")):
        git(folder, "fast-import", "--quiet", input=(HERE / name / f"{part}.export").read_bytes())
    git(lead, "remote", "add", "origin", team.remote)
    git(lead, "reset", "--hard")
    return (
        team.remote,
        Member(lead, "lead"),
        json.loads((HERE / name / "expected.json").read_text()),
    )


def joined(remote, role):
    git(remote.parent, "clone", remote, role)
    return Member(remote.parent / role, role)


def everyone_sees(member):
    return {role: trio.run(shown, Member(member.store, role)) for role in ROLES}


def version(remote):
    return git(remote, "show", "main:.relay-version")


def faults(member):
    return [f.problem for f in member.do("doctor", history=True).findings if not f.harmless]


@pytest.mark.parametrize(
    ("name", "upgraded"),
    [("format-2", "pibmo-relay/4"), ("format-3", "pibmo-relay/4 bound-volumes")],
)
def test_an_old_store_shows_the_same_before_and_after_upgrade(tmp_path, name, upgraded):
    remote, lead, expected = restore(tmp_path, name)
    lead.do("flush")
    assert everyone_sees(lead) == expected["shown"]
    assert version(remote) == f"pibmo-relay/{name[-1]}"
    (fault,) = faults(lead)
    assert f"{DAMAGED}.md is malformed" in fault

    assert lead.cli("upgrade", "--json").json["version"] == version(remote) == upgraded

    for member in (lead, joined(remote, "analyst")):
        assert everyone_sees(member) == expected["shown"]
        assert faults(member) == [fault]
        (letter,) = (m for m in expected["shown"]["lead"]["inbox"] if m["from"] == "ops.far")
        assert b"--b--" in member.do(
            "view", lambda m, one=letter["id"]: m.index.query(lambda q: q.original(one))
        )
        assert member.do("search", "認証").total == 1
        with pytest.raises(RelayError, match="purged"):
            member.do("read", expected["purged"])
    tip = git(remote, "rev-parse", "main")
    lead.send(subject="Keyed", key="once", headers={"X-Ticket": "7"})
    lead.do("upgrade")
    assert git(remote, "rev-parse", "main") == tip


def test_mail_that_was_queued_or_parked_lands_after_another_member_upgrades(tmp_path):
    remote, lead, expected = restore(tmp_path, "format-3")
    assert git(remote, "for-each-ref", "refs/relay/parked")

    done = joined(remote, "analyst").do("upgrade")
    lead.do("flush")

    assert (done.delivery, done.bound > 2) == ("pushed", True)
    assert everyone_sees(joined(remote, "builder")) == expected["shown"]
    assert not git(remote, "for-each-ref", "refs/relay/parked")
    assert lead.notices == []


def test_until_upgrade_nothing_is_written_that_0_1_0_would_misread(tmp_path):
    remote, lead, _ = restore(tmp_path, "format-3")
    lead.git("config", "relay.volumeSize", "1")
    for _ in range(3):
        lead.send()
    assert version(remote) == "pibmo-relay/3"
    assert "bound" not in git(remote, "ls-tree", "--name-only", "main").split()
    assert "`pibmo-relay upgrade`" in lead.cli("doctor", expect=1).stdout


async def test_two_clones_upgrade_at_once(tmp_path):
    remote, lead, expected = restore(tmp_path, "format-3")

    async def upgrade(member):
        async with member.open() as relay:
            assert (await relay.upgrade()).delivery == "pushed"
            await relay.flush()

    async with trio.open_nursery() as nursery:
        for member in (lead, joined(remote, "analyst")):
            nursery.start_soon(upgrade, member)

    newcomer = joined(remote, "builder")
    assert await trio.to_thread.run_sync(everyone_sees, newcomer) == expected["shown"]


@pytest.mark.parametrize(
    "event", ["commit.written", "commit.published", "push.started", "push.finished"]
)
def test_an_upgrade_that_is_killed_can_be_run_again(tmp_path, event):
    remote, lead, expected = restore(tmp_path, "format-3")
    run(sys.executable, "-c", DIE_AT, event, "--store", lead.store, "upgrade", expect=-9)

    lead.do("upgrade")
    lead.do("flush")

    assert version(remote) == "pibmo-relay/4 bound-volumes"
    assert everyone_sees(joined(remote, "analyst")) == expected["shown"]


def test_with_no_remote_it_upgrades_here_and_with_a_dead_one_it_changes_nothing(tmp_path):
    _, lead, _ = restore(tmp_path, "format-3")
    lead.git("remote", "set-url", "origin", tmp_path / "nowhere")
    before = lead.head
    assert "Nothing was upgraded" in lead.cli("upgrade", expect=1).stderr
    assert lead.head == before

    lead.git("remote", "remove", "origin")
    done = lead.do("upgrade")
    assert (done.delivery, done.version) == ("local", "pibmo-relay/4 bound-volumes")
