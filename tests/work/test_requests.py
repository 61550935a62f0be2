"""Requests, groups and cancellations, through the library."""

import pytest

from pibmo_relay import RelayError, TimedOutError
from pibmo_relay.model.roster import build_roster
from tests.support import roster_of


def ask(member, to="ann", **options):
    return member.send(to, type="request", **options).id


def owed(member):
    return [message.id for message in member.do("status").owed]


def unanswered(member):
    return [tracked.message.id for tracked in member.do("status").unanswered]


def waited(member, request):
    return [item.message.id for item in member.do("wait", reply_to=request, timeout=0).messages]


def refusal(member, *call, **options):
    with pytest.raises(RelayError) as caught:
        member.do(*call, **options)
    return caught.value


def retire(team, role):
    members = [
        member | {"status": "retired"} if member["role"] == role else member
        for member in team.roster.data["members"]
    ]
    team.lead.do("set_roster", roster_of(*members))


def test_a_request_stays_open_through_reading_an_ack_and_archiving(desk):
    request = ask(desk.lead)
    desk.ann.do("reply", request, type="ack")
    desk.ann.do("archive", request)
    assert owed(desk.ann) == unanswered(desk.lead) == [request]
    assert isinstance(refusal(desk.lead, "wait", reply_to=request, timeout=0), TimedOutError)

    answer = desk.ann.do("reply", request, body="Done.").id
    assert owed(desk.ann) == unanswered(desk.lead) == []
    assert waited(desk.lead, request) == [answer]

    desk.lead.do("purge", answer)
    assert owed(desk.ann) == [request]


def test_what_is_owed_comes_urgent_first_and_then_oldest(desk):
    levels = ("normal", "low", "urgent", "normal")
    old, low, urgent, new = (ask(desk.lead, priority=level) for level in levels)
    assert owed(desk.ann) == [urgent, old, new, low]


def test_any_reply_ends_a_wait_on_mail_that_is_no_request(desk):
    note = desk.lead.send("ann").id
    ack = desk.ann.do("reply", note, type="ack").id
    assert waited(desk.lead, note) == [ack]


def test_two_members_never_wait_on_each_other(desk):
    theirs = ask(desk.ann, "lead")
    ours = ask(desk.lead)
    assert (waited(desk.lead, ours), waited(desk.ann, theirs)) == ([theirs], [ours])
    assert any(f"{ours} is still open" in line for line in desk.lead.notices)

    # Having read the older request, the lead has chosen to ask first.
    desk.lead.do("read", theirs)
    assert refusal(desk.lead, "wait", reply_to=ours, timeout=0).code == "timeout"


def test_a_request_from_someone_else_ends_no_wait(desk):
    request = ask(desk.lead)
    ask(desk.bob, "lead")
    assert refusal(desk.lead, "wait", reply_to=request, timeout=0).code == "timeout"


def test_a_task_ends_a_wait_only_if_nobody_else_can_take_it(desk, post):
    request = ask(desk.ann, "lead")
    post()
    assert refusal(desk.ann, "wait", reply_to=request, timeout=0).code == "timeout"
    hers = desk.lead.send("ann", any=True).id
    assert waited(desk.ann, request) == [hers]


def test_asking_back_waits_for_the_askers_report(desk):
    request = ask(desk.lead)

    def answer(sent):
        assert waited(desk.lead, request) == [sent.id]
        desk.lead.do("reply", sent.id, body="The second.")

    reply = desk.ann.do("ask_back", request, body="Which one?", on_sent=answer, timeout=5)
    assert reply.body == "The second."
    assert owed(desk.ann) == [request]
    desk.ann.do("reply", reply.id, body="Done.")
    assert unanswered(desk.lead) == []


def test_a_cancellation_closes_it_for_all_and_shows(desk):
    request = ask(desk.lead, "ann,bob")
    assert refusal(desk.ann, "cancel", request).code == "not_yours"
    assert refusal(desk.lead, "cancel", [request, desk.lead.send("cat").id]).code == "not_a_request"
    assert owed(desk.ann) == [request]

    for _ in range(2):
        assert desk.lead.do("cancel", request, body="Plans changed.").ids == [request]
    assert owed(desk.ann) == owed(desk.bob) == unanswered(desk.lead) == []
    (_, notice) = desk.bob.do("read_all")
    assert (notice.type, notice.body) == ("cancel", "Plans changed.")
    assert notice.id in dict(desk.ann.do("read", request).headers)["cancelled"]
    assert desk.lead.do("track", request).state == "cancelled"
    assert refusal(desk.lead, "wait", reply_to=request, timeout=0).code == "cancelled"


