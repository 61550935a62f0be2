import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibmo_relay import Draft, RelayError
from pibmo_relay.model.compose import address_reply, compose
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.message import decode, encode, parse_header, parse_usual_header
from pibmo_relay.model.text import inert, inert_block
from pibmo_relay.model.threads import thread_order
from tests.support import ROLES, roster_of

NOW = datetime(2027, 1, 2, 3, 4, 5, 678901, UTC)
ROSTER = roster_of(*ROLES, {"role": "auditor", "status": "retired"})

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0"), min_size=1)
bodies = st.lists(st.sampled_from(["---", "\n", "\r\n", "from: x", " "]) | st.text()).map("".join)


def make(parent=None, now=NOW, sender="lead", **fields):
    draft = Draft(**{"to": "analyst", "subject": "s", "body": "b", **fields})
    return compose(draft, sender, ROSTER, now, parent)


@given(lines.filter(str.strip), bodies, lines)
def test_any_message_reads_back_as_written(subject, body, extra):
    message = make(subject=subject, body=body, type="ping", headers={"X-About": extra})
    assert decode(encode(message).decode()) == message


def test_the_bytes_of_a_keyed_message_never_change():
    assert encode(make(key="k", cc="builder")).decode() == (
        "---\n"
        "id: 4e55e3cb-f80d-5aa6-917a-1043dc44d11e\n"
        "from: lead\n"
        "to: analyst\n"
        "cc: builder\n"
        "subject: s\n"
        "type: info\n"
        "priority: normal\n"
        "thread: 4e55e3cb-f80d-5aa6-917a-1043dc44d11e\n"
        "date: 2027-01-02T03:04:05.678901Z\n"
        "---\n"
        "b"
    )


def test_a_keyed_id_follows_the_content_and_not_the_date():
    first = make(key="k").id
    assert make(key="k", now=NOW + timedelta(days=1)).id == first
    others = [make(key="j"), make(key="k", body="c"), make(key="k", sender="builder"), make()]
    assert first not in {message.id for message in others}


@pytest.mark.parametrize("subject", ["x\nfrom: builder", "x\rfrom: builder", "x\0"])
def test_a_subject_cannot_start_another_header(subject):
    with pytest.raises(RelayError, match="one line"):
        encode(make(subject=subject))


def test_a_file_saved_with_crlf_or_unknown_headers_is_read():
    text = encode(make()).decode().replace("type:", "mood: fine\ntype:").replace("\n", "\r\n")
    message = decode(text)
    assert (message.date, message.headers, message.body) == (NOW, (("mood", "fine"),), "b")


def test_a_repeated_from_header_is_malformed():
    with pytest.raises(ValueError, match="repeated"):
        decode(encode(make()).decode().replace("type:", "from: builder\ntype:"))


def test_reply_all_leaves_out_the_replier_and_adds_re_once():
    parent = make(subject="RE: plan", to="analyst,builder")
    reply = address_reply(Draft(), "analyst", ROSTER.addressable, parent, to_all=True)
    assert (list(reply.to), reply.subject) == (["lead", "builder"], "RE: plan")


@given(st.lists(st.integers(-3600, 3600), min_size=1, max_size=8), st.randoms())
def test_a_reply_follows_its_parent_whatever_the_clocks_said(skews, random):
    messages = [make()]
    for skew in skews:
        reply = make(parent=random.choice(messages))
        messages.append(replace(reply, date=NOW + timedelta(seconds=skew)))
    random.shuffle(messages)
    seen = {None}
    for message in thread_order(messages):
        assert message.in_reply_to in seen
        seen.add(message.id)
    assert len(seen) == len(messages) + 1


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_inert_text_holds_no_control_character(text):
    assert len(inert(text).splitlines()) <= 1
    assert not {"\x1b", "\x9b", "\x07", "\u202e"} & set(inert(text) + inert_block(text))


@pytest.mark.parametrize("volume", [0, 7, 12345])
def test_every_kind_of_path_parses_back(volume):
    one = make().id
    for entry in [
        Entry("message", volume, one),
        Entry("pointer", volume, one, "lead", "sent"),
        Entry("marker", volume, one, "lead", "read", "20270102T030405Z"),
        Entry("marker", volume, one, "ops.site", "sent", "20270102T030405Z"),
    ]:
        assert parse_path(entry.path) == entry
        assert parse_path(f"../{entry.path}") is None


@given(st.data())
def test_the_quick_parser_agrees_with_the_general_one(data):
    head = (
        f"---\nid: {uuid.UUID(int=1)}\nfrom: lead\nto: a, ops.far\ncc: b\nsubject:  Hi: there \n"
        f"type: request\npriority: low\nexpects: any\nthread: {uuid.UUID(int=2)}\n"
        f"in_reply_to: {uuid.UUID(int=3)}\ndate: 2027-01-04T09:30:12.482913Z\n---\nBody"
    )
    start = data.draw(st.integers(0, len(head)))
    end = data.draw(st.integers(start, start + 2))
    text = head[:start] + data.draw(st.text(" \n\r\0,.:-aZ9", max_size=2)) + head[end:]

    def outcome(parse):
        try:
            return parse(text)
        except ValueError:
            return None

    assert outcome(parse_usual_header) == outcome(parse_header)
