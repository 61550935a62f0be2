"""A purged message does not stay parked, however the processes on its clone overlap."""

import pytest
import trio

from pibmo_relay.store.adopt import open_store
from tests.support import git
from tests.sync.test_parking import LOCK, park_and_vanish
from tests.sync.test_picky_hosts import SCANNER, held, noise


def one_round(member):
    async def push():
        async with member.open(rounds=1) as relay:
            await relay.replica.push_backlog()

    trio.run(push)


def overtake(member, *call):
    """Make a call as a second process does that has tired of waiting for the push locks."""
    for name in ("sync.lock", "upload.lock"):
        (member.store / ".git/relay" / name).unlink(missing_ok=True)
    assert member.do(*call).delivery == "pushed"


def test_a_purge_finds_a_parked_ref_that_arrived_after_its_message_was_held_back(team):
    lead = team.lead
    secret = park_and_vanish(team, lead, body="FORBIDDEN")
    (ref,) = team.parked()
    git(team.remote, "update-ref", "-d", ref)
    team.hook("pre-receive", SCANNER % "refs/heads/*")
    lead.do("flush")
    assert list(held(lead)) == [secret]
    git(team.remote, "update-ref", ref, ref.rpartition("/")[2])

    assert lead.do("purge", secret).delivery == "pushed"

    assert team.relay_refs() == []


@pytest.mark.parametrize("size", [100, 600_000], ids=["parked", "uploaded"])
def test_a_ref_that_arrives_after_the_purge_is_deleted_by_its_pusher(team, on_event, size):
    lead = team.lead
    lead.send()
    secret = lead.send(body=noise(size), queue=True).id
    (team.remote / LOCK).touch()

    def purge():
        (team.remote / LOCK).unlink()
        overtake(lead, "purge", secret)

    on_event(round_lost=lambda: on_event(push_started=purge))
    one_round(lead)

    assert team.relay_refs() == []
    assert f"mail/{secret}" not in git(team.remote, "log", "--all", "--name-only")


def test_a_message_is_not_parked_by_a_process_that_chose_it_before_the_purge(team, on_event):
    lead = team.lead
    lead.send()
    secret = lead.send(queue=True).id
    open_store(lead.store, print).touch("crowded")
    team.hook("post-receive", "cat >> received")

    on_event(round_started=lambda: lead.do("purge", secret, queue=True))
    one_round(lead)

    assert "refs/relay/" not in (team.remote / "received").read_text()
