from dataclasses import replace

import pytest

from pibmo_relay import Draft
from pibmo_relay.model.message import encode
from pibmo_relay.store.bound_files import BoundFile
from pibmo_relay.store.objects import Objects
from tests.support import git

FILE = "bound/0000.jsonl"


@pytest.fixture
def ids(team, monkeypatch, home):
    """Six messages, of which the first two are bound. The first has an attachment."""
    monkeypatch.setattr(Objects, "volume_size", 2)
    (home / "log.txt").write_text("A log.")
    first = team.lead.send(attach=[home / "log.txt"]).id
    drafts = [Draft(to="analyst", subject="s", body="Some words.")] * 5
    rest = team.lead.do("send_batch", drafts).ids
    assert FILE in team.files()
    return [first, *rest]


def problems(member, **options):
    return [f.problem for f in member.do("doctor", **options).findings if not f.harmless]


def pushed_by_hand(team, files):
    person = team.plain_clone("builder")
    person.commit_by_hand(files)
    person.git("push")


def test_binding_is_no_edit_and_a_sound_volume_is_not_read_twice(team, ids, monkeypatch):
    assert team.lead.do("doctor", history=True).findings == []
    team.lead.send()
    team.lead.do("doctor")
    read, opened = Objects.read, set()
    monkeypatch.setattr(Objects, "read", lambda *args: opened.add(str(args[1])) or read(*args))
    blob = team.lead.git("rev-parse", f"HEAD:{FILE}")

    assert team.lead.do("doctor").findings == []
    assert blob not in opened
    team.lead.do("doctor", history=True)
    assert blob in opened


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b"Some words.", b"Other words."),
        lambda data: data.replace(b'"analyst/inbox",', b""),
        lambda data: data.replace(b'"text"', b"text"),
        lambda data: None,
    ],
    ids=["edited", "pointer removed", "malformed", "deleted"],
)
def test_a_bound_file_changed_by_hand_is_restored_by_a_newcomer(team, ids, edit):
    before = [team.lead.do("thread", one) for one in ids]
    pushed_by_hand(team, {FILE: edit((team.lead.store / FILE).read_bytes())})

    assert problems(team.analyst, history=True)
    assert problems(team.analyst, history=True, fix=True) == []
    team.analyst.do("upgrade")

    assert [team.builder.do("thread", one) for one in ids] == before
    assert team.analyst.inbox() == ids[::-1]
    assert len(BoundFile(git(team.remote, "show", f"main:{FILE}").encode()).lines) == 2
    assert not [name for name in team.files() if name.startswith(("mail/", "roles/"))]


@pytest.mark.parametrize("content", [None, b"Not the log at all."])
def test_an_attachment_changed_by_hand_is_named_and_restored(team, ids, content):
    path = f"attachments/0000/{ids[0]}.0"
    pushed_by_hand(team, {path: content})

    assert path in problems(team.analyst)[-1]
    assert problems(team.analyst, history=True, fix=True) == []
    assert git(team.remote, "show", f"main:{path}") == "A log."


def test_a_line_that_was_never_sound_is_named_until_it_is_purged(team, ids):
    broken = "bbbbbbbb-0000-4000-8000-bbbbbbbbbbbb"
    more = f'{{"id":"{broken}"}}\nnot a line\nnor this\n'.encode()
    pushed_by_hand(team, {FILE: (team.lead.store / FILE).read_bytes() + more, ".relay-id": "?"})

    found = team.lead.do("doctor").findings
    assert [f.harmless for f in found] == [False, True, True]
    assert found[0].remedy.endswith(f"purge {broken}`.")

    team.lead.do("purge", broken)
    assert problems(team.lead) == []
    assert team.analyst.inbox() == ids[::-1]


@pytest.mark.parametrize("body", ["Other words.", None], ids=["edited", "malformed"])
def test_a_loose_file_that_hides_a_bound_message_is_an_edit(team, ids, body):
    (stored,) = team.lead.do("thread", ids[1])
    pushed_by_hand(team, {f"mail/{ids[1]}.md": encode(replace(stored, body=body)) if body else "?"})

    assert f"mail/{ids[1]}.md was edited" in problems(team.lead)[0]
    assert problems(team.lead, fix=True) == []
    assert team.analyst.do("thread", ids[1]) == [stored]


def test_a_host_that_takes_no_binding_is_named_until_it_does(team, monkeypatch):
    monkeypatch.setattr(Objects, "volume_size", 2)
    lead = team.lead
    team.hook("pre-receive", 'read -r _ new _; ! git ls-tree -r "$new" | grep -q jsonl')
    assert [lead.send().delivery for _ in range(7)] == ["pushed"] * 7

    (ours,), (theirs,) = (member.do("doctor").findings for member in (lead, team.analyst))
    assert "The host did not take" in ours.problem
    assert "4 older messages" in theirs.problem

    team.hook("pre-receive", None)
    lead.do("upgrade")
    assert lead.do("doctor").findings == []
