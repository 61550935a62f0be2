import pytest
import trio

from pibmo_relay.store import refs
from pibmo_relay.sync import parking
from tests.support import Team, cli, git, roster_of

# While this exists, pushes to the branch fail as a lost race does, and parked refs get through.
LOCK = "refs/heads/main.lock"


def park_and_vanish(team, member, **options):
    """Leave `member`'s message parked on the remote and nowhere on its branch."""

    async def send():
        async with member.open(rounds=1) as relay:
            return await relay.send(to="analyst", subject="s", **{"body": "b"} | options)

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


def test_refs_do_not_pile_up_while_the_branch_takes_no_push(team):
    lead = team.lead
    ids = [lead.send().id]
    (team.remote / LOCK).touch()

    async def send_four():
        async with lead.open(rounds=1) as relay:
            return [(await relay.send(to="analyst", subject="s", body="b")).id for _ in range(4)]

    ids += trio.run(send_four)
    assert len(team.parked()) == 2

    (team.remote / LOCK).unlink()
    lead.do("flush")
    assert (team.mail(), team.relay_refs()) == (sorted(ids), [])
    park_and_vanish(team, lead)
    assert len(team.parked()) == 1


def test_the_next_writer_to_fetch_lands_parked_mail_and_names_its_author(team):
    builder = team.builder
    earlier = team.lead.send().id
    parked = park_and_vanish(team, team.lead)

    sent = builder.send()

    assert team.mail() == sorted([earlier, parked, sent.id])
    assert {"lead", "builder"} <= set(git(team.remote, "log", "--format=%an %B", "main").split())
    assert team.parked() == []


def test_a_writer_who_never_needs_to_fetch_lands_mail_that_it_sees_parked_twice(team):
    builder = team.builder
    parked = park_and_vanish(team, team.lead)

    ids = [builder.send().id for _ in range(2)]

    assert (team.mail(), team.relay_refs()) == (sorted([parked, *ids]), [])


def test_parked_mail_is_not_read_or_queued_by_anyone_before_it_lands(team):
    analyst = team.analyst
    park_and_vanish(team, team.lead)
    (team.remote / LOCK).touch()

    analyst.do("flush", timeout=1)

    assert (analyst.inbox(), analyst.do("status").pending) == ([], 0)


def test_a_message_purged_while_parked_never_reaches_history(team):
    lead, builder = team.lead, team.builder
    secret = park_and_vanish(team, lead)

    async def purge():
        async with lead.open(rounds=1) as relay:
            return await relay.purge(secret)

    (team.remote / LOCK).touch()
    assert trio.run(purge).delivery == "queued"
    assert any("may yet reach history" in line for line in lead.notices)
    (team.remote / LOCK).unlink()
    builder.do("flush")
    lead.do("flush")

    assert f"mail/{secret}" not in git(team.remote, "log", "--all", "--name-only")


def test_a_purge_beats_a_leader_who_has_fetched_the_parked_copy(team, on_event):
    lead, builder = team.lead, team.builder
    secret = park_and_vanish(team, lead)
    (ref,) = team.parked()
    on_event(fetch_finished=lambda: git(team.remote, "update-ref", "-d", ref))

    assert builder.do("flush").delivery == "pushed"
    assert secret not in team.mail()


def test_a_purge_that_cannot_unpark_says_so(team):
    lead = team.lead
    secret = park_and_vanish(team, lead)

    lead.do("purge", secret, queue=True)

    assert any("may yet reach history" in line for line in lead.notices)


def test_a_purge_that_loses_to_a_leader_who_deletes_apart_says_so(team, on_event):
    lead = team.lead
    secret = park_and_vanish(team, lead)
    # Such a leader has fetched the parked copy, and its push does not depend on that ref.
    git(team.remote, "fetch", lead.store, f"{refs.LOCAL}:refs/landing")
    on_event(push_finished=lambda: git(team.remote, "update-ref", "refs/heads/main", "landing"))

    assert lead.do("purge", secret).delivery == "pushed"

    assert f"mail/{secret}" in git(team.remote, "log", "--name-only", "main")
    assert [line for line in lead.notices if secret in line and "history" in line]


def test_a_purge_that_unparks_and_lands_first_has_nothing_to_say(team):
    lead = team.lead
    secret = park_and_vanish(team, lead)

    assert lead.do("purge", secret).delivery == "pushed"

    assert [line for line in lead.notices if "history" in line] == []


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


def test_mail_that_another_process_lands_just_before_it_is_parked_is_pushed(team, monkeypatch):
    lead, write_parked = team.lead, parking.write_parked
    overtaken = []

    def land_first(store, *rest):
        (team.remote / LOCK).unlink()
        lead.git("push", "origin", f"{refs.LOCAL}:refs/heads/main")
        lead.git("update-ref", refs.BASE, refs.LOCAL)
        overtaken.append(True)
        return write_parked(store, *rest)

    monkeypatch.setattr(parking, "write_parked", land_first)
    (team.remote / LOCK).touch()

    sent = lead.send()

    assert overtaken
    assert (sent.delivery, team.mail(), team.relay_refs()) == ("pushed", [sent.id], [])
