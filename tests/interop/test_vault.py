import email
import email.policy
import json
import os
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stress.benchmarks.checkin import sgit_programs
from tests.sites.support import (
    PEER,
    US,
    flush_killed_at,
    letter,
    letter_with,
    letters_in,
    open_gate,
    put,
)

pytestmark = pytest.mark.interop


def state(member, message_id):
    return member.do("track", message_id, offline=True).receipts[0].state


def ids_in(folder):
    return sorted(
        re.search(rb"Message-ID: <(.*?)@", path.read_bytes())[1].decode()
        for path in folder.glob("*.eml")
    )


def sgit_wrapper(folder, script):
    """The environment in which `sgit` is the real one, with `script` run in its process first."""
    program = f"#!{sgit_programs()}/python\nimport os, runpy, sys\n{script}\n"
    program += f"runpy.run_path('{sgit_programs()}/sgit', run_name='__main__')\n"
    put(folder, "sgit", program).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_whole_conversation_with_a_peer_who_has_only_sgit_and_mv(team, lead, peer, tmp_path):
    sent = lead.cli(
        *("send", "--to", PEER, "--subject", "Révision du plan", "--body", "Ça va?\n"),
        *("--type", "request", "--header", "X-About=https://example.test/plan", "--json"),
    ).json["id"]
    task = f"mail/{US}/issues/open/001-chase.md"
    put(lead.vault, task, "---\npriority: high\n---\n# Chase the plan\n")
    assert state(lead, sent) == "unsent"
    lead.cli("flush", "--dry-run", tmp_path / "preview")
    assert lead.cli("flush", "--json").json["routes"][0]["sent"] == 1
    assert state(lead, sent) == "sent"
    assert "001-chase.md" in lead.cli("status").stdout

    peer.pull()
    name = "001-revision-du-plan.eml"
    previewed = [p for p in (tmp_path / "preview/far").rglob("*") if p.is_file()]
    assert {str(p.relative_to(tmp_path / "preview/far")): p.read_bytes() for p in previewed} == {
        path: (peer.root / path).read_bytes()
        for path in (f"mail/mailroom/{PEER}/{name}", f"mail/{US}/outbox/{PEER}/{name}", task)
    }
    assert peer.check_ins() == ["@Desk check-in: sent 1", "@Desk check-in: joined 1"]
    assert (peer.mail / f"sessions/{US}/brief.md").exists()
    assert name in (peer.mail / f"sessions/{US}/notes.md").read_text()
    data = (peer.mail / "mailroom" / PEER / name).read_bytes()
    parsed = email.message_from_bytes(data, policy=email.policy.default)
    assert (parsed["Subject"], parsed.get_content()) == ("Révision du plan", "Ça va?\n")
    assert (parsed["X-About"], parsed["X-EmailFS-Kind"]) == ("https://example.test/plan", "task")

    peer.mv(f"mailroom/{PEER}/{name}", f"{PEER}/inbox")
    peer.push()
    lead.cli("flush")
    assert state(lead, sent) == "delivered"

    peer.mv(f"{PEER}/inbox/{name}", f"{PEER}/done")
    answer = letter("Re: plan", "Bien.\n", id="a1", In_Reply_To=parsed["Message-ID"], X_Page="7")
    peer.push({f"mailroom/{US}/001-re-plan.eml": answer, f"mailroom/{US}/junk.eml": "no headers"})
    assert "Quarantined" in lead.cli("flush").stderr
    assert any(f"peers/{PEER}/flags/{sent}/handled." in path for path in team.files())
    elsewhere = team.member("lead", "second")
    _, reply = elsewhere.do("thread", sent)
    assert (reply.sender, reply.body, dict(reply.headers)["X-Page"]) == (PEER, "Bien.\n", "7")

    elsewhere.cli("reply", reply.id, "--body", "Merci.")
    elsewhere.cli("archive", reply.id)
    assert "from a machine that has that route" in elsewhere.cli("flush").stderr
    lead.cli("flush")
    peer.pull()
    assert letters_in(peer.mail / US / "done") == ["001-re-plan.eml"]
    assert letters_in(peer.mail / US / "inbox") == ["junk.eml"]
    thanks = (peer.mail / "mailroom" / PEER / "002-re-plan.eml").read_text()
    assert "In-Reply-To: <a1@example.test>" in thanks
    assert f"References: {parsed['Message-ID']}\n <a1@example.test>" in thanks


