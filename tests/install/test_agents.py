"""The real Claude Code, Codex and Gemini CLI, with a stand-in for the model.

They call their makers by default, so `nox -s agents` runs this with only loopback.
"""

import json
import socket
import threading

import pytest

from tests.install.model import Model
from tests.support import Member, git, run

pytestmark = pytest.mark.agents

# The flag stands in for trusting the hooks by hand, with /hooks.
CODEX = ("codex", "--dangerously-bypass-hook-trust")
COMMANDS = {
    "claude": ("claude", "--allowedTools=mcp__mail,Write", "-p", "Go"),
    "codex": ("codex", "exec", *CODEX[1:], "Go"),
    "gemini": ("gemini", "--model=gemini-2.5-flash", "--approval-mode=auto_edit", "-p", "Go"),
}
TOOLS = {"claude": "mcp__mail__{}", "codex": "mcp__mail.{}", "gemini": "mcp_mail_{}"}
HOSTS = pytest.mark.parametrize("host", COMMANDS)


@pytest.fixture
def model(app, team, home, monkeypatch):
    """The model of all three hosts, which are set up in `app` as lead."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    app.write({".gemini/settings.json": '{\n  // Ours.\n  "ui": {} /* Too. */\n}\n'})
    options = ("--agents", "claude,codex,gemini", "--remote-url", team.remote, "--wake")
    app.install("--members", "lead=.,analyst", *options)
    gemini = (app / ".gemini/settings.json").read_text()
    app.write({".gemini/settings.json": gemini.replace('"env"', '"trust": true, "env"')})
    app.commit()
    with Model() as model:
        settings = {
            ".codex/config.toml": 'model = "gpt-5.5"\nmodel_provider = "stand-in"\n'
            f'[model_providers.stand-in]\nname = "stand-in"\nbase_url = "{model.url}/v1"\n'
            f'[projects."{app.root}"]\ntrust_level = "trusted"\n',
            ".gemini/settings.json": '{"security": {"auth": {"selectedType": "gemini-api-key"}}}',
            ".gemini/trustedFolders.json": json.dumps({str(app.root): "TRUST_FOLDER"}),
        }
        for name, text in settings.items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_text(text)
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
            monkeypatch.setenv(name, model.url)
        for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
            monkeypatch.setenv(name, "stand-in")
        monkeypatch.setenv("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        threading.Thread(target=model.serve_forever, daemon=True).start()
        yield model
        model.shutdown()


def send(host, subject):
    return TOOLS[host].format("send"), {"to": ["analyst"], "subject": subject, "body": "b"}


@HOSTS
def test_an_agent_hears_of_mail_reads_it_and_sends(app, team, model, host):
    team.analyst.send("lead", "Announced", "The body.")
    model.calls = [(TOOLS[host].format("read"), {}), send(host, "Answered")]

    run(*COMMANDS[host], cwd=app.root)

    assert (model.heard("Announced"), model.heard("The body.")) == (True, True)
    assert [item.message.subject for item in team.analyst.do("list").messages] == ["Answered"]
    assert Member(app.store, "lead").inbox(unread=True) == []


@HOSTS
@pytest.mark.parametrize("broken", ["wrapper", "python"])
def test_a_broken_set_up_is_said_and_stops_nothing(app, model, host, broken):
    if broken == "wrapper":
        git(app.root, "rm", "-r", "tools")
    else:
        app.write({".relay/python": "#!/gone/python\n"})
        (app / ".relay/python").chmod(0o755)
        app.write({".relay/config.env": f"RELAY_STORE_DIR=/s\nRELAY_BIN={app / '.relay/python'}"})
    model.calls = [write(host, app / "new.txt")]

    run(*COMMANDS[host], cwd=app.root)

    assert model.heard("Run pibmo-relay-install")
    assert (app / "new.txt").exists()


def write(host, path):
    if host == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path.name}\n+x\n*** End Patch\n"
    name = "Write" if host == "claude" else "write_file"
    return name, {"file_path": str(path), "content": "x"}


@HOSTS
def test_an_edit_of_a_path_that_another_holds_is_stopped(app, team, model, host):
    app.mail("--role", "analyst", "reserve", "held.txt")
    model.calls = [write(host, app / "held.txt"), write(host, app / "free.txt")]

    run(*COMMANDS[host], cwd=app.root)

    assert sorted(path.name for path in app.root.glob("*.txt")) == ["free.txt"]


@pytest.mark.parametrize("host", ["codex", "gemini"])
@pytest.mark.parametrize("agent", ["/run/agent.sock", None])
def test_the_server_is_given_the_ssh_agent(app, team, model, home, host, agent):
    seen = home / "seen"
    team.hook("pre-receive", f'echo "$SSH_AUTH_SOCK" >>{seen}')
    model.calls = [send(host, "Pushed")]

    run(*COMMANDS[host], cwd=app.root, env={"SSH_AUTH_SOCK": agent} if agent else {})

    assert set(seen.read_text().splitlines()) == {agent or ""}


@pytest.mark.parametrize(
    "command", [("claude", "Go"), (*CODEX, "--model=gpt-6-sol", "Go")], ids=["claude", "codex"]
)
def test_mail_wakes_an_idle_agent(app, team, model, home, command):
    # What Claude Code would ask about on its first start.
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["stand-in"]},
        "projects": {str(app.root): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(answers))
    app.write({".claude/settings.local.json": '{"enableAllProjectMcpServers": true}'})
    tmux = ("tmux", "-S", home / "tmux")
    run(*tmux, "new", "-d", *command, cwd=app.root)
    try:
        run("sh", "-c", "until ls .git/relay/hooks/*.watch; do sleep 0.2; done", cwd=app.store)
        assert not model.heard("There is mail")
        team.analyst.send("lead")
        with model.asked:
            assert model.asked.wait_for(lambda: model.heard("There is mail for lead"), 90)
    finally:
        print(run(*tmux, "capture-pane", "-p").stdout)
        run(*tmux, "kill-server")


def test_codex_in_a_linked_worktree_outlasts_an_uninstall_in_the_main_one(app, model):
    tree = app.worktree("app-analyst")
    app.mail("send", "--to", "analyst", "--subject", "Announced", "--body", "b")
    app.install("--uninstall")

    run(*COMMANDS["codex"], cwd=tree)

    assert model.heard("Announced")
