"""Many writers at once: every acknowledged message arrives once, with all its pointers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from tests.support import Team, git, roster_of

SENDER = """
import sys, trio
from pibmo_relay import open_relay

async def main(store, role):
    for number in range(6):
        async with open_relay(store, role, one_shot=True) as relay:
            sent = await relay.send(to="inbox", subject=f"No. {number}", body=role)
        print(sent.id, sent.delivery)

trio.run(main, *sys.argv[1:])
"""


def assert_delivered(team, senders):
    """`senders` maps each id to its role. A fresh plain clone must hold exactly those."""
    git(team.root, "clone", team.remote, "fresh")
    fresh = team.root / "fresh"
    assert sorted(path.stem for path in fresh.glob("mail/*")) == sorted(senders)
    assert {path.stem for path in fresh.glob("roles/inbox/inbox/*")} == senders.keys()
    assert {path.stem: path.parts[-3] for path in fresh.glob("roles/*/sent/*")} == senders
    assert git(fresh, "rev-list", "--merges", "HEAD") == ""
    git(team.remote, "fsck", "--strict")


@pytest.mark.parametrize("clones", [8, 1])
def test_8_processes_send_6_messages_each(tmp_path, clones):
    roles = [f"m{number}" for number in range(8)]
    team = Team(tmp_path, roster_of("inbox", *roles))
    members = [team.member(role, f"clone{number % clones}") for number, role in enumerate(roles)]

    def send(member):
        command = [sys.executable, "-c", SENDER, member.store, member.role]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    with ThreadPoolExecutor(8) as pool:
        runs = dict(zip(roles, pool.map(send, members), strict=True))

    sent = [(role, *line.split()) for role, ran in runs.items() for line in ran.stdout.splitlines()]
    assert [delivery for _, _, delivery in sent] == ["pushed"] * 48
    assert {ran.stderr for ran in runs.values()} == {""}
    assert_delivered(team, {message_id: role for role, message_id, _ in sent})
    assert {member.git("status", "--porcelain") for member in members} == {""}


@pytest.mark.parametrize("clones", [16, 1])
def test_16_commands_write_to_one_inbox(tmp_path, clones):
    team = Team(tmp_path, roster_of("inbox", "lead"))
    members = [team.member("lead", f"clone{number % clones}") for number in range(16)]

    def send(member):
        return member.cli("send", "--to=inbox", "--subject=s", "--body=b", "--json").json

    with ThreadPoolExecutor(16) as pool:
        sent = list(pool.map(send, members))

    assert {message["delivery"] for message in sent} == {"pushed"}
    assert_delivered(team, {message["id"]: "lead" for message in sent})


async def test_64_tasks_on_one_clone_share_their_pushes(team):
    async with team.lead.open() as relay:
        async with trio.open_nursery() as nursery:
            for _ in range(64):
                nursery.start_soon(lambda: relay.send(to="analyst", subject="s", body="b"))
        assert relay.stats.pushes <= 4
    assert len(team.mail()) == 64


async def test_a_clone_that_is_current_sends_with_one_push_and_no_fetch(team):
    lead = team.lead
    team.analyst.send()
    async with lead.open() as relay:
        for sends in (1, 2, 3):
            await relay.send(to="analyst", subject="s", body="b")
            # It began behind, which cost the first send a refused push and a fetch.
            assert (relay.stats.fetches, relay.stats.pushes) == (1, sends + 1)
