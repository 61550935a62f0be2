"""Requests and leases through the real command, the MCP server and the page's own examples."""

import json
import subprocess
import sys

from tests.mcp.test_server import connected
from tests.support import BIN, git, run
from tests.test_docs import blocks


def test_a_task_goes_round_by_command_with_the_documented_exits(desk):
    lead, ann, bob = desk.lead, desk.ann, desk.bob
    words = ("--subject", "Port \x1b[2J", "--body", "Go.", "--json")
    task = lead.cli("send", "--any", "--to", "@builders", *words).json
    assert (task["type"], task["task"], task["to"]) == ("request", True, ["ann", "bob", "cat"])
    assert "1s to 24h" in ann.cli("take", "--for", "soon", expect=1).stderr
    taken = ann.cli("take", "--json").json
    assert (taken["id"], taken["body"], taken["lease"]["generation"]) == (task["id"], "Go.", 1)
    refused = bob.cli("take", task["id"], "--json", expect=3).json["error"]
    assert (refused["holder"], refused["until"]) == ("ann", taken["lease"]["until"])
    assert [held["id"] for held in ann.cli("status", "--json").json["holding"]] == [task["id"]]
    shown = lead.cli("status", "--team").stdout
    assert "taken by ann" in shown
    assert "\x1b" not in shown


def test_a_claim_with_no_verdict_exits_75(team):
    bob = team.bob
    team.remote.rename(team.root / "gone")
    assert "no verdict" in bob.cli("reserve", "a", "--timeout", "0.2", expect=75).stderr


def test_watch_prints_json_lines_as_they_come(desk, post):
    command = [BIN / "pibmo-relay", "--store", desk.lead.store, "watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        try:
            assert b"Watching" in watch.stderr.readline()
            task = post()
            assert json.loads(watch.stdout.readline())["message"]["id"] == task
            desk.ann.do("take", duration=1)
            events = [json.loads(watch.stdout.readline())["event"] for _ in range(2)]
            assert events == ["taken", "expired"]
        finally:
            watch.terminate()
        assert watch.stderr.read() == b""


def test_the_pages_commit_hook_refuses_only_a_held_path(desk, tmp_path):
    product = tmp_path / "product"
    product.mkdir()
    git(product, "init")
    hook = product / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(next(text for text in blocks("docs/work.md", "sh") if text.startswith("#!")))
    hook.chmod(0o755)
    desk.ann.do("reserve", "-a b", root=product)
    (product / "-a b").write_text("x")
    git(product, "add", ".")

    def commit(role, store=desk.ann.store, expect=0):
        env = {"RELAY_STORE_DIR": store, "RELAY_ROLE": role}
        git(product, "commit", "--allow-empty", "-m", "x", env=env, expect=expect)

    commit("bob", expect=1)
    commit("ann")
    commit("bob")
    commit("bob", tmp_path / "no store")


def test_the_pages_worker_runs(desk, post):
    task = post()
    (program,) = blocks("docs/work.md", "python")
    quick = program.replace("wait=60", "wait=0")
    ran = run(sys.executable, "-c", quick, env={"RELAY_STORE_DIR": desk.ann.store})
    assert ran.stdout == "Nothing is left.\n"
    assert desk.lead.do("track", task).state == "answered"


async def test_an_agent_can_do_it_all_over_mcp(desk):
    async with connected(desk.lead) as lead, connected(desk.ann) as ann, connected(desk.bob) as bob:
        task = (await lead("send", to="@builders", subject="s", body="é" * 30_000, any=True))["id"]
        assert [one["id"] for one in (await bob("status"))["owed"]] == [task]
        taken = await ann("take")
        assert (taken["lease"]["holder"], "next_offset" in taken) == ("ann", True)
        assert (await bob("take", id=task, error=True))["error"]["holder"] == "ann"

        paths = [f"{'d' * 200}/{'e' * 200}/{n}" for n in range(100)]
        assert (await ann("reserve", paths=paths))["lease"]["paths_total"] == 100
        assert len((await ann("status"))["holding"]) == 2
        assert len((await lead("status", team=True))["members"]) == 4
        await ann("release", targets="d" * 200)

        asked = await ann("reply", id=task, body="Which?", wait=0.01)
        assert (asked["type"], asked["timed_out"]) == ("request", True)
        assert (await lead("list", open=True))["messages"][0]["id"] == asked["id"]
        assert (await lead("reply", id=task, type="cancel"))["ids"] == [task]
        status = await ann("status")
        assert status["holding"] == []
        assert "cancelled" in " ".join(status["notices"])
