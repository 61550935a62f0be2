"""What a check-in would do to a folder. tests/interop runs it against sgit."""

import email.policy

import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.sites import eml, incoming, outgoing
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.render import KIND_HEADER
from pibmo_relay.sites.secrets import Secrets
from pibmo_relay.sites.vault import folders, notes, plan
from tests.sites.support import PEER, US, letter, letters_in, open_gate, put
from tests.support import block_on


@pytest.fixture
def mail(tmp_path):
    return tmp_path / "vault/mail"


def cycle(member, mail):
    """Plan and apply a check-in, and return the states that it saw."""

    async def once():
        async with member.open() as relay:
            queue, site = relay.replica, (await relay.who(offline=True)).roster.sites["far"]
            found = plan.arrivals(mail.parent, site)
            await incoming.receive(
                Exchange.begin(queue, site), [(a.letter, a.address) for a in found if a.letter]
            )
            edits = folders.VaultEdits(mail.parent)

            def work_out(q):
                plan.file_arrivals(edits, q, site, found)
                ready = outgoing.backlog(q, site, Secrets({}, [], set()), by_lane=False).ready
                return plan.post(edits, ready) + plan.follow_up(edits, q, site)

            facts = await queue.query(work_out)
            edits.apply()
            await outgoing.record(queue, facts)
            return [fact.state for fact in facts]

    return block_on(once)


def test_a_letter_names_only_those_whom_the_site_knows(team, mail):
    team.lead.send([PEER, "builder"], "A b c d e f g h", cc="analyst,ana.far")
    assert cycle(team.lead, mail) == ["sent", "sent"]
    copies = [path.read_bytes() for path in mail.rglob("001-a-b-c-d-e-f.eml")]
    assert len(copies) == 4
    (read,) = map(eml.parse, set(copies))
    assert (read.sender, read.to, read.cc) == (US, (PEER,), ("data.near", "ana.far"))


def test_a_name_that_the_peer_has_anywhere_is_not_used_again(team, mail):
    put(mail, f"{PEER}/done/001-HELLO.eml", "theirs")
    put(mail, f"mailroom/{PEER}/001-hello_2.eml", "another sender's")
    team.lead.send(PEER)
    cycle(team.lead, mail)
    assert letters_in(mail / "mailroom" / PEER) == ["001-hello_2.eml", "001-hello_3.eml"]


def test_progress_follows_the_file_even_under_a_new_name(team, mail):
    team.lead.send(PEER)
    cycle(team.lead, mail)
    assert cycle(team.lead, mail) == []
    copy = mail / "mailroom" / PEER / "001-hello.eml"
    data = copy.read_bytes()
    copy.unlink()
    assert cycle(team.lead, mail) == ["delivered"]
    put(mail, f"{PEER}/done/renamed.eml", data.replace(b"\n", b"\r\n"))
    assert "handled" in cycle(team.lead, mail)
    assert cycle(team.lead, mail) == []


def test_delivery_overwrites_nothing_and_archiving_closes(team, mail):
    for subject in ("First", "Second"):
        put(mail, f"mailroom/{US}/001-x.eml", letter(subject))
        cycle(team.lead, mail)
    assert letters_in(mail / US / "inbox") == ["001-x.eml", "001-x_2.eml"]
    team.lead.do("archive", eml.parse(letter("Second")).id)
    cycle(team.lead, mail)
    assert letters_in(mail / US / "inbox") == ["001-x.eml"]
    assert (mail / US / "done/001-x_2.eml").read_bytes() == letter("Second")


def test_a_repeat_from_a_lane_is_not_forwarded_again(mail):
    forwarded = (eml.parse(letter(sender="news.out", to=PEER)), PEER)
    for expected in (2, 0):
        edits = folders.VaultEdits(mail.parent)
        plan.forward(edits, [US], [forwarded, forwarded])
        assert len(edits.written) == expected
        edits.apply()
        for path in mail.glob("mailroom/*/*"):
            path.unlink()


@pytest.mark.parametrize(
    ("path", "sign", "allowed"),
    [
        (f"mail/{US}/issues/open/1.md", "~", True),
        (f"mail/sessions/{US}/notes.md", "~", True),
        (f"mail/mailroom/{PEER}/1.eml", "+", True),
        (f"mail/mailroom/{US}/1.eml", "-", True),
        (f"mail/mailroom/{PEER}/1.eml", "~", False),
        (f"mail/mailroom/{PEER}/1.eml", "-", False),
        (f"mail/{PEER}/inbox/1.eml", "+", False),
        ("docs/protocol.md", "~", False),
    ],
)
def test_we_write_only_in_our_folders_and_add_only_to_mailrooms(path, sign, allowed):
    assert folders.may_change(path, sign, [US]) is allowed


def test_merged_notes_keep_both_sides():
    merged = notes.merge_notes(b"# N\n\n## 1\na\n\n## 2\nb\n", b"# N\n\n## 1\na\n\n## 3\nc\n")
    assert merged == b"# N\n\n## 1\na\n\n## 2\nb\n\n## 3\nc\n"


def test_attachments_go_with_the_letter(team, mail):
    open_gate(team.lead)
    files = [("plan é.png", bytes(range(256))), ("run.log", b"a\r\nb")]
    team.lead.send(PEER, attach=files)
    cycle(team.lead, mail)
    with (mail / "mailroom" / PEER / "001-hello.eml").open("rb") as file:
        read = email.message_from_binary_file(file, policy=email.policy.default)
    assert read.get_body().get_content() == "Some words."
    assert [(part.get_filename(), part.get_content()) for part in read.iter_attachments()] == files


def test_a_peer_is_told_of_a_cancel_and_sees_none_of_our_rules_for_requests(team, mail):
    asked = team.lead.send(PEER, type="request").id
    with pytest.raises(RelayError, match="another site"):
        team.lead.send(PEER, any=True)
    team.lead.do("cancel", asked, body="Not needed.")
    cycle(team.lead, mail)
    request, cancel = (eml.parse(p.read_bytes()) for p in sorted(mail.glob(f"mailroom/{PEER}/*")))
    assert b"expects" not in request.original.lower()
    assert (cancel.references, cancel.header(KIND_HEADER)) == (
        (request.message_id,),
        "notification",
    )
    assert (cancel.subject, "Not needed." in cancel.body) == ("Cancelled: Hello", True)


def test_any_direct_reply_settles_a_request_between_sites(team, mail):
    def arrives(subject, **headers):
        put(mail, f"mailroom/{US}/{subject}.eml", data := letter(subject, **headers))
        cycle(team.lead, mail)
        return eml.parse(data).id

    ours = team.lead.send(PEER, type="request").message
    arrives("Noted", In_Reply_To=message_id(ours), X_EmailFS_Kind="notification")
    assert team.lead.do("status").unanswered == []

    first, second = (arrives(s, X_EmailFS_Kind="task", expects="any") for s in ("One", "Two"))
    owed = team.lead.do("status").owed
    assert {(m.id, m.expects) for m in owed} == {(first, None), (second, None)}
    team.lead.do("reply", first, type="ack")
    arrives("Withdrawn", In_Reply_To="<two@example.test>", X_Relay_Type="cancel")
    assert team.lead.do("status").owed == []
