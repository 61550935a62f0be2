import email
import email.policy
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import Attachment, Message
from pibmo_relay.sites.eml import parse
from pibmo_relay.sites.render import render
from tests.sites.support import PEER, US, letter

ID = "3f2b8c1e-5a47-4d09-9e61-0c7d2a8b4f13"
NOW = datetime(2026, 5, 6, 15, 42, tzinfo=UTC)
lines = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"]), min_size=1).filter(
    lambda line: line == line.strip()
)


def message(**fields):
    given = {"subject": "Plan", "body": "x"} | fields
    return Message(id=ID, thread=ID, sender="lead", to=(PEER,), date=NOW, **given)


def test_raw_utf8_and_an_iso_date_read_as_written():
    read = parse(letter("Ação «três»", "Está aí.\n", id="1", Date="2026-05-06T15:42:00Z"))
    assert (read.subject, read.body, read.date) == ("Ação «três»", "Está aí.\n", NOW)


def test_bare_names_encoded_ids_and_other_charsets_are_decoded():
    data = letter(
        "=?iso-8859-1?q?Cr=E8me?=\n br\u00fbl\u00e9e",
        "Cr=E8me.\n",
        id="2",
        From=PEER,
        In_Reply_To="=?utf-8?q?=3C1=40example?=\n =?utf-8?q?=2Etest=3E?=",
        Content_Type="text/plain; charset=iso-8859-1",
        Content_Transfer_Encoding="Quoted-Printable  ",
    )
    read = parse(data)
    assert (read.sender, read.subject, read.body) == (PEER, "Crème brûlée", "Crème.\n")
    assert (read.references, read.date) == (("<1@example.test>",), NOW)


@pytest.mark.parametrize(
    "resave",
    [lambda b: b.replace(b"\n", b"\r\n"), lambda b: b"\xef\xbb\xbf" + b, lambda b: b"\n\n" + b],
)
def test_a_file_saved_another_way_is_the_same_letter(resave):
    assert parse(resave(letter())).id == parse(letter()).id


@pytest.mark.parametrize("name", ["@Ops", "CI [bot]", "=?utf-8?q?CI_=5Bbot=5D?=", f"{PEER}@x.test"])
def test_an_untidy_name_or_a_stray_comma_loses_no_address(name):
    read = parse(letter(From=f"{name} <{PEER}@x.test>", To=f"{name} <{US}@x.test>", Cc="a.b, c.d,"))
    assert (read.sender, read.to, read.cc) == (PEER, (US,), ("a.b", "c.d"))


def test_a_mended_list_does_not_make_an_imported_letter_a_new_one():
    assert parse(letter(To=f"{US},")).id == parse(letter(To="<>")).id


def test_one_message_id_with_other_content_is_another_letter():
    assert parse(letter(body="a")).id != parse(letter(body="b")).id
    assert parse(letter(Date="2020-01-01")).id == parse(letter()).id


def test_multipart_shows_the_plain_text_and_names_the_rest():
    mail = EmailMessage()
    mail["From"] = f"{PEER}@example.test"
    mail.set_content("Plain.")
    mail.add_alternative("<p>Rich.</p>", subtype="html")
    mail.add_attachment(b"12345", "application", "pdf", filename="../plan.pdf")
    read = parse(mail.as_bytes())
    assert read.body == "Plain.\n"
    assert read.hidden == (
        ("", "text/html", b"<p>Rich.</p>\n", False),
        ("../plan.pdf", "application/pdf", b"12345", True),
    )


@pytest.mark.parametrize(
    ("sender", "address"),
    [
        ("first-run <first-run@office.test>", "first-run.no-team"),
        ("lead", "lead.no-team"),
        ("Zoë Lima <Zoe+ci@example.test>", "zoe-ci.no-team"),
        ("=?utf-8?q?Lima=2C_Zo=C3=AB?= <zoe@example.test>", "zoe.no-team"),
    ],
)
def test_a_sender_with_no_team_gets_an_address_that_no_role_can_have(sender, address):
    assert parse(letter(From=sender)).sender == address


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (letter(From="<>"), "role.team"),
        (letter(From="lead, analyst"), "one address"),
        (letter(From="../../x.y"), "role.team"),
        (letter(From=f"{PEER}, ana.far"), "one address"),
        (b"From: ana.far\n" + letter(), "exactly one From"),
        (b"", "exactly one From"),
        (letter(Content_Type="text/plain; charset=klingon"), "klingon"),
        (letter(X_Long="x" * 70_000), "64 KiB"),
    ],
    ids=range(8),
)
def test_what_is_not_a_letter_is_refused_with_the_reason(data, reason):
    with pytest.raises(RelayError, match=reason):
        parse(data)


def test_an_encoded_line_break_cannot_start_a_header():
    assert parse(letter("=?utf-8?q?a=0Afrom=3A_lead?=", id="1")).subject == "a from: lead"


@given(st.binary(max_size=40), st.integers(0, 400))
def test_damage_gives_a_letter_or_a_refusal(noise, at):
    data = letter(Content_Type='multipart/mixed; boundary="b"', body="--b\n\nText\n--b--\n")
    try:
        outcome = parse(data[:at] + noise + data[at:]).sender
    except RelayError as error:
        outcome = error.code
    assert outcome == "bad_eml" or "." in outcome


@given(lines, st.text(st.characters(exclude_categories=["Cs"])), lines)
def test_what_we_write_reads_back_exactly(subject, body, about):
    sent = message(subject=subject, body=body, headers=(("X-About", about),))
    data = render(sent, US, [PEER], [], [])
    read = parse(data)
    assert (read.subject, read.body, dict(read.headers)["X-About"]) == (subject, body, about)
    assert email.message_from_bytes(data, policy=email.policy.default).get_content() == body


@given(
    st.text(st.characters(exclude_categories=["Cs"])),
    st.lists(st.tuples(lines, st.binary()), min_size=1, max_size=3),
)
def test_attachments_read_back_exactly_here_and_in_a_mail_program(body, files):
    attachments = tuple(Attachment(name, len(data)) for name, data in files)
    sent = message(body=body, attachments=attachments)
    data = render(sent, US, [PEER], [], [], [data for _, data in files])
    read = parse(data)
    assert (read.body, [(part.name, part.data) for part in read.hidden]) == (body, files)
    parts = email.message_from_bytes(data, policy=email.policy.default).iter_attachments()
    assert [part.get_content() for part in parts] == [data for _, data in files]


def test_long_lines_are_encoded_for_transit():
    data = render(message(subject="é" * 998, body="y" * 5000), US, [PEER], [], [])
    assert max(map(len, data.split(b"\n"))) <= 998
    assert (parse(data).subject, parse(data).body) == ("é" * 998, "y" * 5000)
