"""In a crowd, the leader pushes for all."""

import pytest
import trio

from tests.support import ROLES, git, roster_of
from tests.sync.test_parking import park_and_vanish

LEADER = "refs/relay/parked/main/turn"


async def in_a_crowd(member, method="send", *args, **options):
    async with member.open() as relay:
        relay.replica.store.touch("crowded")
        options = options if args else {"to": "analyst", "subject": "s", "body": "b"}
        result = await getattr(relay, method)(*args, **options)
    return result, relay.stats


def die_as_leader(team, member):
    sent = park_and_vanish(team, member)
    git(team.remote, "update-ref", LEADER, team.parked()[0])
    return sent


def after_parking(team, script):
    """Have the remote run `script` once, when it has taken the next push."""
    team.hook("post-receive", f'rm "$0"; unset GIT_DIR; {script}')


def flush_by(member):
    return f"pibmo-relay --store {member.store} flush"


def test_the_leader_lands_and_sweeps_in_one_push(team):
    builder = team.builder
    first = park_and_vanish(team, team.lead)

    sent, stats = trio.run(in_a_crowd, builder)

    assert (sent.delivery, stats.fetches, stats.pushes) == ("pushed", 1, 2)
    assert (team.mail(), team.relay_refs()) == (sorted([first, sent.id]), [])


def test_a_follower_is_carried_and_never_pushes_the_branch(team):
    builder = team.builder
    first = die_as_leader(team, team.lead)
    after_parking(team, flush_by(team.lead))

    sent, stats = trio.run(in_a_crowd, builder)

    assert (sent.delivery, stats.listings, stats.fetches, stats.pushes) == ("pushed", 0, 1, 1)
    assert team.mail() == sorted([first, sent.id])
    assert builder.head == git(team.remote, "rev-parse", "main")


def test_a_follower_whose_ref_vanished_is_not_pushed_until_its_mail_is_on_the_branch(team):
    builder = team.builder
    die_as_leader(team, team.lead)
    after_parking(team, "git update-ref -d $(head -1 | cut -c83-)")

    sent, _ = trio.run(in_a_crowd, builder)

    assert (sent.delivery, sent.id in team.mail()) == ("pushed", True)


def test_a_follower_leads_once_nobody_does(team):
    builder = team.builder
    first = die_as_leader(team, team.lead)
    after_parking(team, f"git update-ref -d {LEADER}")

    sent, stats = trio.run(in_a_crowd, builder)

    assert (sent.delivery, stats.listings) == ("pushed", 1)
    assert (team.mail(), team.relay_refs()) == (sorted([first, sent.id]), [])


def test_a_leader_who_died_holds_up_no_mail(team):
    builder = team.builder
    first = die_as_leader(team, team.lead)

    sent, _ = trio.run(in_a_crowd, builder)

    assert (sent.delivery, sent.rounds) == ("pushed", 1)
    assert (team.mail(), team.relay_refs()) == (sorted([first, sent.id]), [])


def test_a_leader_who_is_carried_stands_down(team):
    lead = team.lead
    again = f"git update-ref {LEADER} $(head -1 | cut -c42-81)"
    after_parking(team, f"{flush_by(team.builder)}; {again}")

    sent, _ = trio.run(in_a_crowd, lead)

    assert (team.mail(), team.relay_refs()) == ([sent.id], [])


@pytest.mark.parametrize("write", ["set_roster", "purge"])
def test_a_change_that_cannot_be_parked_does_not_wait_to_be_carried(team, write):
    builder = team.builder
    what = {"set_roster": roster_of(*ROLES, "tester"), "purge": builder.send().id}[write]
    builder.send(queue=True)
    die_as_leader(team, team.lead)

    written, stats = trio.run(in_a_crowd, builder, write, what)

    assert (written.delivery, stats.listings) == ("pushed", 0)


@pytest.mark.parametrize("write", ["set_roster", "purge"])
def test_a_queued_change_that_cannot_be_parked_goes_with_the_next_send(team, write):
    builder = team.builder
    what = {"set_roster": roster_of(*ROLES, "tester"), "purge": builder.send().id}[write]
    builder.do(write, what, queue=True)
    die_as_leader(team, team.lead)
    after_parking(team, flush_by(team.lead))

    sent, _ = trio.run(in_a_crowd, builder)

    assert (sent.delivery, builder.do("status", offline=True).pending) == ("pushed", 0)


@pytest.mark.parametrize("most", [1, 2])
def test_a_limit_on_refs_in_a_push_does_not_end_parking(team, most):
    builder = team.builder
    ids = [park_and_vanish(team, team.member("lead", f"clone{number}")) for number in range(3)]
    team.hook("pre-receive", f'[ "$(wc -l)" -le {most} ] || {{ echo Too many refs; exit 1; }}')

    assert builder.do("flush").delivery == "pushed"
    assert (team.mail(), team.relay_refs()) == (sorted(ids), [])

    park_and_vanish(team, builder)
    assert len(team.parked()) == 1


def test_a_host_without_atomic_pushes_is_swept_after_the_landing(team):
    builder = team.builder
    parked = park_and_vanish(team, team.lead)
    git(team.remote, "config", "receive.advertiseAtomic", "false")

    assert builder.do("flush").delivery == "pushed"
    assert (team.mail(), team.relay_refs()) == ([parked], [])
