"""The delivery's decisions, and the reading of hosts' words, with no git."""

from itertools import pairwise
from random import Random

import pytest

from pibmo_relay.store.bundles import Bundle
from pibmo_relay.sync import failures
from pibmo_relay.sync.decisions import LARGE, Attempt, State, advance, choose, first_step
from pibmo_relay.sync.policy import pause, poll_interval

SMALL = Attempt(can_park=True)


def walk(state, attempt, *events):
    steps = []
    for event in events:
        state = advance(state, event, attempt)
        steps.append(state.step)
    return steps


@pytest.mark.parametrize(
    ("attempt", "events", "steps"),
    [
        (SMALL, ["behind", "done"], ["fetch", "push"]),
        (SMALL, ["behind", "done", "behind"], ["fetch", "push", "park"]),
        (SMALL, ["behind", "crowd", "follower", "follower"], ["fetch", "park", "follow", "fetch"]),
        (SMALL, ["raced", "leader", "crowd", "raced"], ["park", "fetch", "push", "fetch"]),
        (SMALL, ["failed"], ["fetch"]),
        (SMALL, ["unknown"], ["fetch"]),
        (Attempt(again=True), ["unknown"], ["probe"]),
        (Attempt(), ["declined", "declined"], ["probe", "give up"]),
        (Attempt(), ["declined", "done", "done"], ["probe", "hold back", "push"]),
        (Attempt(restyled=True), ["declined", "done", "declined"], ["probe", "push", "hold back"]),
        (Attempt(retry=True), ["declined"], ["hold back"]),
        (Attempt(), ["too large"], ["hold back"]),
        (
            Attempt(large=True),
            ["raced", "done", "done", "raced"],
            ["upload", "fetch", "push", "fetch"],
        ),
    ],
)
def test_after_a_push(attempt, events, steps):
    assert walk(State("push"), attempt, *events) == steps


def test_a_rejection_on_a_tip_that_has_not_moved_is_no_race():
    state = State("push", fetched=True, parked=True)
    assert advance(state, "raced", Attempt(again=True)).setback == "stalled"
    assert advance(state, "raced", Attempt()).setback == "outrun"


def test_a_decline_is_narrowed_by_halves():
    assert advance(State("push", probed=True), "declined", Attempt(bundles=9)).most == 4


def test_only_a_crowd_or_a_need_for_the_latest_comes_before_the_push():
    assert first_step(must_fetch=False, crowded=False, can_park=True).step == "push"
    assert first_step(must_fetch=False, crowded=True, can_park=False).step == "push"
    assert first_step(must_fetch=False, crowded=True, can_park=True).step == "park"
    assert first_step(must_fetch=True, crowded=True, can_park=True).step == "fetch"


@pytest.mark.parametrize(
    ("wanted", "limits", "chosen"),
    [
        ("b", {}, "ba"),
        ("abLh", {}, "ab"),
        ("Lh", {}, "L"),
        ("h", {}, "h"),
        ("b", {"most": 1}, "b"),
        ("ab", {"max_bytes": 25}, "a"),
        ("b", {"max_bytes": 5}, "b"),
    ],
)
def test_small_mail_never_waits_behind_large_or_held(wanted, limits, chosen):
    sizes = {"L": LARGE + 1, "h": 1, "b": 20, "a": 10}
    bundles = [Bundle(key, (), size) for key, size in sizes.items()]
    assert "".join(one.key for one in choose(bundles, set(wanted), {"h"}, **limits)) == chosen


def test_waits_double_and_fit_the_deadline():
    waits = [pause("stalled", rounds, 0, Random(1)) for rounds in range(1, 8)]
    assert [round(b / a) for a, b in pairwise(waits)] == [2] * 6
    assert sum(waits) < 39


@pytest.mark.parametrize("members", [2, 8, 32, 128])
def test_a_waiting_team_stays_under_five_reads_a_second(members):
    assert members / (poll_interval(0, members) * 0.85) < 5
    assert members > 8 or poll_interval(599, members) <= 3


@pytest.mark.parametrize(
    ("verdict", "said", "kind"),
    [
        ("[rejected] (stale info)", "", "BehindError"),
        ("[remote rejected] (failed to update ref)", "", "RaceError"),
        ("[remote rejected] (incorrect old value provided)", "", "RaceError"),
        (
            "[remote rejected] (TF402455: Pushes to this branch are not permitted)",
            "",
            "DeclinedError",
        ),
        ("[remote rejected] (VS403654: it contains one or more secrets)", "", "DeclinedError"),
        ("[remote rejected] (refusing to allow an OAuth App to create it)", "", "DeclinedError"),
        ("[remote rejected] (Internal Server Error)", "", "TransientError"),
        ("[remote rejected] (failure)", "", "TransientError"),
        (
            "[remote rejected] (pre-receive hook declined)",
            "remote: Internal API unreachable",
            "UnknownError",
        ),
        (
            "[remote rejected] (unpacker error)",
            "remote: fatal: pack exceeds maximum allowed size",
            "TooLargeError",
        ),
        ("[remote rejected] (the moon is wrong)", "", "UnknownError"),
    ],
)
def test_a_rejection_is_classed(verdict, said, kind):
    assert type(failures.rejection("It", verdict, said)).__name__ == kind


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("remote: unable to handle this request due to load", "TransientError"),
        ("remote: This endpoint has been requested too many times", "TransientError"),
        (
            "fatal: unable to access 'u': The TLS connection was non-properly terminated",
            "TransientError",
        ),
        ("fatal: unable to access 'u': OpenSSL SSL_read: SSL_ERROR_SYSCALL", "TransientError"),
        ("fatal: unable to access 'u': Error in the HTTP2 framing layer", "TransientError"),
        ("error: RPC failed; HTTP 413 curl 22", "TooLargeError"),
        ("git@host: Permission denied (publickey).", "LoginError"),
        ("fatal: Authentication failed for 'u'", "LoginError"),
        ("fatal: 'u' does not appear to be a git repository", "SyncError"),
        ("fatal: the moon is wrong", "UnknownError"),
    ],
)
def test_a_failure_is_classed(said, kind):
    assert type(failures.failure("It", said)).__name__ == kind


def test_a_long_refusal_keeps_its_link():
    rules = "".join(f"remote: Rule {number} was broken by this push\n" for number in range(100))
    words = failures.git_words(f"{rules}remote: See https://git.example.invalid/unblock/42\n")
    assert (words.endswith("/unblock/42"), len(words) < 1700) == (True, True)


def test_a_clone_that_cannot_park_backs_off_by_doubling():
    state = advance(advance(State("park", lost=True), "not parked", SMALL), "done", SMALL)
    assert advance(state, "raced", SMALL).setback == "race"
