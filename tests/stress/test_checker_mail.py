"""Each rule about mail passes a sound history, and catches the fault that is then planted in it."""

import json
from dataclasses import replace

import pytest

from stress.format import ELDER
from stress.history import Injection, Outcome, Request, View
from tests.stress.scene import PUSHED, QUEUED, gate, roster

NOBODYS = "00000000-0000-4000-8000-00000000ffff"
FRESH = Outcome("ok", fresh=True)


def add_guest(scene):
    scene.do(Request("roster", "c", target="guest"), files=roster("guest"))


def purge(scene, message_id, files, role="a", outcome=PUSHED):
    gone = dict.fromkeys(files) | {f"purged/{message_id}": b""}
    scene.do(Request("purge", role, target=message_id), outcome, gone)


@pytest.mark.parametrize(
    ("role", "to", "outcome", "offline", "rules"),
    [
        ("a", ("b", "c", ELDER, "guest"), PUSHED, False, set()),
        ("a", ("b", "c", ELDER), PUSHED, False, {"missed"}),
        ("a", ("b", "c", ELDER), replace(PUSHED, warned=True), False, set()),
        ("a", ("b", "c", ELDER), PUSHED, True, set()),
        ("a", ("b", ELDER, "guest"), replace(PUSHED, warned=True), False, {"missed"}),
        ("c", ("a", "b", ELDER), PUSHED, True, {"missed"}),
    ],
)
def test_a_broadcast_may_miss_only_a_newcomer_and_only_knowingly(
    scene, role, to, outcome, offline, rules
):
    add_guest(scene)
    scene.send(role, to, kind="broadcast", outcome=outcome, offline=offline)
    assert scene.rules() == rules


@pytest.mark.parametrize(
    ("key", "role", "rules"),
    [("k", "guest", set()), (None, "guest", {"phantom"}), ("k", "a", {"phantom"})],
)
def test_only_a_keyed_broadcast_may_gain_a_pointer_and_only_for_a_newcomer(scene, key, role, rules):
    message_id, files = scene.send("a", ("b", "c", ELDER), kind="broadcast", key=key)
    add_guest(scene)
    scene.commit({f"roles/{role}/inbox/{message_id}.ref": files[f"roles/b/inbox/{message_id}.ref"]})
    assert scene.rules() == rules


@pytest.mark.parametrize(("whole", "rules"), [(True, set()), (False, {"torn"})])
def test_a_rewound_copy_has_no_bearing_on_whether_a_message_came_whole(scene, whole, rules):
    _, message_id, files = scene.message("a", ("b", "c"))
    pointer = f"roles/c/inbox/{message_id}.ref"
    rest = {path: data for path, data in files.items() if path != pointer}
    scene.commit(rest if whole else files)
    scene.rewind()
    scene.send("a", ("b", "c"), outcome=QUEUED)
    scene.now += 1
    scene.commit(files if whole else rest)
    scene.commit(files)
    assert scene.rules() == rules


def test_a_broadcast_to_a_retired_member_is_caught(scene):
    add_guest(scene)
    scene.do(Request("retire", "c", target="guest"), files=roster("guest", retired=["guest"]))
    scene.send("a", ("b", "c", ELDER), kind="broadcast")
    assert scene.rules() == set()
    scene.send("a", ("b", "c", ELDER, "guest"), kind="broadcast")
    assert scene.rules() == {"missed"}


@pytest.mark.parametrize("stale", [roster(), roster("guest")])
def test_a_roster_edit_that_is_undone_for_a_moment_is_caught(scene, stale):
    latest = roster("guest", retired=["guest"])
    add_guest(scene)
    scene.do(Request("retire", "c", target="guest"), files=latest)
    scene.history.planted.add(scene.commit({"team.json": b"{"}))
    assert scene.rules() == {"undone"}
    scene.commit(latest)
    assert scene.rules() == set()
    scene.history.planted.add(scene.commit({"team.json": None}))
    scene.commit(stale)
    scene.commit(latest)
    assert scene.rules() == {"undone"}


def test_a_purged_message_that_returns_for_a_moment_is_caught(scene):
    message_id, files = scene.send()
    purge(scene, message_id, files)
    assert scene.rules() == set()
    scene.commit(files)
    scene.commit(dict.fromkeys(files))
    assert scene.rules() == {"resurrected"}


def test_a_dropped_tombstone_is_caught(scene):
    message_id, files = scene.send()
    purge(scene, message_id, files)
    scene.commit(files | {f"purged/{message_id}": None})
    assert scene.rules() == {"edited", "lost", "resurrected"}


