"""The MCP server, through the SDK's own client."""

import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager
from typing import get_args

import pytest
import trio
import trio.testing
from mcp import Client, StdioServerParameters

from pibmo_relay import Draft
from pibmo_relay.mailbox.views import FOLDERS
from pibmo_relay.mcp import tools
from pibmo_relay.mcp.server import open_server
from pibmo_relay.model.message import PRIORITIES, TYPES
from pibmo_relay.store.changes import OpenGate
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync import watcher
from tests.install.project import Project
from tests.support import BIN, cli, git

HOST_LIMIT = 25_000


def caller(client):
    async def call(tool, *, error=False, **arguments):
        result = await client.call_tool(tool, arguments)
        (content,) = result.content
        assert result.is_error == error, content.text
        assert len(content.text.encode()) < HOST_LIMIT
        assert len(content.text.splitlines()) == 1
        assert json.loads(content.text) == result.structured_content
        return result.structured_content

    return call


@asynccontextmanager
async def connected(member):
    async with open_server(member.store, member.role) as server, Client(server) as client:
        yield caller(client)


@pytest.fixture
def lead(team):
    return team.member("lead", "shared", remote=False)


@pytest.fixture
def analyst(team):
    return team.member("analyst", "shared", remote=False)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_registered_command_serves_stdio_as_a_role_that_stays_fixed(tmp_path, mode):
    app = Project(tmp_path / "app", {"src/main.c": ""})
    app.set_up()
    registered = app.json(".mcp.json")["mcpServers"]["mail"]
    server = StdioServerParameters(**registered, cwd=app / "src", env=dict(os.environ))

    async with Client(server, mode=mode) as client:
        listed = (await client.list_tools()).tools
        assert len(listed) <= 11
        assert sum(len(tool.model_dump_json(exclude_none=True)) for tool in listed) <= 8000
        assert all(
            tool.description and "role" not in tool.input_schema["properties"] for tool in listed
        )
        app.write({".relay/role": "analyst\n"})
        sent = await caller(client)("send", to=["analyst"], subject="Hello", body="b")

    assert sent["from"] == "lead"
    assert app.mail("list", "--json").json["messages"][0]["id"] == sent["id"]


def test_without_a_role_the_server_says_so_and_does_not_start(lead):
    ran = cli("--store", lead.store, "mcp", expect=1)
    assert (ran.stdout, "Cannot tell which member" in ran.stderr) == ("", True)


def test_the_schemas_offer_what_the_model_takes():
    offered = [get_args(kind) for kind in (tools.Type, tools.Priority, tools.Folder)]
    assert offered == [TYPES, PRIORITIES, FOLDERS]


async def test_a_question_is_asked_and_answered_across_clones(team):
    async with connected(team.lead) as lead, connected(team.analyst) as analyst:

        async def answer():
            (question,) = (await analyst("wait"))["messages"]
            assert (question["type"], question["read"]) == ("request", False)
            await analyst("reply", id=question["id"][:8], body="Yes.")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer)
            asked = await lead("send", to=["analyst"], subject="Ready?", body="b", wait=30)

        assert (asked["delivery"], asked["reply"]["body"]) == ("pushed", "Yes.")
        (receipt,) = (await lead("status", id=asked["id"]))["recipients"]
        assert receipt["state"] == "answered"
        assert (await lead("status"))["unread"] == 0


async def test_a_long_wait_is_cut_short_and_says_how_to_resume(lead, analyst, monkeypatch):
    monkeypatch.setattr(tools, "MAX_WAIT", 0.05)
    async with connected(lead) as call:
        asked = await call("send", to=["analyst"], subject="Ready?", body="b", wait=3600)
        assert asked["timed_out"]
        assert asked["id"] in asked["next"]
        assert (await call("wait", timeout=3600))["timed_out"]
        assert [m["id"] for m in (await call("status"))["unanswered"]] == [asked["id"]]
        analyst.do("reply", asked["id"], body="Late.")
        assert (await call("wait", reply_to=asked["id"]))["total"] == 1


