"""In a crowd, the member with the turn pushes for all."""

import pytest
import trio

from tests.support import ROLES, git, roster_of
from tests.sync.test_parking import park_and_vanish

TURN = "refs/relay/parked/main/turn"


async def send_in_a_crowd(member):
    async with member.open() as relay:
        relay.replica.store.touch("crowded")
        sent = await relay.send(to="analyst", subject="s", body="b")
    return sent, relay.stats


def after_parking(team, script):
    """Have the remote run `script` once, when it has taken the next push."""
    team.hook("post-receive", f'rm "$0"; unset GIT_DIR; {script}')


def flush_by(member):
    return f"pibmo-relay --store {member.store} flush"


def test_a_member_who_gets_the_turn_pushes_and_gives_it_up(team):
    sent, stats = trio.run(send_in_a_crowd, team.lead)

    assert (sent.delivery, stats.fetches) == ("pushed", 1)
    assert (team.mail(), team.relay_refs()) == ([sent.id], [])


def test_a_rider_is_carried_and_never_pushes_the_branch(team):
    builder = team.builder
    first = park_and_vanish(team, team.lead)
    after_parking(team, flush_by(team.lead))

    sent, stats = trio.run(send_in_a_crowd, builder)

    assert (sent.delivery, stats.fetches, stats.pushes) == ("pushed", 1, 1)
    assert team.mail() == sorted([first, sent.id])
    assert builder.head == git(team.remote, "rev-parse", "main")


def test_a_rider_takes_the_turn_once_it_is_free(team):
    builder = team.builder
    first = park_and_vanish(team, team.lead)
    after_parking(team, f"git update-ref -d {TURN}")

    sent, stats = trio.run(send_in_a_crowd, builder)

    assert (sent.delivery, stats.fetches) == ("pushed", 2)
    assert (team.mail(), team.relay_refs()) == (sorted([first, sent.id]), [])


def test_a_member_who_died_with_the_turn_holds_up_no_mail(team):
    builder = team.builder
    first = park_and_vanish(team, team.lead)
    assert TURN in team.relay_refs()

    sent, stats = trio.run(send_in_a_crowd, builder)

    assert (sent.delivery, sent.rounds, stats.fetches) == ("pushed", 1, 7)
    assert (team.mail(), team.relay_refs()) == (sorted([first, sent.id]), [])


def test_a_member_who_is_carried_in_its_own_turn_gives_it_up(team):
    lead = team.lead
    after_parking(team, f"{flush_by(team.builder)}; git update-ref {TURN} $(head -1 | cut -c42-81)")

    sent, _ = trio.run(send_in_a_crowd, lead)

    assert (team.mail(), team.relay_refs()) == ([sent.id], [])


@pytest.mark.parametrize("write", ["set_roster", "purge"])
def test_a_change_that_cannot_be_parked_does_not_wait_to_be_carried(team, write):
    builder = team.builder
    what = {"set_roster": roster_of(*ROLES, "tester"), "purge": builder.send().id}[write]
    builder.send(queue=True)
    park_and_vanish(team, team.lead)

    async def change():
        async with builder.open() as relay:
            relay.replica.store.touch("crowded")
            return await getattr(relay, write)(what), relay.stats

    written, stats = trio.run(change)

    assert (written.delivery, stats.fetches) == ("pushed", 1)
