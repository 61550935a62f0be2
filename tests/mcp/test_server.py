"""The MCP server, through the SDK's own client."""

import json
import os
from contextlib import asynccontextmanager
from typing import get_args

import pytest
import trio
from mcp import Client, StdioServerParameters

from pibmo_relay import Draft
from pibmo_relay.mailbox.views import FOLDERS
from pibmo_relay.mcp import tools
from pibmo_relay.mcp.server import open_server
from pibmo_relay.model.message import PRIORITIES, TYPES
from tests.install.project import Project
from tests.support import cli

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
    app.install("--members", "lead=.,analyst", "--agents", "claude")
    registered = app.json(".mcp.json")["mcpServers"]["mail"]
    server = StdioServerParameters(**registered, cwd=app / "src", env=dict(os.environ))

    async with Client(server, mode=mode) as client:
        listed = (await client.list_tools()).tools
        assert len(listed) <= 8
        assert all(
            tool.description and "role" not in tool.input_schema["properties"] for tool in listed
        )
        app.install("--role", "analyst")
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
        assert "Could not fetch" in (await call("list"))["notices"][0]
