from itertools import permutations
from pathlib import Path

import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import MAX_ATTACHED
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.sites import eml, incoming
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.store.snapshot import Snapshot
from tests.sites.support import PEER, US, VAULT_KEY, letter, letter_with, open_gate
from tests.support import block_on


def receive(member, *letters, at=US):
    async def once():
        async with member.open() as relay:
            site = (await relay.who(offline=True)).roster.sites["far"]
            return await incoming.receive(
                Exchange.begin(relay.replica, site), [(eml.parse(x), at) for x in letters]
            )

    return block_on(once)


def read(member, data):
    return member.do("read", eml.parse(data).id, offline=True)


def test_a_letter_becomes_an_ordinary_message_once(team):
    data = letter(Cc="ana.far", X_EmailFS_Kind="question", X_EmailFS_Priority="HIGH", X_About="p")
    assert (receive(team.lead, data, data), receive(team.lead, data)) == (1, 0)
    found = read(team.lead, data)
    assert (found.sender, found.to, found.cc) == (PEER, ("lead",), ("ana.far",))
    assert (found.type, found.priority, dict(found.headers)["X-About"]) == ("request", "high", "p")


def test_the_mailroom_decides_who_gets_a_letter(team):
    data = letter(to="builder")
    receive(team.lead, data)
    assert receive(team.lead, data, at="data.near") == 0
    team.lead.do("flush")
    assert team.lead.inbox() == team.analyst.inbox() == [eml.parse(data).id]
    assert team.builder.inbox() == []


def test_two_machines_that_import_one_letter_make_one_message(team):
    members = [team.lead, team.member("lead", "second")]
    for member in members:
        receive(member, letter(Date=None))
    for member in members:
        member.do("flush")
    assert len(team.mail()) == 1
    assert not [line for member in members for line in member.notices if "conflict" in line]


def test_replies_thread_in_whatever_order_they_are_listed(team):
    asked = team.lead.send(PEER, type="request").message
    first = letter("One", In_Reply_To=message_id(asked))
    second = letter("Two", In_Reply_To="<unseen@x>", References="<one@example.test>")
    receive(team.lead, second, first)
    assert [m.subject for m in team.lead.do("thread", asked.id)] == ["Hello", "One", "Two"]
    assert team.lead.do("track", asked.id).receipts[0].state == "answered"


def test_a_letter_cannot_join_a_thread_that_never_left(team):
    private = team.lead.send("analyst").message
    data = letter(In_Reply_To=message_id(private))
    receive(team.lead, data)
    assert read(team.lead, data).in_reply_to is None


def test_a_letter_cannot_come_from_our_own_address(team):
    with pytest.raises(RelayError, match="our own address"):
        incoming.check_sender(eml.parse(letter(sender="data.near")), team.roster.sites["far"])


def test_a_purged_letter_does_not_come_back(team):
    receive(team.lead, letter())
    team.lead.do("purge", team.lead.inbox()[0])
    assert (receive(team.lead, letter()), team.lead.inbox()) == (0, [])


@pytest.mark.parametrize(
    ("data", "remark"),
    [
        (letter(Content_Type="image/png; name=a.png"), "[Not shown: a.png (image/png, 12 bytes)]"),
        (letter(body="é\n" * 400_000), "[Cut short: the text is 1,200,000 bytes]"),
        (letter() + b"caf\xe9", "[Some bytes are not text"),
        (letter().replace(b"Subject:", b"Subject"), "stood among the headers"),
    ],
    ids=["attachment", "long", "undeclared charset", "stray line"],
)
def test_what_is_not_shown_is_named_and_the_original_is_kept(team, home, data, remark):
    receive(team.lead, data)
    found = read(team.lead, data)
    assert remark in found.body
    team.lead.cli("site", "original", found.id[:8], "--out", "saved.eml", "--offline")
    assert (home / "saved.eml").read_bytes() == data


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_reply_joins_its_parent_whenever_that_comes(team, order):
    asked = team.lead.send(PEER, type="request").message
    links = [message_id(asked), "<n0@example.test>", "<n1@example.test>"]
    letters = [letter(f"N{n}", In_Reply_To=link) for n, link in enumerate(links)]
    ids = [eml.parse(data).id for data in letters]
    for n in order:
        receive(team.lead, letters[n])
        if n == 2:
            thanks = team.lead.do("reply", ids[2], body="Thanks.").id
    team.lead.do("flush")
    chain = [asked.id, *ids, thanks]
    for member in (team.lead, team.analyst):
        thread = member.do("thread", thanks)
        assert [(m.id, m.in_reply_to) for m in thread] == list(
            zip(chain, [None, *chain[:-1]], strict=True)
        )
        assert {m.thread for m in thread} == {asked.id}


def test_letters_that_name_each_other_as_parent_make_no_loop(team):
    one, two = (
        letter("A", In_Reply_To="<b@example.test>"),
        letter("B", In_Reply_To="<a@example.test>"),
    )
    receive(team.lead, one)
    receive(team.lead, two)
    thread = team.lead.do("thread", eml.parse(one).id)
    assert [m.in_reply_to for m in thread] == [None, thread[0].id]


def attached(member, message):
    async def once():
        async with member.open() as relay:
            return await relay.replica.query(
                lambda q: {
                    a.name: q.attachment(message.id, n) for n, a in enumerate(message.attachments)
                }
            )

    return block_on(once)


def test_files_become_attachments_as_far_as_they_fit(team):
    open_gate(team.lead)
    files = {"../a b.png": b"\x89PNG\r\n\0", "é.log": b""}
    letters = letter_with(files), letter_with({"big": bytes(MAX_ATTACHED + 1)} | files)
    receive(team.lead, *letters)
    whole, big = (read(team.lead, data) for data in letters)
    assert attached(team.lead, whole) == attached(team.lead, big) == files
    assert (whole.body, "[Not shown: big" in big.body) == ("Some words.\n", True)
    with pytest.raises(RelayError, match="is kept for"):
        team.lead.do("original", whole.id)


def test_a_store_that_is_not_upgraded_keeps_the_files_in_the_original(team, monkeypatch):
    monkeypatch.setattr(Snapshot, "allows_format_4", False)
    data = letter_with({"a.png": b"12345"})
    receive(team.lead, data)
    found = read(team.lead, data)
    assert (found.attachments, "[Not shown: a.png" in found.body) == ((), True)
    assert team.lead.do("original", found.id) == data


@pytest.mark.parametrize(
    "data",
    [
        letter(body=VAULT_KEY),
        letter(VAULT_KEY, id="1"),
        letter(X_Key=VAULT_KEY),
        letter_with({"env": VAULT_KEY.encode()}),
        letter(Comments=VAULT_KEY, Content_Type="image/png"),
    ],
    ids=["body", "subject", "header", "file", "original"],
)
def test_a_credential_from_a_peer_stays_out_of_the_store(team, data):
    open_gate(team.lead)
    receive(team.lead, data)
    found = read(team.lead, data)
    assert (found.body.startswith("[Withheld."), found.attachments) == (True, ())
    assert VAULT_KEY not in team.lead.git("log", "-p", "--all")
    (item,) = team.lead.do("quarantine", "far")
    assert Path(item.file).read_bytes() == data
