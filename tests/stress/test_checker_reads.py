"""The checker's rules about reading, held against a real run whose record is then falsified."""

import shutil
from dataclasses import replace

import pytest

from stress.checker import check
from stress.checker.branch import Branch
from stress.history import Outcome, Request
from stress.plan import Plan
from stress.run import run

NOBODYS = "00000000-0000-4000-8000-000000000000"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    result = run(Plan(members=2, operations=60, offline=0.5), keep=True)
    assert not result.violations
    copy = tmp_path_factory.mktemp("checked") / "fresh.git"
    yield Branch(result.kept / "remote/mail.git", copy), result.history
    shutil.rmtree(result.kept)


def rules_with(sound, *steps, **changes):
    """The rules broken once `steps`, pairs of a request and its outcome, end the history."""
    branch, history = sound
    last = history.entries[-1]
    late = [
        replace(last, request=request, outcome=outcome, start=last.end + 1, end=last.end + 2)
        for request, outcome in steps
    ]
    falsified = replace(history, entries=history.entries + late, **changes)
    return {violation.rule for violation in check(branch, falsified, [])}


def test_a_read_of_another_body_is_caught(sound):
    read = next(e for e in sound[1].entries if e.request.kind == "read" and e.outcome.body)
    assert rules_with(sound, (read.request, read.outcome)) == set()
    assert rules_with(sound, (read.request, replace(read.outcome, body="other"))) == {"bad-read"}


def test_a_list_of_mail_that_was_never_sent_is_caught(sound):
    listing = Request("list", "m000"), Outcome("ok", seen=(NOBODYS,))
    assert rules_with(sound, listing) == {"bad-read"}


def test_no_mail_after_a_fetch_is_caught_when_there_is_some(sound):
    branch, history = sound
    unmarked = [e for e in history.entries if e.request.kind in ("send", "broadcast")]
    only_sends = (branch, replace(history, entries=unmarked))
    for fresh in (False, True):
        listing = Request("list", "m000"), Outcome("ok", fresh=fresh)
        assert ("stale-read" in rules_with(only_sends, listing)) == fresh


@pytest.mark.parametrize("kind", ["archive", "roster"])
def test_an_acknowledged_change_that_is_missing_is_caught(sound, kind):
    request = Request(kind, "m000", target=NOBODYS)
    assert rules_with(sound, (request, Outcome("unknown")), (request, Outcome("ok"))) == {"lost"}


def test_a_member_whose_folder_differs_is_caught(sound):
    views = sound[1].views
    short = replace(views["m000"], sent=frozenset(sorted(views["m000"].sent)[1:]))
    assert rules_with(sound, views=views | {"m000": short}) == {"disagree"}


def test_a_crash_is_caught(sound):
    crash = Request("flush", "m000"), Outcome("unknown", defect="Traceback")
    assert rules_with(sound, crash) == {"defect"}
