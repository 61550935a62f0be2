"""A person in the store costs no mail, and mail costs the person nothing."""

import pytest

from tests.support import roster_of


def test_stray_and_edited_files_are_neither_committed_nor_touched(team):
    lead = team.lead
    edited = lead.store / "mail" / f"{lead.send().id}.md"
    edited.write_text("An edit.")
    (lead.store / "notes.txt").write_text("Mine.")
    lead.git("add", "notes.txt")
    theirs = team.analyst.send()

    sent = lead.send()

    assert (edited.read_text(), (lead.store / "notes.txt").read_text()) == ("An edit.", "Mine.")
    assert "notes.txt" not in team.files()
    assert {sent.id, theirs.id} < {path.stem for path in lead.store.glob("mail/*")}
    assert lead.do("thread", edited.stem)[0].body == "Some words."


def test_commit_a_after_a_failed_refresh_deletes_nothing(team):
    lead = team.lead
    first = lead.send()
    (lead.store / ".git" / "index.lock").touch()
    second = lead.send()
    assert "behind its mail" in lead.notices[-1]
    (lead.store / ".git" / "index.lock").unlink()

    lead.git("commit", "-a", "--allow-empty", "-m", "Everything")
    lead.git("push", expect=None)
    lead.do("flush")

    assert team.mail() == sorted([first.id, second.id])
    assert lead.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    "command",
    [
        ("reset", "--hard", "origin/main"),
        ("checkout", "--detach", "HEAD~"),
        ("pull", "--no-rebase"),
        ("pull", "--rebase"),
    ],
    ids=" ".join,
)
def test_queued_mail_outlives_what_a_person_runs(team, command):
    lead = team.lead
    ids = [team.analyst.send().id, lead.send(queue=True).id]

    lead.git(*command)
    lead.do("flush")

    assert team.mail() == sorted(ids)
    assert lead.notices == []


def test_of_a_persons_commit_only_mail_and_the_roster_are_taken(team):
    lead = team.lead
    sent = lead.send().id
    copy = sent[:-4] + "beef"
    lead.commit_by_hand(
        {
            f"mail/{copy}.md": (lead.store / f"mail/{sent}.md").read_text().replace(sent, copy),
            f"mail/{sent}.md": None,
            "team.json": roster_of("lead", "analyst", "tester").encode(),
            "notes.txt": "Mine.",
        }
    )

    lead.do("flush")

    assert sorted(team.analyst.inbox()) == sorted([sent, copy])
    assert "tester" in team.analyst.do("who").roster.members
    assert "notes.txt" not in team.files()
    kept = lead.notices[-1].rpartition(" ")[2].rstrip(".")
    assert lead.git("show", f"{kept}:notes.txt") == "Mine."


def test_a_symlink_or_malformed_file_from_another_member_hides_no_mail(team, home):
    sent = team.lead.send().id
    (home / "secret").write_text("Private.")
    (team.lead.store / "mail" / f"{sent[:-4]}beef.md").symlink_to(home / "secret")
    team.lead.git("add", "mail")
    team.lead.commit_by_hand(
        {
            f"mail/{sent[:-4]}cafe.md": b"\xff",
            f"roles/analyst/inbox/{sent[:-4]}beef.ref": "",
            f"roles/analyst/flags/{sent}/starred.20270101T000000Z": "",
            "docs/unknown.txt": "Kept.",
        }
    )
    team.lead.git("push")

    assert team.analyst.inbox(unread=True) == [sent]
    assert not any(path.is_symlink() for path in team.analyst.store.rglob("*"))
    team.analyst.send()
    assert "docs/unknown.txt" in team.files()
