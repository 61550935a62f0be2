"""The life cycle of a request, with no store."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count, permutations

import pytest

from pibmo_relay.model.message import Header
from pibmo_relay.model.requests import standings

_numbers = count()


def mail(sender, to, kind, parent=None, *, cc="", expects="each"):
    number = next(_numbers)
    return Header(
        id=str(number),
        sender=sender,
        to=tuple(to.split()),
        cc=tuple(cc.split()),
        subject="s",
        type=kind,
        thread=parent.thread if parent else str(number),
        in_reply_to=parent and parent.id,
        date=datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=number),
        expects=expects if kind == "request" else None,
    )


def awaited(request, *others):
    return " ".join(standings([request, *others])[request.id].awaited)


@pytest.mark.parametrize(
    ("sender", "to", "kind", "left"),
    [
        ("a", "lead", "report", "b"),
        ("a", "lead", "ack", "a b"),
        ("a", "lead", "info", "a b"),
        ("a", "lead", "request", "a b"),
        ("a", "b", "report", "a b"),
        ("c", "lead", "report", "a b"),
        ("lead", "a b", "report", "a b"),
        ("lead", "a b", "cancel", ""),
        ("a", "lead", "cancel", "a b"),
    ],
)
def test_only_a_recipients_report_to_the_asker_answers(sender, to, kind, left):
    request = mail("lead", "a b", "request", cc="c")
    assert awaited(request, mail(sender, to, kind, request)) == left


def test_a_report_deep_in_the_thread_answers_the_nearest_request_to_its_author():
    first = mail("lead", "a", "request")
    question = mail("a", "lead", "request", first)
    answer = mail("lead", "a", "report", question)
    assert awaited(first, question, answer) == "a"
    assert awaited(question, first, answer) == ""
    done = mail("a", "lead", "report", answer)
    for order in permutations([question, answer, done]):
        assert awaited(first, *order) == ""


def test_a_report_answers_one_request_only():
    first = mail("lead", "a", "request")
    second = mail("lead", "a", "request", first)
    done = mail("a", "lead", "report", second)
    assert (awaited(first, second, done), awaited(second, first, done)) == ("a", "")


def test_one_answer_closes_a_task_for_all():
    task = mail("lead", "a b", "request", cc="c", expects="any")
    assert awaited(task, mail("c", "lead", "report", task)) == "a b"
    assert awaited(task, mail("b", "lead", "report", task)) == ""


def test_any_direct_reply_answers_an_older_request_or_comes_from_a_peer():
    old = mail("lead", "a b", "request", expects=None)
    assert awaited(old, mail("a", "lead", "ack", old)) == "b"
    new = mail("lead", "a x.far", "request")
    assert awaited(new, mail("x.far", "lead", "info", new), mail("a", "lead", "ack", new)) == "a"


def test_replies_that_name_each_other_as_parents_do_not_hang():
    one = mail("a", "b", "request")
    other = mail("b", "a", "request", one)
    looped = replace(one, in_reply_to=other.id)
    assert awaited(looped, other, mail("c", "a", "report", other)) == "b"