def test_a_purged_message_may_be_shown_only_by_a_clone_that_has_not_heard(scene):
    message_id, files = scene.send()
    purge(scene, message_id, files)
    scene.do(Request("list", "b"), Outcome("ok", seen=(message_id,)))
    assert scene.rules() == set()
    scene.do(Request("list", "b"), replace(FRESH, seen=(message_id,)))
    assert scene.rules() == {"resurrected"}


@pytest.mark.parametrize("offline", [True, False], ids=["queued", "parked"])
@pytest.mark.parametrize(("lands", "warned"), [(False, False), (True, True), (True, False)])
def test_mail_purged_before_landing_must_not_reach_history(scene, offline, lands, warned):
    message_id, files = scene.send(outcome=QUEUED, offline=offline)
    if lands:
        before = scene.history.entries[-1].tip
        scene.commit(files)
    purge(scene, message_id, files, outcome=replace(PUSHED, warned=warned))
    if lands:
        scene.history.entries[-1] = replace(scene.history.entries[-1], before=before)
    assert scene.rules() == ({"leaked"} if lands and not warned else set())


def test_a_write_that_a_purge_overruled_must_say_refused(scene):
    message_id, files = scene.send()
    refused = Outcome("ok", delivery="refused")
    purge(scene, message_id, files)
    scene.do(Request("archive", "b", target=message_id), refused)
    assert scene.rules() == set()
    scene.do(Request("archive", "b", target=message_id), PUSHED)
    assert scene.rules() == {"not-pushed"}


def test_a_refusal_with_no_cause_is_caught(scene):
    scene.send(outcome=Outcome("ok", delivery="refused"))
    assert scene.rules() == {"refused", "lost"}


@pytest.mark.parametrize("where", ["branch", "inbox"])
def test_another_teams_mail_is_caught(scene, where):
    scene.send()
    _, message_id, files = scene.message(ELDER)
    scene.history.foreign.add(message_id)
    assert scene.rules() == set()
    if where == "branch":
        scene.commit(files)
    else:
        scene.do(Request("list", "b"), Outcome("ok", seen=(message_id,)))
    assert scene.rules() == {"foreign"}


@pytest.mark.parametrize("kind", ["list", "read-all", "hook"])
def test_an_inbox_that_is_stale_must_say_so(scene, kind):
    scene.send()
    scene.do(Request(kind, "b"), Outcome("ok"))
    scene.do(Request(kind, "b"), replace(FRESH, unlisted=1))
    assert scene.rules() == set()
    scene.do(Request(kind, "b"), FRESH)
    assert scene.rules() == {"stale-read"}


def test_a_killed_read_may_have_marked_mail_since_it_began(scene):
    scene.send()
    began = scene.now + 0.5
    scene.do(Request("list", "b"), FRESH)
    for _ in range(2):
        scene.do(Request("read-all", "b"), Outcome("unknown", reason="killed"), fault="kill")
    assert scene.rules() == {"stale-read"}
    scene.history.entries[-1] = replace(scene.history.entries[-1], start=began)
    assert scene.rules() == set()


def test_mail_that_another_clone_has_only_parked_must_not_be_shown(scene):
    message_id, files = scene.send("a", ("a", "b"), outcome=QUEUED, offline=True)
    scene.do(Request("list", "a"), Outcome("ok", seen=(message_id,)))
    scene.do(Request("list", "b"), Outcome("ok", seen=(message_id,)))
    scene.commit(files)
    assert scene.rules() == {"bad-read"}
    scene.history.entries.pop()
    assert scene.rules() == set()


@pytest.mark.parametrize(
    ("wrong", "rules"),
    [
        ({}, set()),
        ({"body": "other"}, {"bad-read"}),
        ({"intact": False}, {"bad-read"}),
        ({"seen": (NOBODYS,)}, {"bad-read"}),
    ],
)
def test_a_read_of_anything_but_what_was_sent_is_caught(scene, wrong, rules):
    message_id, _ = scene.send()
    marker = {f"roles/b/flags/{message_id}/read.20260101T000000Z": b""}
    outcome = Outcome("ok", **{"body": "op0 text"} | wrong)
    scene.do(Request("read", "b", target=message_id), outcome, marker)
    assert scene.rules() == rules


@pytest.mark.parametrize(("faulty", "rules"), [(True, set()), (False, {"stalled"})])
def test_a_queue_that_does_not_drain_once_faults_end_is_caught(scene, faulty, rules):
    _, files = scene.send(outcome=QUEUED, offline=True)
    scene.send()
    if faulty:
        scene.history.injections.append(Injection("decline", 0, scene.now, 1, ""))
    scene.do(Request("flush", "a"), QUEUED)
    scene.do(Request("flush", "a"), QUEUED)
    scene.do(Request("flush", "a"), files=files)
    assert scene.rules() == rules


