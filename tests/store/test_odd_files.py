"""Whatever another member's program pushes, mail goes on."""

import os

import pytest

from tests.support import git


def push_entry(team, mode, name, content="x"):
    """Add one entry to the root of the remote's branch, as another machine's git could."""
    blob = git(team.remote, "hash-object", "-w", "--stdin", input=content)
    listing = git(team.remote, "ls-tree", "main") + f"\n{mode} blob {blob}\t{name}\n"
    tree = git(team.remote, "mktree", input=listing)
    commit = git(team.remote, "commit-tree", "-p", "main", "-m", "Odd", tree)
    git(team.remote, "update-ref", "refs/heads/main", commit)


@pytest.mark.parametrize("name", ["n" * 300, ".git"], ids=["long", "dot-git"])
def test_a_name_that_cannot_be_checked_out_holds_up_no_mail(team, name):
    lead = team.lead
    push_entry(team, "100644", name)

    lead.send()
    sent = lead.send()

    assert sent.delivery == "pushed"
    if name == ".git":
        assert "invalid path '.git'" in lead.notices[-1]
    else:
        assert lead.git("rev-parse", "HEAD") == lead.head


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
