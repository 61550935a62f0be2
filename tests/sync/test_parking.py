import pytest
import trio

from tests.support import Team, cli, git, roster_of

# While this exists, pushes to the branch fail as a lost race does, and parked refs get through.
LOCK = "refs/heads/main.lock"


def park_and_vanish(team, member, **options):
    """Leave `member`'s message parked on the remote and nowhere on its branch."""

    async def send():
        async with member.open(rounds=1) as relay:
            return await relay.send(to="analyst", subject="s", body="b", **options)

    (team.remote / LOCK).touch()
    sent = trio.run(send)
    (team.remote / LOCK).unlink()
    assert sent.delivery == "queued"
    assert sent.id not in team.mail()
    return sent.id


def test_a_parked_commit_has_no_parent_and_only_the_pending_files(team):
    team.lead.send()
    sent = park_and_vanish(team, team.lead)

    (ref,) = team.parked()
    assert ref == f"refs/relay/parked/main/{git(team.remote, 'rev-list', ref)}"
    assert git(team.remote, "ls-tree", "-r", "--name-only", ref).split() == [
        f"mail/{sent}.md",
        f"roles/analyst/inbox/{sent}.ref",
        f"roles/lead/sent/{sent}.ref",
    ]


def test_the_next_writer_lands_parked_mail_and_names_its_author(team):
    builder = team.builder
    parked = park_and_vanish(team, team.lead)

    sent = builder.send()

    assert team.mail() == sorted([parked, sent.id])
    assert {"lead", "builder"} <= set(git(team.remote, "log", "--format=%an %B", "main").split())
    builder.do("flush")
    assert team.parked() == []


def test_a_depth_1_ci_checkout_lands_a_vanished_members_mail(team, home):
    earlier = [team.lead.send().id for _ in range(3)]
    parked = park_and_vanish(team, team.lead)
    git(home, "init", "ci")
    git(home / "ci", "remote", "add", "origin", f"file://{team.remote}")
    git(home / "ci", "fetch", "--depth=1", "origin", "+main:refs/remotes/origin/main")
    git(home / "ci", "checkout", "--detach", "origin/main")
    later = team.builder.send(queue=True).id

    ran = cli("flush", "--json", cwd=home / "ci")

    assert (ran.json["pending"], ran.stderr) == (0, "")
    assert team.mail() == sorted([*earlier, parked])
    team.builder.do("flush")
    assert team.mail() == sorted([*earlier, parked, later])


def test_a_parked_commit_can_carry_nothing_but_new_mail(team, home):
    sent = team.lead.send().id
    files = team.files()
    git(home, "init", "rogue")
    rogue = team.member("lead", home / "rogue")
    rogue.commit_by_hand(
        {
            "team.json": roster_of("rogue").encode(),
            f"purged/{sent}": "",
            f"mail/{sent}.md": "Replaced.",
            f"mail/{sent[:-4]}beef.md": "Malformed.",
            "run.sh": "true",
        }
    )
    rogue.git("push", team.remote, f"HEAD:refs/relay/parked/main/{rogue.git('rev-parse', 'HEAD')}")
    before = git(team.remote, "rev-parse", "main")

    team.lead.do("flush")

    assert (git(team.remote, "rev-parse", "main"), team.files()) == (before, files)


@pytest.mark.parametrize(
    "refusal",
    ['case "$1" in refs/relay/*) exit 1; esac', '[ "$3" != %s ]' % ("0" * 40)],
    ids=["custom refs", "deletions"],
)
async def test_a_remote_that_refuses_parking_still_gets_everything(tmp_path, refusal):
    team = Team(tmp_path, roster_of("lead", "analyst"))
    members = [team.member("lead", f"clone{number}") for number in range(4)]
    team.hook("update", refusal)
    sent = []

    async def send(member):
        async with member.open() as relay:
            for _ in range(2):
                sent.append(await relay.send(to="analyst", subject="s", body="b"))

    async with trio.open_nursery() as nursery:
        for member in members:
            nursery.start_soon(send, member)

    assert {one.delivery for one in sent} == {"pushed"}
    assert team.mail() == sorted(one.id for one in sent)