def test_a_request_to_a_retired_member_is_undeliverable_and_can_be_cancelled(desk):
    request = ask(desk.lead)
    desk.ann.do("read", request)
    retire(desk, "ann")
    assert [receipt.state for receipt in desk.lead.do("track", request).receipts] == [
        "undeliverable"
    ]
    assert refusal(desk.lead, "wait", reply_to=request, timeout=5).code == "undeliverable"
    desk.lead.do("cancel", request)
    assert unanswered(desk.lead) == []


def test_a_reply_past_a_correction_that_it_had_not_fetched_says_so(team):
    request = ask(team.lead)
    team.ann.do("read", request)
    correction = team.lead.do("reply", request, body="Do not.").id
    assert any(correction in line for line in team.ann.do("reply", request, body="Did.").notices)


def test_ask_says_when_its_recipient_has_never_been_seen(desk):
    question = {"subject": "s", "body": "b", "timeout": 0}
    assert any("never" in n for n in refusal(desk.lead, "ask", to="ann", **question).notices)
    desk.ann.do("read_all")
    assert not refusal(desk.lead, "ask", to="ann", **question).notices
    assert desk.lead.do("who").last_active.keys() == {"lead", "ann"}


def test_lists_filter_and_tidying_leaves_what_is_owed_or_unread(desk):
    request, done, note = ask(desk.lead), ask(desk.lead), desk.bob.send("ann").id
    desk.ann.do("read_all")
    desk.ann.do("reply", done, body="Done.")
    unread = desk.lead.send("ann").id
    assert desk.ann.inbox(open=True) == desk.lead.inbox("sent", open=True) == [request]
    assert desk.ann.inbox(sender="bob") == [note]
    assert desk.ann.inbox(type="info", sender="lead") == [unread]
    assert refusal(desk.ann, "list", sender="laed").code == "unknown_role"

    assert desk.ann.do("archive_read").ids == [done, note]
    assert desk.ann.inbox() == [unread, request]


def test_a_group_is_its_other_members_as_the_remote_has_them(team):
    assert team.ann.send("@builders,lead").message.to == ("bob", "cat", "lead")
    keyed = team.lead.send("@builders", key="k").id
    data = team.roster.data
    joined = [*data["members"], {"role": "dan", "groups": ["builders"]}]
    team.ann.do("set_roster", build_roster(data | {"members": joined}))
    assert team.lead.send("@builders").message.to == ("ann", "bob", "cat", "dan")
    assert team.lead.send("@builders", key="k").id == keyed


@pytest.mark.parametrize(
    ("to", "options", "code"),
    [
        ("@buidlers", {}, "unknown_group"),
        ("@solo", {}, "empty_group"),
        ("lead", {"any": True}, "bad_task"),
        ("ann", {"any": True, "type": "ack"}, "bad_task"),
    ],
)
def test_a_bad_group_or_task_changes_nothing(desk, to, options, code):
    desk.lead.do("set_roster", roster_of({"role": "lead", "groups": ["solo"]}, "ann"))
    before = desk.lead.head
    assert refusal(desk.lead, "send", to=to, subject="s", body="b", **options).code == code
    assert desk.lead.head == before


def test_a_committed_roster_that_uses_groups_for_something_else_still_opens():
    odd = {"members": [{"role": "a", "groups": "Back end"}, {"role": "b", "groups": ["x", 1]}]}
    assert build_roster(odd).groups == {"x": ("b",)}
    with pytest.raises(RelayError, match="groups"):
        build_roster(odd, strict=True)


def test_a_written_roster_cannot_split_a_group_by_letter_case():
    members = [{"role": "a", "groups": ["qa"]}, {"role": "b", "groups": ["QA"]}]
    with pytest.raises(RelayError, match="differ only by letter case"):
        build_roster({"members": members}, strict=True)
