"""Whatever another member's program pushes, mail goes on."""

import os

import pytest

from tests.support import git


def push_entry(team, name, content="x"):
    """Add one file to the remote's branch, under a path that git itself may refuse to add."""
    mode, oid = "100644", git(team.remote, "hash-object", "-w", "--stdin", input=content)
    root, *names = name.split("/")
    for part in reversed(names):
        kind = "blob" if mode == "100644" else "tree"
        mode, oid = "040000", git(team.remote, "mktree", input=f"{mode} {kind} {oid}\t{part}\n")
    entry = f"{mode} {'tree' if names else 'blob'} {oid}\t{root}\n"
    tree = git(team.remote, "mktree", input=f"{git(team.remote, 'ls-tree', 'main')}\n{entry}")
    commit = git(team.remote, "commit-tree", "-p", "main", "-m", "Odd", tree)
    git(team.remote, "update-ref", "refs/heads/main", commit)


@pytest.mark.parametrize(
    "name",
    ["n" * 300, "n" * 300 + "/odd", ".git", ".git/odd", ".GIT/odd", "../odd", "a/.git/odd"],
    ids=lambda name: name[-10:],
)
def test_a_name_that_cannot_be_checked_out_holds_up_neither_mail_nor_the_checkout(team, name):
    lead = team.lead
    push_entry(team, name)

    lead.send()
    sent = lead.send()

    assert (sent.delivery, lead.notices) == ("pushed", [])
    assert lead.git("rev-parse", "HEAD") == lead.head
    assert (lead.store / f"mail/{sent.id}.md").exists()
    assert not list(team.root.rglob("odd"))


def test_nothing_is_written_through_a_link_in_the_checkout(team, home):
    (team.lead.store / "docs").symlink_to(home)
    push_entry(team, "docs/odd")

    team.lead.send()

    assert not (home / "odd").exists()
    assert team.lead.git("rev-parse", "HEAD") == team.lead.head


def test_a_symlink_loop_from_another_member_fails_no_send_in_a_plain_clone(team):
    lead = team.lead
    plain = team.plain_clone("analyst")
    (lead.store / "roles" / "builder" / "inbox").rmdir()
    (lead.store / "roles" / "builder" / "inbox").symlink_to("inbox")
    lead.git("add", "roles")
    lead.git("commit", "-m", "Link")
    lead.git("push")

    plain.cli("send", "--to=lead", "--subject=s", "--body=b")


def test_a_name_that_is_not_utf8_survives_a_pull(team):
    lead, analyst = team.lead, team.analyst
    lead.commit_by_hand({os.fsdecode(b"caf\xe9/caf\xe9.txt"): "x"})
    lead.git("push")
    analyst.git("pull")

    assert analyst.send(to="lead").delivery == "pushed"


def push_dated(team, date):
    """A message from builder to analyst, written by another program. Returns its id."""
    name = "11111111-1111-4111-8111-111111111111"
    header = f"id: {name}\nfrom: builder\nto: analyst\nsubject: Old\ndate: {date}"
    team.builder.commit_by_hand(
        {
            f"mail/{name}.md": f"---\n{header}\n---\nWords.",
            f"roles/analyst/inbox/{name}.ref": f"{name}\n{date}\n",
        }
    )
    team.builder.git("push")
    return name


def test_a_date_that_leaves_the_range_in_utc_hides_no_other_mail(team):
    sent = team.lead.send()
    push_dated(team, "1970-01-01T00:00:00+01:00")

    assert sent.id in team.analyst.inbox()


def test_a_reply_to_the_latest_possible_date_is_not_lost(team):
    analyst = team.analyst
    parent = push_dated(team, "9000-12-31T23:59:59.999999Z")
    analyst.do("read", parent)

    reply = analyst.do("reply", parent, body="Answer.")
    analyst.do("flush")

    assert (reply.delivery, reply.id in team.mail()) == ("pushed", True)
