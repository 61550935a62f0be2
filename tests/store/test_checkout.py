"""A person in the store costs no mail, and mail costs the person nothing."""

import errno
import os
import resource
import subprocess
from datetime import timedelta

import pytest

from pibmo_relay import RelayError
from pibmo_relay.store import checkout, worktree
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.checkout import refresh_checkout
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.upkeep import tidy
from tests.support import roster_of


def store_of(member):
    return open_store(member.store, member.notices.append)


def is_current(member):
    clean = member.git("status", "--porcelain") == ""
    return clean and member.git("rev-parse", "HEAD") == member.head


def fall_behind(member, sends=1):
    lock = member.store / ".git" / "index.lock"
    lock.touch()
    ids = [member.send(queue=True).id for _ in range(sends)]
    lock.unlink()
    return ids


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


def test_a_refresh_starts_no_process(team, monkeypatch):
    fall_behind(team.lead)

    with monkeypatch.context() as patched:
        patched.setattr(subprocess, "Popen", None)
        tidy(store_of(team.lead))

    assert is_current(team.lead)


@pytest.mark.parametrize("cause", ["index.lock", "team.json", "no inodes"])
def test_a_checkout_that_stays_behind_costs_flat_work_says_so_once_and_mends(
    team, monkeypatch, cause
):
    lead, compared = team.lead, []
    differences, write = worktree._differences, worktree._write
    room = [1]

    def write_if_room(*args):
        if cause == "no inodes" and not room[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        room[0] -= 1
        write(*args)

    if cause == "team.json":
        team.analyst.commit_by_hand({cause: roster_of("lead", "analyst", "tester").encode()})
        team.analyst.do("flush")
        (lead.store / cause).write_bytes(roster_of("lead").encode())
    elif cause == "index.lock":
        (lead.store / ".git" / cause).touch()
    monkeypatch.setattr(worktree, "_write", write_if_room)
    monkeypatch.setattr(worktree, "_differences", lambda *a: compared.append(a) or differences(*a))
    costs = []
    for _ in range(5):
        lead.send()
        compared.clear()
        tidy(store_of(lead))
        costs.append(len(compared))

    assert costs == costs[:1] * 5
    assert sum("behind its mail" in notice for notice in lead.notices) == 1
    room[0] = -1
    (lead.store / ".git" / "index.lock").unlink(missing_ok=True)
    lead.git("checkout", "team.json")
    tidy(store_of(lead))
    assert is_current(lead)


def test_a_refresh_out_of_time_goes_on_where_it_stopped(team):
    lead = team.lead
    fall_behind(lead, sends=2)
    store, files = store_of(lead), []

    for _ in range(6):
        tidy(store, timeout=0)
        files.append(len([*lead.store.glob("mail/*"), *lead.store.glob("roles/*/*/*")]))
        assert " D" not in lead.git("status", "--porcelain")
    tidy(store, timeout=0)

    assert files == [1, 2, 3, 4, 5, 6]
    assert is_current(lead)


@pytest.mark.parametrize("name", ["checkout.lock", "commit.lock"])
def test_tidying_waits_for_no_lock_past_its_time(team, name):
    fall_behind(team.lead)
    store = store_of(team.lead)
    now = store.clock()
    moments = iter(now + timedelta(seconds=n) for n in range(30))
    store.clock, store.patience = moments.__next__, 1e9

    with FileLock(store.state_dir / name).held(0):
        tidy(store, patience=1e9, timeout=10)

    assert not is_current(team.lead)


def test_what_an_unfinished_refresh_wrote_goes_when_its_message_is_purged(team):
    lead = team.lead
    (sent,) = fall_behind(lead)
    tidy(store_of(lead), timeout=0)
    assert (lead.store / f"mail/{sent}.md").exists()
    lead.git("update-ref", "refs/relay/local", "HEAD")
    fall_behind(lead)

    tidy(store_of(lead))

    assert is_current(lead)


def test_a_full_disk_does_not_make_a_refresh_forget_what_it_had_begun(team):
    lead = team.lead
    fall_behind(lead)
    tidy(store_of(lead), timeout=0)
    store, limits = store_of(lead), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))  # Room for a lock's few bytes.
    try:
        tidy(store)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    lead.git("update-ref", "refs/relay/local", "HEAD")
    fall_behind(lead)

    tidy(store_of(lead))

    assert is_current(lead)


@pytest.mark.parametrize("index", [b"", b"junk" * 20, None])
def test_a_lost_index_is_made_again_and_holes_are_filled(team, index):
    lead = team.lead
    missing, emptied = (lead.store / f"mail/{lead.send().id}.md" for _ in range(2))
    missing.unlink()
    emptied.write_bytes(b"")
    path = lead.store / ".git" / "index"
    path.unlink() if index is None else path.write_bytes(index)

    lead.send()

    assert is_current(lead)


def test_a_whole_refresh_fills_holes_and_keeps_edits(team):
    lead = team.lead
    missing, edited = (lead.store / f"mail/{lead.send().id}.md" for _ in range(2))
    missing.unlink()
    edited.write_text("An edit.")

    refresh_checkout(store_of(lead), 0, whole=True)

    assert lead.git("status", "--porcelain") == f"M mail/{edited.name}"


def test_files_change_kind_mode_and_line_ends_as_git_would_have_them(team):
    lead = team.lead
    lead.commit_by_hand({"a": "file\n", "b/c": "in a folder\n", "run": "1\n", "old": "1\n"})
    lead.git("push")
    lead.git("config", "--global", "core.autocrlf", "true")
    plain = team.plain_clone("analyst")
    assert (plain.store / "old").read_bytes() == b"1\r\n"
    lead.git("rm", "-r", "a", "b")
    (lead.store / "run").chmod(0o755)
    lead.git("add", "run")
    lead.commit_by_hand(
        {"a/d": "now a folder", "b": "now a file", "old": "2\n", "e/" * 12 + "f": ""}
    )
    lead.git("push")

    plain.send(to="lead")

    assert is_current(plain)


def test_a_sparse_checkout_of_the_first_release_becomes_whole(team):
    lead = team.lead
    first = lead.send()
    lead.git("sparse-checkout", "set", "--cone", "--sparse-index", "volumes/0001")
    (lead.store / ".git/relay/cone").write_text("volumes/0001")
    lead.git("update-ref", "refs/relay/shortcuts/old", "HEAD^{tree}")
    lead.git("pack-refs", "--all")

    lead.send()

    assert (lead.store / f"mail/{first.id}.md").exists()
    assert is_current(lead)
    assert "sparse" not in lead.git("status")
    assert "shortcuts" not in lead.git("for-each-ref")


def test_a_large_store_that_is_not_bound_names_the_remedy(team, monkeypatch):
    monkeypatch.setattr(checkout, "MAX_UNBOUND", 1)
    team.lead.send()
    team.lead.send()

    with pytest.raises(RelayError, match="pibmo-relay upgrade"):
        refresh_checkout(store_of(team.lead), 0)
