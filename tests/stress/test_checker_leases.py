"""The model of leases passes what a lock service may do, and catches what it may not."""

import json
from datetime import UTC, datetime

import pytest

from stress.history import Outcome, Request
from tests.stress.scene import gate

HELD = Outcome("failed", reason="held: by another")
NOTHING_FREE = Outcome("failed", reason="nothing_free: none")
NO_VERDICT = Outcome("failed", reason="no_verdict: timed out")


def lease(holder, generation, claim="src", since=0, until=1000):
    dates = {"since": since, "until": until}
    return {
        **({"id": claim} if len(claim) == 36 else {"paths": [claim]}),
        **{key: datetime.fromtimestamp(time, UTC).isoformat() for key, time in dates.items()},
        "holder": holder,
        "generation": generation,
        "nonce": f"{holder}{generation}",
    }


def live(*leases):
    lines = "".join(json.dumps(line) + "\n" for line in leases).encode()
    return gate("leases", "tasks") | {"leases/live.jsonl": lines or None}


def grant(scene, new, *others):
    """Tell `new`'s holder that it has it, in a commit that also keeps `others`."""
    kind = "take" if "id" in new else "reserve"
    request = Request(kind, new["holder"], paths=tuple(new.get("paths", ())))
    scene.do(
        request, Outcome("ok", new.get("id"), generation=new["generation"]), live(*others, new)
    )


def release(scene, role, generation, files):
    scene.do(Request("release", role, paths=("src",), generation=generation), Outcome("ok"), files)


@pytest.fixture
def task(scene):
    scene.commit(live())
    return scene.send("a", ("b", "c"), kind="task", type="request", headers="expects: any\n")[0]


def answer(scene, task):
    request, message_id, files = scene.message(
        "b", ("a",), type="report", headers=f"in_reply_to: {task}\n"
    )
    path = f"mail/{message_id}.md"
    files[path] = files[path].replace(f"thread: {message_id}".encode(), f"thread: {task}".encode())
    files[f"roles/b/flags/{task}/read.20260101T000000Z"] = b""
    reply = Request("reply", "b", body=request.body, type="report", target=task)
    scene.do(reply, Outcome("ok", message_id, "pushed"), files | live())
    return message_id, [path for path in files if message_id in path]


@pytest.mark.parametrize(
    ("path", "rules"),
    [("src2", set()), *((path, {"double-grant"}) for path in ("src", "src/a.py", "."))],
)
def test_two_holders_at_once_are_caught(scene, path, rules):
    grant(scene, first := lease("a", 1))
    grant(scene, lease("b", 2, path), first)
    assert scene.rules() == rules


@pytest.mark.parametrize(
    ("until", "since", "rules"),
    [
        (3, 3, set()),
        (1000, 3, {"double-grant"}),
        (1000, 1000, {"double-grant"}),
        (3, 2, {"double-grant"}),
    ],
)
def test_a_lease_is_taken_over_only_once_it_has_expired(scene, until, since, rules):
    grant(scene, lease("a", 1, until=until))
    grant(scene, lease("b", 2, since=since))
    assert scene.rules() == rules


@pytest.mark.parametrize(("generation", "rules"), [(6, set()), (5, {"generation"})])
def test_generations_must_rise_past_released_ones(scene, generation, rules):
    grant(scene, lease("a", 5))
    release(scene, "a", 5, live())
    grant(scene, lease("b", generation))
    assert scene.rules() == rules


def test_a_yes_that_the_branch_never_gave_is_caught(scene):
    grant(scene, lease("a", 1))
    scene.do(Request("reserve", "b", paths=("src",)), Outcome("ok", generation=2))
    assert scene.rules() == {"double-grant"}


def test_one_grant_told_to_two_sessions_of_a_role_is_caught(scene):
    grant(scene, lease("a", 1))
    scene.do(Request("reserve", "a", paths=("src",)), Outcome("ok", generation=1))
    assert scene.rules() == {"double-grant", "generation"}


@pytest.mark.parametrize(("role", "rules"), [("b", set()), ("a", {"generation"})])
def test_a_rewound_remote_may_grant_again_but_not_to_a_clone_that_knows_better(scene, role, rules):
    grant(scene, lease("a", 1))
    scene.rewind()
    grant(scene, lease(role, 1) | {"nonce": "again"})
    assert scene.rules() == rules


def test_a_grant_left_with_a_caller_who_was_told_no_is_caught(scene):
    scene.send()
    scene.do(Request("reserve", "a", paths=("src",)), NO_VERDICT, fault="lost-reply")
    scene.commit(live(lease("a", 1)))
    assert scene.rules() == {"ghost-grant"}
    scene.commit(live())
    assert scene.rules() == set()


def test_a_release_that_released_nothing_is_caught(scene):
    grant(scene, lease("a", 1))
    release(scene, "a", 1, None)
    assert scene.rules() == {"ghost-grant"}


@pytest.mark.parametrize(("until", "rules"), [(1000, set()), (1, {"stranded"})])
def test_a_refusal_needs_a_live_rival(scene, until, rules):
    grant(scene, lease("a", 1, until=until))
    scene.do(Request("reserve", "b", paths=("src/a.py",)), HELD)
    assert scene.rules() == rules


def test_a_free_task_that_is_withheld_is_caught(scene, task):
    scene.do(Request("take", "a"), NOTHING_FREE)
    assert scene.rules() == set()
    scene.do(Request("take", "b"), NOTHING_FREE)
    assert scene.rules() == {"stranded"}


def test_a_task_is_held_or_finished_in_the_end_and_is_done_once(scene, task):
    scene.history.drained = True
    assert scene.rules() == {"stranded"}
    grant(scene, lease("b", 1, task))
    scene.do(Request("take", "c"), NOTHING_FREE)
    answer(scene, task)
    assert scene.rules() == set()
    grant(scene, lease("c", 2, task))
    assert scene.rules() == {"double-grant"}


def test_the_push_that_purges_an_answer_may_grant_its_task_again(scene, task):
    grant(scene, lease("b", 1, task))
    answer_id, paths = answer(scene, task)
    scene.do(Request("purge", "a", target=answer_id, offline=True), Outcome("ok", None, "queued"))
    purged = dict.fromkeys(paths) | {f"purged/{answer_id}": b""}
    granted = Outcome("ok", task, generation=2)
    scene.do(Request("take", "c"), granted, purged | live(lease("c", 2, task)))
    assert scene.rules() == set()


def test_a_malformed_list_of_leases_is_caught(scene):
    grant(scene, lease("a", 1))
    scene.commit({"leases/live.jsonl": b'{"holder":'})
    assert scene.rules() == {"torn"}
