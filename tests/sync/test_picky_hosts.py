"""A host that limits or declines pushes holds up only what it must."""

import random

import pytest
import trio

from pibmo_relay import Draft
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.held_back import held_back
from tests.support import git, run
from tests.sync.test_parking import park_and_vanish

LINK = "https://git.example.invalid/unblock/42"
SCANNER = f"""while read -r _ new ref; do
    case $new in 0000000*) continue; esac
    case $ref in %s) git grep -q FORBIDDEN "$new" && echo "Secret found. {LINK}" && exit 1; esac
done; exit 0"""


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


def held(member):
    return dict(held_back(open_store(member.store, print)))


async def counting(member, method, **options):
    async with member.open() as relay:
        return await getattr(relay, method)(**options), relay.stats


def test_a_queue_over_the_size_limit_is_split(team):
    lead = team.lead
    git(team.remote, "config", "receive.maxInputSize", "100k")
    ids = [lead.send(body=noise(60_000 + 2 * n), queue=True).id for n in range(8)]

    ids.append((sent := lead.send()).id)
    flushed = lead.do("flush")

    assert (sent.delivery, flushed.pending, team.mail()) == ("pushed", 0, sorted(ids))


def test_a_message_that_fits_no_push_is_held_back_alone(team):
    lead = team.lead
    git(team.remote, "config", "receive.maxInputSize", "100k")
    large, small = lead.send(body=noise(600_000), queue=True), lead.send(queue=True)

    assert lead.do("flush").pending == 1

    assert team.mail() == [small.id]
    assert "exceeds maximum allowed size" in held(lead)[large.id]


def test_only_the_declined_message_waits_and_flush_tries_it_again(team):
    lead = team.lead
    team.hook("pre-receive", SCANNER % "*")
    drafts = [
        Draft(to="analyst", subject="s", body="FORBIDDEN" if n == 5 else "b") for n in range(16)
    ]
    ids = lead.do("send_batch", drafts, queue=True).ids
    bad = ids.pop(5)

    flushed, stats = trio.run(counting, lead, "flush")

    assert (flushed.delivery, flushed.pending, team.mail()) == ("queued", 1, sorted(ids))
    assert stats.pushes <= 11
    assert list(held(lead)) == [bad]
    assert LINK in held(lead)[bad]
    sent, stats = trio.run(lambda: counting(lead, "send", to="analyst", subject="s", body="b"))
    assert (sent.delivery, stats.pushes) == ("pushed", 1)
    team.hook("pre-receive", None)
    assert (lead.do("flush").pending, held(lead), bad in team.mail()) == (0, {}, True)


def test_purging_a_held_message_empties_the_queue(team):
    lead = team.lead
    team.hook("pre-receive", SCANNER % "*")
    bad = lead.send(body="FORBIDDEN")
    assert (bad.delivery, LINK in bad.reason) == ("queued", True)

    assert lead.do("purge", bad.id).delivery == "pushed"

    assert (held(lead), lead.do("flush").pending) == ({}, 0)


def test_parked_mail_that_the_branch_declines_holds_up_nobody_else(team):
    lead, analyst, builder = team.lead, team.analyst, team.builder
    bad = park_and_vanish(team, lead, body="FORBIDDEN")
    good = park_and_vanish(team, builder)
    team.hook("pre-receive", SCANNER % "refs/heads/*")

    assert analyst.do("flush").delivery == "pushed"
    assert (team.mail(), analyst.inbox(), len(team.parked())) == ([good], [good], 1)
    assert trio.run(counting, analyst, "flush")[1].pushes == 0

    assert lead.do("flush").pending == 1
    assert (list(held(lead)), team.relay_refs()) == ([bad], [])


def test_a_host_that_declines_everything_costs_two_pushes_and_holds_nothing_back(team):
    lead = team.lead
    ids = lead.do("send_batch", [Draft(to="analyst", subject="s", body="b")] * 16, queue=True).ids
    team.hook("pre-receive", "echo Frozen; exit 1")

    flushed, stats = trio.run(counting, lead, "flush")

    assert (flushed.pending, stats.pushes, held(lead)) == (16, 2, {})
    team.hook("pre-receive", None)
    ids.append(lead.send().id)
    assert team.mail() == sorted(ids)


def test_a_host_that_wants_known_addresses_gets_the_users(team, home):
    lead = team.lead
    git(home, "config", "--global", "user.email", "me@example.test")
    assert "example.test" not in lead.send().id + git(team.remote, "log", "--format=%ae %ce")
    unknown = "git log --format='%ae%n%ce' $new --not --all | grep -qv example.test"
    team.hook("pre-receive", f"read -r _ new _; ! {unknown}")

    assert lead.send().delivery == "pushed"
    sent, stats = trio.run(lambda: counting(lead, "send", to="analyst", subject="s", body="b"))

    assert (sent.delivery, stats.pushes) == ("pushed", 1)
    assert git(team.remote, "log", "-1", "--format=%an %ce") == "lead me@example.test"


@pytest.mark.hosts
@pytest.mark.parametrize("asker", ["host", "store", "nobody"])
def test_commits_are_signed_only_when_the_host_or_the_store_asks(team, home, asker):
    lead = team.lead
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "key")
    for name, value in {
        "gpg.format": "ssh",
        "user.signingKey": home / "key",
        "commit.gpgSign": "true",
    }.items():
        git(home, "config", "--global", name, value)
    if asker == "host":
        check = 'git cat-file commit "$new" | grep -q ^gpgsig'
        team.hook("pre-receive", f"read -r _ new _; {check} || ! echo Commits must be signed")
    elif asker == "store":
        lead.git("config", "commit.gpgSign", "true")

    assert lead.send().delivery == "pushed"
    assert ("gpgsig" in git(team.remote, "cat-file", "commit", "main")) == (asker != "nobody")


@pytest.mark.hosts
def test_a_locked_signing_key_is_named_and_never_asked_for(team, home):
    lead = team.lead
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "a passphrase", "-f", home / "key")
    for name, value in {
        "gpg.format": "ssh",
        "user.signingKey": home / "key",
        "commit.gpgSign": "true",
    }.items():
        lead.git("config", name, value)

    sent = lead.send()

    assert (sent.delivery, "signing failed" in sent.reason) == ("queued", True)
