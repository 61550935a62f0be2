"""The awkward cases of docs/sync.md, each built on real repositories."""

import shutil

import pytest

from pibmo_relay import RelayError
from tests.support import Team, cli, git, install, roster_of


def test_a_push_whose_reply_was_lost_leaves_one_copy(team):
    lead = team.lead
    team.hook("reference-transaction", '[ "$1" = committed ] && rm "$0" && kill -9 $PPID; true')

    sent = lead.send()

    assert not (team.remote / "hooks" / "reference-transaction").exists()
    assert (sent.delivery, sent.rounds, team.mail()) == ("pushed", 2, [sent.id])


def test_a_keyed_send_from_two_clones_is_one_message(team):
    twin = team.member("lead", "twin")
    first = twin.send(key="k", queue=True)
    again = [team.lead.send(key="k"), team.lead.send(key="k"), twin.send(key="k")]
    other = team.lead.send(key="k", body="Other words.")

    assert {(sent.id, sent.delivery) for sent in again} == {(first.id, "pushed")}
    assert team.mail() == sorted([first.id, other.id])
    assert twin.notices == []


def test_on_other_bytes_at_one_path_the_branch_stands_and_ours_is_kept(team):
    sent = team.lead.send(queue=True).id
    path = f"mail/{sent}.md"
    theirs = (team.lead.store / path).read_text().replace("Some words.", "Theirs.")
    team.analyst.commit_by_hand({path: theirs})
    team.analyst.do("flush")

    assert team.lead.do("flush").pending == 0

    assert team.lead.do("thread", sent)[0].body == "Theirs."
    (kept,) = team.lead.git("for-each-ref", "--format=%(refname)", "refs/relay/conflicts").split()
    assert team.lead.git("show", f"{kept}:{path}").endswith("Some words.")
    assert kept in team.lead.notices[-1]


@pytest.mark.parametrize("damage", ["rewound", "recreated"])
def test_mail_that_the_remote_lost_is_put_back(team, damage):
    ids = sorted(team.lead.send().id for _ in range(3))
    team.analyst.do("archive", ids[0])
    files = team.files()
    if damage == "rewound":
        git(team.remote, "update-ref", "refs/heads/main", "main~3")
    else:
        shutil.rmtree(team.remote)
        git(team.root, "init", "--bare", team.remote)

    assert "puts them back" in team.analyst.cli("flush").stderr
    assert team.files() == files


def test_mail_deleted_by_hand_is_put_back_by_a_clone_that_has_it(team):
    sent = team.lead.send().id
    files = team.files()
    team.analyst.commit_by_hand({f"mail/{sent}.md": None, f"roles/lead/sent/{sent}.ref": None})
    team.analyst.git("push")

    team.lead.do("flush")

    assert team.files() == files


def test_two_stores_made_apart_become_their_union(team, tmp_path):
    other = Team(tmp_path / "elsewhere", roster_of("lead", "tester"))
    members = [team.member("lead", remote=False), other.member("tester", remote=False)]
    ids = [member.send(to="lead").id for member in members]

    install("--store", members[0].store, "--remote-url", team.remote)
    refused = install("--store", members[1].store, "--remote-url", team.remote, expect=1)
    assert ("--merge" in refused.stderr, team.mail()) == (True, ids[:1])
    install("--store", members[1].store, "--remote-url", team.remote, "--merge")

    assert team.mail() == sorted(ids)
    assert members[0].inbox() == ids[::-1]
    assert members[0].do("who").roster.addressable == ("lead", "analyst", "builder", "tester")


def test_a_stale_clone_and_a_retirement_both_survive(team):
    stale = team.analyst
    stale.do("set_roster", roster_of("lead", "analyst", "builder", "tester"), queue=True)
    sent = stale.send(to="builder", queue=True)
    team.lead.do(
        "set_roster", roster_of("lead", "analyst", {"role": "builder", "status": "retired"})
    )

    stale.do("flush")

    assert team.mail() == [sent.id]
    assert team.lead.do("who").roster.addressable == ("lead", "analyst", "tester")


def test_in_a_roster_clash_the_remote_stands_and_mail_goes_on(team):
    ours, theirs = (
        roster_of({"role": "lead", "persona": p}, "analyst") for p in ("Ours", "Theirs")
    )
    team.analyst.do("set_roster", ours, queue=True)
    team.lead.do("set_roster", theirs)

    assert team.analyst.send(to="lead").delivery == "pushed"

    assert team.analyst.do("who").roster == theirs
    assert "persona = 'Ours'" in team.analyst.notices[-1]


def test_a_new_member_can_be_addressed_from_a_clone_that_has_not_fetched(team):
    stale = team.analyst
    team.lead.do("set_roster", roster_of("lead", "analyst", "tester"))
    assert stale.send(to="tester").delivery == "pushed"


def test_a_malformed_roster_pushed_by_hand_holds_up_no_mail(team):
    lead = team.lead
    team.analyst.commit_by_hand({"team.json": "{"})
    team.analyst.git("push")

    assert lead.send().delivery == "pushed"
    assert git(team.remote, "show", "main:team.json") == team.roster.encode().decode().strip()


def test_a_remote_that_is_not_a_store_is_never_pushed_to(team, home):
    git(home, "init", "--initial-branch=main", "product")
    git(home / "product", "commit", "--allow-empty", "-m", "Product")
    git(home, "clone", "--bare", "product", "product.git")
    team.lead.git("remote", "set-url", "origin", home / "product.git")

    sent = team.lead.send()

    assert (sent.delivery, "no .relay-version" in sent.reason) == ("queued", True)
    assert git(home / "product.git", "log", "--all", "--format=%s") == "Product"


def test_the_branch_moves_only_by_the_steps_in_its_refusal(team, home):
    lead, moved = team.lead, roster_of("lead", "analyst", "builder", branch="trunk")
    with pytest.raises(RelayError, match="git push origin HEAD:main HEAD:refs/heads/trunk"):
        lead.do("set_roster", moved)

    git(home, "clone", team.remote, "plain")
    (home / "plain" / "team.json").write_bytes(moved.encode())
    git(home / "plain", "commit", "-am", "Move")
    git(home / "plain", "push", "origin", "HEAD:main", "HEAD:refs/heads/trunk")
    lead.do("flush")
    sent = lead.send()

    team.roster = moved
    assert team.mail() == [sent.id]
    assert (lead.store / "mail" / f"{sent.id}.md").exists()


def test_a_plain_clone_uses_its_only_remote_if_that_is_this_store(tmp_path):
    team = Team(tmp_path, roster_of("lead", "analyst", remote="upstream", branch="trunk"))
    team.lead.do("flush")
    git(tmp_path, "clone", team.remote, "plain")
    plain = team.member("lead", "plain")
    assert plain.send().delivery == "pushed"

    git(tmp_path, "init", "--bare", "empty.git")
    plain.git("remote", "set-url", "origin", tmp_path / "empty.git")
    sent = plain.send()

    assert sent.delivery == "queued"
    assert "names the remote 'upstream'" in sent.reason
    cli("flush", "--store", plain.store, expect=75)
