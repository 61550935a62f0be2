"""Mail that meets another roster than its sender knew."""

import uuid

import pytest

from pibmo_relay import Draft, RelayError
from pibmo_relay.model.compose import keyed_id
from tests.support import ROLES, Member, roster_of

NEWS = {"subject": "News", "body": "Shipped.", "key": "k"}
GROWN = roster_of(*ROLES, "newcomer")
SHRUNK = roster_of("lead", "analyst", {"role": "builder", "status": "retired"})


def test_a_broadcast_reaches_a_member_added_elsewhere(team):
    analyst = team.analyst
    team.lead.do("set_roster", GROWN)
    sent = analyst.do("broadcast", **NEWS)
    assert (sent.message.to, sent.notices) == (("lead", "builder", "newcomer"), ())


@pytest.mark.parametrize("roster", [GROWN, SHRUNK], ids=["added", "retired"])
@pytest.mark.parametrize("release", ["this", "0.1.0"])
def test_a_key_gives_one_broadcast_whatever_the_roster_did(team, roster, release):
    # Release 0.1.0 sent a broadcast exactly as a message to each of the others.
    to = {"to": ["analyst", "builder"]} if release == "0.1.0" else {}
    first = team.lead.do("send" if to else "broadcast", **to, **NEWS)
    team.analyst.do("set_roster", roster)
    again = team.lead.do("broadcast", **NEWS)
    assert (again.message, team.mail()) == (first.message, [first.id])
    assert ("newcomer" if roster is GROWN else "builder") in again.notices[0]
    assert team.lead.do("broadcast", **NEWS | {"body": "Other."}).id != first.id


def test_a_keyed_id_is_what_the_first_release_made():
    text = '["lead", "k", ["analyst"], [], "News", "info", "normal", null, [], "Shipped."]'
    made = uuid.uuid5(uuid.UUID("6f1d3c0e-52b7-4a59-9d0b-7c1e8a44f2d6"), text)
    assert keyed_id(Draft(**NEWS), "lead", "analyst", None) == str(made)


def test_a_queued_broadcast_that_missed_a_newcomer_says_so_once(team):
    sent = team.analyst.do("broadcast", **NEWS, queue=True)
    team.lead.do("set_roster", GROWN)
    assert team.analyst.do("list").notices == ()
    (notice,) = team.analyst.do("flush").notices
    assert (sent.id in notice, "newcomer" in notice) == (True, True)
    assert team.analyst.do("flush").notices == ()


@pytest.mark.parametrize("queue", [False, True])
def test_mail_to_a_member_retired_elsewhere_is_undeliverable(team, queue):
    analyst = team.analyst
    team.lead.do("set_roster", SHRUNK)
    sent = analyst.send(to=["lead", "builder"], queue=queue)
    (notice,) = analyst.do("flush").notices if queue else sent.notices
    assert "builder is undeliverable" in notice
    states = [receipt.state for receipt in analyst.do("track", sent.id).receipts]
    assert states == ["delivered", "undeliverable"]


@pytest.mark.parametrize("first", ["send", "list", "read", "archive", "mcp", "hook"])
def test_a_new_members_first_command_fetches_before_it_is_refused(team, first):
    known = team.lead.send().id
    newcomer = Member(team.analyst.store, "newcomer")
    team.lead.do("set_roster", GROWN)
    sent = team.lead.send(to="newcomer").id
    arguments = {
        "send": ["--to=lead", "--subject=s", "--body=b"],
        "read": [known],
        "archive": [sent],
        "hook": ["tool"],
    }
    ran = newcomer.cli(first, *arguments.get(first, []))
    assert "Unknown role" not in ran.stdout + ran.stderr


def test_a_purged_broadcast_does_not_come_back(team):
    sent = team.lead.send(to=["analyst", "builder"], **NEWS)
    team.lead.do("purge", sent.id)
    with pytest.raises(RelayError, match="purged"):
        team.lead.do("broadcast", **NEWS)


def test_a_follow_up_goes_to_the_recipients_who_are_left(team):
    sent = team.lead.do("broadcast", **NEWS)
    only_builder = team.lead.send("builder")
    team.lead.do("set_roster", SHRUNK)
    assert team.lead.do("reply", sent.id, body="More.").message.to == ("analyst",)
    with pytest.raises(RelayError, match="'builder' is retired"):
        team.lead.do("reply", only_builder.id, body="More.")


@pytest.mark.parametrize("role", ["lead", "analyst"])
def test_a_key_gives_one_reply_to_all_though_a_recipient_has_retired(team, role):
    sent, member = team.lead.do("broadcast", **NEWS), getattr(team, role)
    reply = {"body": "Seen.", "all": True, "key": "k"}
    first = member.do("reply", sent.id, **reply)
    member.do("set_roster", SHRUNK)
    assert member.do("reply", sent.id, **reply).message == first.message
    assert "builder" not in member.do("reply", sent.id, **reply | {"key": "j"}).message.to
    assert len(team.mail()) == 3


def test_a_keyed_reply_to_all_is_no_repeat_of_one_to_the_sender(team):
    sent = team.lead.do("broadcast", **NEWS)
    team.analyst.do("reply", sent.id, body="Seen.", key="k")
    to_all = team.analyst.do("reply", sent.id, body="Seen.", key="k", all=True)
    assert to_all.message.to == ("lead", "builder")