def test_a_hundred_messages_take_one_commit_however_many_flush_at_once(team, lead, peer, tmp_path):
    other = peer.admit(team.member("lead", "second"), tmp_path / "second vault")
    lines = "".join(f'{{"to": "{PEER}", "subject": "Same", "body": "{n}"}}\n' for n in range(100))
    sent = lead.cli("send", "--batch", "-", "--json", input=lines).json["ids"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda member: member.cli("flush"), [lead, lead]))
    peer.pull()
    assert peer.check_ins() == ["@Desk check-in: sent 100", "@Desk check-in: joined 1"]

    sent += [lead.send(PEER, "From both machines").id]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda member: member.cli("flush"), [lead, other]))
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == sorted(sent)
    assert ids_in(peer.mail / US / "outbox" / PEER) == sorted(sent)


def test_two_letters_with_one_name_both_arrive(lead, peer):
    room = peer.mail / "mailroom" / PEER
    first = lead.send(PEER, "Hello").id
    flush_killed_at(lead, "sgit.finished:commit")
    peer.pull()
    peer.push({f"mailroom/{PEER}/001-hello.eml": letter(sender="ana.far", id="conflicting")})
    lead.cli("flush")
    peer.pull()
    assert ids_in(room) == sorted([first, "conflicting"])

    (ours,) = (path for path in room.glob("*.eml") if first in path.read_text())
    ours.write_bytes(letter(sender="ana.far", id="overwriting"))
    peer.push()
    lead.cli("flush")
    peer.pull()
    assert ids_in(room) == sorted([first, "conflicting", "overwriting"])
    assert state(lead, first) == "sent"
    assert not list(peer.root.rglob("*.conflict"))


def test_a_kill_at_each_step_loses_and_repeats_nothing(lead, peer):
    steps = ["sgit.finished:pull", "vault.written", "sgit.finished:commit", "vault.pushed"]
    sent = []
    for number, step in enumerate(steps):
        sent.append(lead.send(PEER, f"Out {number}").id)
        peer.pull()
        peer.push({f"mailroom/{US}/{number}.eml": letter(f"In {number}")})
        flush_killed_at(lead, step)
        assert state(lead, sent[-1]) == "unsent"
    lead.cli("flush")
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == sorted(sent)
    assert ids_in(peer.mail / US / "inbox") == [f"in-{n}" for n in range(len(steps))]
    assert letters_in(peer.mail / "mailroom" / US) == []
    assert len(lead.inbox()) == len(steps)
    assert {state(lead, one) for one in sent} == {"sent"}


def test_sgit_killed_half_way_through_a_file_needs_no_repair(lead, peer, tmp_path):
    sent = lead.send(PEER).id
    peer.pull()
    peer.push({f"mailroom/{US}/1.eml": letter(), f"{PEER}/issues/open/1.md": "Theirs.\n"})
    for command, path in [("pull", "mailroom"), ("commit", "bare/refs"), ("push", "bare/refs")]:
        script = f"""
def tear(event, args):
    if event == "open" and {path!r} in str(args[0]) and args[2] & os.O_CREAT and armed:
        armed.clear()
        if isinstance(args[0], str):
            open(args[0], "w").close()
        os.kill(os.getpid(), 9)
armed = [1] if sys.argv[1] == {command!r} else []
sys.addaudithook(tear)"""
        killed = lead.cli("flush", env=sgit_wrapper(tmp_path / "bin", script), expect=75)
        assert f"`sgit {command}` was killed" in killed.stderr
    lead.cli("flush")
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == [sent]
    assert (peer.mail / US / "inbox/1.eml").read_bytes() == letter()
    assert (peer.mail / PEER / "issues/open/1.md").read_text() == "Theirs.\n"
    assert len(lead.inbox()) == 1


