"""The registered commands, run as hosts run them, on set-ups that are broken or unusual."""

import json
import tomllib

import pytest

from pibmo_relay.install.hosts import HOSTS
from tests.install.project import commands, context, fire
from tests.support import git, run


@pytest.fixture
def everywhere(app):
    app.set_up("claude,codex,gemini", wake=True)
    app.commit()
    return app


def broken_python(app):
    app.write({".relay/python": "#!/bin/sh\necho 'cannot open file' >&2; exit 2\n"})
    (app / ".relay/python").chmod(0o755)
    app.write(
        {".relay/config.env": f"RELAY_STORE_DIR={app.store}\nRELAY_BIN={app / '.relay/python'}"}
    )


BREAKAGES = {
    "no wrapper": lambda app: git(app.root, "rm", "-r", "tools"),
    "not executable": lambda app: (app / "tools/mail.sh").chmod(0o644),
    "merge conflict": lambda app: app.write({"tools/mail.sh": "#!/bin/sh\n<<<<<<< ours\n"}),
    "broken python": broken_python,
}


@pytest.mark.parametrize("breakage", BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_set_up_is_said_and_neither_blocks_nor_wakes(everywhere, breakage):
    breakage(everywhere)
    for host in HOSTS.values():
        for hook, event in host.events.items():
            usual, *idle = commands(everywhere.root, host.name, event)
            said, *waking = (
                run("sh", "-c", command, cwd=everywhere.root, input="{}").stdout
                for command in (usual, *idle)
            )
            assert waking == ([""] if hook == "stop" and host.background else [])
            if hook in ("edit", "tool"):
                assert said == ""
                continue
            answer = json.loads(said)
            assert "pibmo-relay-install" in answer["systemMessage"]
            assert "decision" not in answer
            assert hook != "start" or context(answer) == answer["systemMessage"]


def test_claudes_hooks_work_for_a_host_that_sets_no_variable(installed):
    installed.member("analyst").send("lead", "Found")
    options = {"cwd": installed / "tools", "env": {"CLAUDE_PROJECT_DIR": ""}}
    assert "Found" in context(fire(installed.root, "claude", "SessionStart", **options))


def test_the_scripts_run_in_a_checkout_made_with_autocrlf(installed):
    git(installed.root, "config", "core.autocrlf", "true")
    tree = installed.worktree("app-analyst")
    assert b"\r\n" in (tree / "README").read_bytes()
    installed.member("lead").send(subject="Found")
    assert "Found" in context(fire(tree, "claude", "SessionStart"))
    assert installed.install("--repo", tree, "--json").json["files"] == []


def test_entries_of_the_first_release_are_brought_up_to_date(app):
    stop = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/tools/mail.sh hook stop'}
    args = ["-c", 'exec "$(git rev-parse --show-toplevel)"/tools/mail.sh mcp']
    server = {"command": "sh", "args": args, "env": {"MINE": "1"}}
    app.write(
        {
            ".claude/settings.json": json.dumps({"hooks": {"Stop": [{"hooks": [stop]}]}}),
            ".gemini/settings.json": json.dumps({"mcpServers": {"mail": server}}),
            ".codex/config.toml": f'[mcp_servers.mail]\ncommand="sh"\nargs={json.dumps(args)}\n',
        }
    )

    assert "without asking" in app.install("--members", "lead").stderr

    (command,) = commands(app.root, "claude", "Stop")
    assert "|| echo" in command
    passed = app.json(".gemini/settings.json")["mcpServers"]["mail"]["env"]
    assert passed == {"MINE": "1", "SSH_AUTH_SOCK": "$SSH_AUTH_SOCK"}
    codex = (app / ".codex/config.toml").read_text()
    assert tomllib.loads(codex)["mcp_servers"]["mail"]["default_tools_approval_mode"] == "approve"

    app.write({".codex/config.toml": codex.replace('"approve"', '"prompt"')})
    again = app.install("--json")
    assert (again.json["files"], again.stderr) == ([], "")


def test_the_guide_stays_under_two_kilobytes(installed):
    assert len((installed / "CLAUDE.md").read_bytes()) < 2000