async def test_list_search_thread_and_archive(lead, analyst):
    async with connected(lead) as sender, connected(analyst) as call:
        news = {"subject": "Release", "body": "Shipping Tuesday.", "broadcast": True, "key": "k"}
        first = await sender("send", **news)
        assert (await sender("send", **news))["id"] == first["id"]
        assert first["to"] == ["analyst", "builder"]
        second = await call("reply", id=first["id"], body="Noted.", all=True)

        thread = await call("read", id=second["id"], thread=True)
        assert [m["body"] for m in thread["messages"]] == ["Shipping Tuesday.", "Noted."]
        (found,) = (await call("search", words="tuesday", sender="lead"))["messages"]
        assert (found["id"], found["snippet"]) == (first["id"], "Shipping Tuesday.")
        assert (await call("search", words="tuesday", until="2001-01-01"))["total"] == 0
        await call("archive", ids=[first["id"]])
        assert [(await call("list", folder=name))["total"] for name in FOLDERS] == [0, 1, 1]


@pytest.mark.parametrize(
    "body", ["null", '{"a": [1]}', "`x` $(y)\r\n---\nfrom: z\x1b[0m\u2028\x85"]
)
async def test_text_comes_back_unchanged(lead, analyst, body):
    async with connected(lead) as sender, connected(analyst) as call:
        sent = await sender("send", to=["analyst"], subject="[1]", body=body)
        read = await call("read", id=sent["id"])
    assert (read["subject"], read["body"]) == ("[1]", body)


async def test_a_long_body_comes_in_pages_and_is_read_only_after_the_last(lead, analyst):
    body = 'é😀"\x01 text\n' * 4000
    sent = lead.send(body=body)
    async with connected(analyst) as call:
        pages = (await call("read"))["messages"]
        while "next_offset" in pages[-1]:
            assert (await call("list", unread=True))["total"] == 1
            pages.append(await call("read", id=sent.id, offset=pages[-1]["next_offset"]))
        assert (await call("list", unread=True))["total"] == 0
    assert len(pages) > 2
    assert "".join(page["body"] for page in pages) == body


async def test_a_flood_is_bounded_and_only_what_was_shown_is_marked(lead, analyst):
    drafts = [Draft(to="analyst", subject="😀" * 998, body=f"word {n}") for n in range(120)]
    lead.do("send_batch", drafts)
    async with connected(analyst) as call:
        for result in (
            await call("list", limit=100),
            await call("search", words="word", limit=100),
        ):
            assert (result["total"], 0 < len(result["messages"]) < 100) == (120, True)
        read = await call("read")
        assert (read["more"], read["messages"][0]["body"]) == (True, "word 0")
        assert (await call("status"))["unread"] == 120 - len(read["messages"])


async def test_a_refusal_is_an_error_result_and_the_server_goes_on(lead):
    before = lead.head
    async with connected(lead) as call:
        for code, tool, arguments in [
            ("unknown_recipient", "send", {"to": ["analsyt"], "subject": "s", "body": "b"}),
            ("empty_body", "send", {"to": ["analyst"], "subject": "s"}),
            ("usage", "send", {"to": ["analyst"], "subject": "s", "broadcast": True}),
            ("usage", "send", {"to": "analyst", "subject": "s", "body": "b", "ccc": "builder"}),
            ("usage", "send", {"to": "analyst", "subject": "s", "body": "b", "wait": True}),
            ("usage", "send", {"to": "analyst", "subject": "s", "body": "b", "allow_secret": True}),
            ("usage", "send", {"to": "analyst", "body": "b"}),
            ("usage", "list", {"limit": 0}),
            ("usage", "lsit", {}),
            ("not_found", "read", {"id": "abc"}),
            ("bad_date", "search", {"words": "x", "since": "yesterday"}),
        ]:
            assert (await call(tool, error=True, **arguments))["error"]["code"] == code
    assert lead.head == before


async def test_a_lost_remote_shows_in_the_results(team):
    async with connected(team.lead) as call:
        team.remote.rename(team.root / "moved")
        sent = await call("send", to=["analyst"], subject="s", body="b")
        assert (sent["delivery"], bool(sent["reason"])) == ("queued", True)
        results = []

        async def look():
            results.append(await call("list"))

        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(look)
    assert [r["notices"] for r in results] == [[r["stale"]] for r in results]