def test_what_must_not_be_pushed_stops_the_check_in_and_nothing_else(team, lead, peer):
    sent = lead.send([PEER, "analyst"], queue=True).id
    address = lead.vault / ".sg_vault/local/base_url"
    saved = address.read_text()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address.write_text(f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "`sgit pull` failed" in lead.cli("flush", expect=75).stderr
    assert team.mail() == [sent]
    address.write_text(saved)

    key = (lead.vault / ".sg_vault/local/vault_key").read_text()
    for path, text, reason in [
        (f"mail/{PEER}/inbox/planted.eml", "x", "outside our folders"),
        (f"mail/{US}/issues/open/001-key.md", key, "holds a vault key"),
    ]:
        stray = put(lead.vault, path, text)
        refused = lead.cli("flush", expect=75).stderr
        assert reason in refused
        assert key.strip() not in refused
        stray.unlink()

    peer.pull()
    peer.push({"../.gitignore": "*.eml\n"})
    assert ".gitignore that hides" in lead.cli("flush", expect=75).stderr
    assert state(lead, sent) == "unsent"
    (peer.root / ".gitignore").unlink()
    peer.push()
    lead.cli("flush")
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == [sent]


def test_a_push_that_loses_a_race_is_tried_again(lead, peer, tmp_path):
    sent = lead.send(PEER).id
    peer.pull()
    put(peer.mail, f"{PEER}/issues/open/1.md", "Theirs.\n")
    peer.sgit("commit", "Ready to push")
    script = f"""
import subprocess
def overtake(event, args):
    if event == "http.client.send" and b"write-if-match" in args[1] and b"bare/refs" in args[1]:
        subprocess.run(["{sgit_programs()}/sgit", "push"], cwd="{peer.root}", capture_output=True)
sys.addaudithook(overtake)"""
    flushed = lead.cli("flush", "--log-format=json", env=sgit_wrapper(tmp_path / "bin", script))
    events = [json.loads(line) for line in flushed.stderr.splitlines()]
    assert [e["status"] for e in events if "status" in e and e.get("command") == "push"] == [1, 0]
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == [sent]
    assert (lead.vault / f"mail/{PEER}/issues/open/1.md").exists()


def test_ask_carries_its_request_and_fetches_the_peers_answer(lead, peer):
    ask = ("ask", "--to", PEER, "--subject", "Ready?", "--body", "Well?", "--timeout=90", "--json")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(lead.cli, *ask)
        while not (asked := ids_in(peer.mail / "mailroom" / PEER)) and not asking.done():
            time.sleep(0.5)
            peer.pull()
        answer = letter("Re: Ready?", "Yes.\n", In_Reply_To=f"<{asked[0]}@pibmo-relay.invalid>")
        peer.push({f"mailroom/{US}/001-yes.eml": answer})

        assert asking.result().json["body"] == "Yes.\n"


def test_a_letter_purged_before_its_push_never_reaches_the_vault(lead, peer):
    wrong, right = lead.send(PEER, "Regretted").id, lead.send(PEER, "Meant").id
    task = f"mail/{US}/issues/open/001-a.md"
    put(lead.vault, task, "Committed with the letters.\n")
    flush_killed_at(lead, "sgit.finished:commit")
    put(lead.vault, task, "Edited since.\n")
    lead.do("purge", wrong)
    lead.cli("flush")
    peer.pull()
    assert ids_in(peer.mail / "mailroom" / PEER) == [right]
    assert (peer.root / task).read_text() == "Edited since.\n"
    assert peer.check_ins() == ["@Desk check-in: sent 1", "@Desk check-in: joined 1"]
    assert "regretted" not in (peer.mail / f"sessions/{US}/notes.md").read_text()


def test_attachments_cross_a_vault_both_ways(lead, peer, home):
    open_gate(lead)
    picture = random.Random(1).randbytes(2 << 20)
    lead.cli(
        "send",
        "--to",
        PEER,
        "--subject",
        "Look",
        "--body",
        "Here.",
        "--attach",
        put(home, "a.png", picture),
    )
    peer.pull()
    peer.push({f"mailroom/{US}/001-back.eml": letter_with({"b.png": picture[::-1]})})
    lead.cli("flush")
    peer.pull()
    data = (peer.mail / "mailroom" / PEER / "001-look.eml").read_bytes()
    (part,) = email.message_from_bytes(data, policy=email.policy.default).iter_attachments()
    assert (part.get_filename(), part.get_content()) == ("a.png", picture)
    lead.cli("save", lead.inbox()[0], "--out", home)
    assert (home / "b.png").read_bytes() == picture[::-1]