def test_a_repeat_of_a_landed_key_need_not_carry_the_queue(scene):
    scene.send(key="k")
    first = scene.history.entries[-1]
    _, files = scene.send(outcome=QUEUED, offline=True)
    for _ in range(3):
        scene.do(first.request, first.outcome)
    scene.do(Request("flush", "a"), files=files)
    assert scene.rules() == set()


def test_what_another_clone_has_held_back_excuses_no_stall(scene):
    message_id, _ = scene.send("a", ("b", "c"))
    scene.do(Request("read", "b", target=message_id, offline=True), QUEUED)
    scene.history.injections.append(Injection("decline", 0, scene.now, 1, ""))
    scene.do(Request("read", "c", target=message_id, offline=True), QUEUED)
    for _ in range(3):
        scene.send("c")
    for role in "bc":
        marker = f"roles/{role}/flags/{message_id}/read.20260101T000000Z"
        scene.do(Request("flush", role), files={marker: b""})
    assert scene.rules() == {"stalled"}


def test_a_marker_may_be_held_back_with_its_message(scene):
    message_id, files = scene.send("a", ("a",), outcome=QUEUED)
    scene.history.injections.append(Injection("decline", 0, scene.now, 1, ""))
    scene.do(Request("archive", "a", target=message_id, offline=True), QUEUED)
    for _ in range(3):
        scene.send()
    flags = f"roles/a/flags/{message_id}"
    markers = {f"{flags}/{fact}.20260101T000000Z": b"" for fact in ("read", "archived")}
    scene.do(Request("flush", "a"), files=files | markers)
    assert scene.rules() == set()


@pytest.mark.parametrize("kind", ["archive", "roster", "retire", "purge"])
def test_an_acknowledged_change_that_is_missing_is_caught(scene, kind):
    scene.send()
    request = Request(kind, "b", target=NOBODYS)
    scene.do(request, Outcome("unknown"), fault="kill")
    assert scene.rules() == set()
    scene.do(request, QUEUED)
    assert scene.rules() == {"lost"}


def test_a_member_whose_folder_differs_is_caught(scene):
    ids, none = frozenset([scene.send()[0]]), frozenset()
    scene.history.views["b"] = View(ids, none, none, ids)
    assert scene.rules() == set()
    scene.history.views["a"] = View(none, none, none, none)
    assert scene.rules() == {"disagree"}


def test_a_crash_is_caught(scene):
    scene.send()
    scene.do(Request("flush", "a"), Outcome("unknown", defect="Traceback"), fault="kill")
    assert scene.rules() == {"defect"}


@pytest.mark.parametrize("fault", [None, "late", "missing", "other bytes", "gate closed"])
def test_an_attachment_must_land_whole_with_its_message(scene, fault):
    header = 'attachments: [{"name": "x.png", "size": 9}]\n'
    request, message_id, files = scene.message(headers=header, attachments=(("x.png", 9),))
    data = bytes(9) if fault == "other bytes" else request.attached()[0]
    attachment = {f"attachments/0000/{message_id}.0": data}
    files |= {} if fault == "gate closed" else gate("attachments")
    files |= {} if fault in ("late", "missing") else attachment
    scene.do(request, replace(PUSHED, id=message_id), files)
    if fault == "late":
        scene.commit(attachment)
    assert scene.rules() == ({"torn"} if fault else set())


@pytest.mark.parametrize(
    ("spoil", "rules"),
    [
        (lambda lines: None, set()),
        (lambda lines: lines.pop(), {"edited", "lost"}),
        (lambda lines: lines[0]["markers"].clear(), {"edited", "lost"}),
        (lambda lines: lines[1]["pointers"].pop(), {"edited", "torn"}),
        (lambda lines: lines[1].update(text=lines[1]["text"][:-1]), {"edited", "lost", "phantom"}),
        (lambda lines: lines.append(lines[1]), {"doubled"}),
        (lambda lines: lines.reverse(), {"stray", "edited", "lost"}),
    ],
    ids=["sound", "message", "marker", "pointer", "text", "twice", "order"],
)
def test_binding_must_lose_nothing(scene, spoil, rules):
    sent = dict([scene.send(), scene.send()])
    first = min(sent)
    marker = f"roles/b/flags/{first}/read.20260101T000000Z"
    scene.do(Request("read", "b", target=first), Outcome("ok"), {marker: b""})
    lines = [
        {
            "id": message_id,
            "pointers": ["a/sent", "b/inbox"],
            "markers": ["b/read.20260101T000000Z"] * (message_id == first),
            "text": files[f"mail/{message_id}.md"].decode(),
        }
        for message_id, files in sent.items()
    ]
    spoil(lines)
    bound = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()
    loose = dict.fromkeys([marker, *(path for files in sent.values() for path in files)])
    scene.commit(loose | {"bound/0000.jsonl": bound} | gate("bound-volumes"))
    assert scene.rules() == rules