@pytest.mark.parametrize("to", ["analyst", ["analyst"], '["analyst"]'])
async def test_one_recipient_needs_no_list(lead, to):
    async with connected(lead) as call:
        assert (await call("send", to=to, subject="s", body="b"))["to"] == ["analyst"]


async def test_a_long_message_blocks_no_other(lead, analyst):
    long = lead.send(body="x" * 50_000, priority="urgent").id
    ids = [lead.send(priority=priority).id for priority in ("low", "high")]
    async with connected(analyst) as call:
        read = await call("read")
    assert [message["id"] for message in read["messages"]] == ids[::-1]
    assert (read["more"], read["remaining"], read["too_long"][0]["id"]) == (True, 1, long)


async def test_a_cancelled_read_marks_nothing(lead, analyst, monkeypatch):
    sent = lead.send().id
    waiting = trio.Event()
    async with open_server(analyst.store, "analyst") as server:
        commit = server.relay.replica.commit

        async def announced(plan):
            waiting.set()
            return await commit(plan)

        monkeypatch.setattr(server.relay.replica, "commit", announced)
        with FileLock(analyst.store / ".git/relay/commit.lock").held(5):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(server.call_tool, "read", {"id": sent})
                await waiting.wait()
                await trio.testing.wait_all_tasks_blocked()
                nursery.cancel_scope.cancel()
    assert analyst.inbox(unread=True) == [sent]


async def test_a_question_and_its_answer_cost_three_pushes(team):
    members, log = (team.lead, team.analyst), team.root / "pushes"
    team.hook("post-receive", f"echo >> '{log}'")
    async with connected(members[0]) as lead, connected(members[1]) as analyst:
        asked = await lead("send", to="analyst", subject="Ready?", body="b", type="request")
        await analyst("read")
        answer = await analyst("reply", id=asked["id"], body="Yes.")
        await lead("read", id=answer["id"])
        assert log.read_text().count("\n") == 2
    assert log.read_text().count("\n") == 3
    assert team.analyst.do("track", answer["id"]).receipts[0].state == "read"


async def test_a_running_server_delivers_its_queue(team, monkeypatch):
    monkeypatch.setattr(watcher, "_LOOK_EVERY", 0.02)
    sent = team.lead.send(queue=True)
    async with connected(team.lead):
        with trio.fail_after(60):
            while team.mail() != [sent.id]:
                await trio.sleep(0.05)


def test_a_server_that_is_told_to_stop_pushes_first(team):
    sent = team.lead.send(queue=True)
    command = [BIN / "pibmo-relay", "--store", team.lead.store, "--role", "lead", "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        server.stdout.readline()
        server.terminate()
        assert server.wait(60) == -signal.SIGTERM
    assert team.mail() == [sent.id]


async def test_files_are_attached_and_saved_only_inside_the_checkout(lead, home, monkeypatch):
    async with lead.open() as relay:
        await relay.replica.commit(lambda tx: tx.apply([OpenGate()]))
    git(home, "init", "app")
    app = home / "app"
    (home / "private").write_text("Not for the team.")
    (app / "out").symlink_to(home)
    (app / "fix.diff").write_bytes(b"\xff\x00")
    os.mkfifo(app / "pipe")
    monkeypatch.chdir(app)
    mail = {"to": "lead", "subject": "s", "body": "b"}
    async with connected(lead) as call:
        for path in (
            "../private",
            str(home / "private"),
            "out/private",
            ".git/config",
            "pipe",
            ".",
        ):
            refusal = await call("send", **mail, attach=path, error=True)
            assert refusal["error"]["code"] in ("bad_path", "bad_file")
        sent = await call("send", **mail, attach=["fix.diff"])
        for folder in ("..", "out", "out/new", ".git/hooks", ".claude"):
            refusal = await call("read", id=sent["id"], save_to=folder, error=True)
            assert refusal["error"]["code"] == "bad_path"
        saved = await call("read", id=sent["id"], save_to="mail/in")
    assert saved["files"][0]["path"] == str(app / "mail/in/fix.diff")
    assert (app / "mail/in/fix.diff").read_bytes() == b"\xff\x00"
    assert sorted(os.listdir(home)) == ["app", "private"]
