"""What the installer does to a repo that already has things in it."""

import json
import tomllib

import pytest

from pibmo_relay.install import machine, product
from pibmo_relay.install.hosts import HOSTS
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.install.repo import find_repo
from pibmo_relay.model.errors import RelayError
from tests.install.project import HOOK_FILES, Project, commands
from tests.support import cli, git

THEIR_HOOK = '"$CLAUDE_PROJECT_DIR"/tools/lint-session-start.sh'
THEIR_SETTINGS = {
    "permissions": {"allow": ["Bash(make:*)"], "note": "Zoë's"},
    "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": THEIR_HOOK}]}]},
}
LIVED_IN = {
    ".gitignore": "build/\n",
    ".claude/settings.json": json.dumps(THEIR_SETTINGS, indent=4, ensure_ascii=False) + "\n",
    ".mcp.json": json.dumps({"mcpServers": {"db": {"command": "db"}}}, indent="\t") + "\n",
    ".codex/config.toml": '# Ours.\nmodel = "m"  # why\n\n[mcp_servers.db]\ncommand = "db"\n',
    ".gemini/settings.json": '\ufeff// Mine.\r\n{\r\n  "theme": "dark" // at night\r\n}\r\n',
    "AGENTS.md": "# Rules\r\n\r\nBe brief.\r\n",
    "tools/lint-session-start.sh": "#!/bin/sh\n",
}


def set_up(app, instance="mail", agents=tuple(HOSTS)):
    plan = FilePlan(app.root)
    product.add(plan, instance, [HOSTS[name] for name in agents])
    machine.set_store(plan, find_repo(app.root), app.store)
    plan.apply()
    return plan


def take_down(app):
    plan = FilePlan(app.root)
    for part in (product, machine):
        part.remove(plan, find_repo(app.root), ["mail", "crew"])
    plan.apply()
    return plan


def test_install_merges_twice_is_no_diff_and_uninstall_restores_every_byte(tmp_path):
    app = Project(tmp_path / "app", LIVED_IN)
    before = app.files()

    assert app.install("--members", "lead,analyst", "--json").json["agents"] == [*HOSTS]

    assert app.json(".claude/settings.json")["permissions"] == THEIR_SETTINGS["permissions"]
    assert commands(app.root, "claude", "SessionStart")[0] == THEIR_HOOK
    assert list(app.json(".mcp.json")["mcpServers"]) == ["db", "mail"]
    codex = tomllib.loads((app / ".codex/config.toml").read_text())
    assert (codex["model"], list(codex["mcp_servers"])) == ("m", ["db", "mail"])
    assert b"untrusted input" in (agents := (app / "AGENTS.md").read_bytes())
    assert agents.count(b"\n") == agents.count(b"\r\n")
    once = app.files()
    with_paths = sorted(name for name, data in once.items() if str(tmp_path).encode() in data)
    assert with_paths == [".relay/config.env", ".relay/location"]

    again = app.install("--members", "lead,analyst", "--json").json
    assert (again["action"], again["files"], app.files()) == ("unchanged", [], once)

    app.member("lead").send(subject="Kept")
    app.install("--uninstall", "--dry-run")
    assert app.files() == once
    assert str(app.store) in app.install("--uninstall").stdout
    assert app.files() == before
    assert "Kept" in cli("--store", app.store, "--role", "analyst", "list").stdout


def test_renaming_the_instance_leaves_one_of_everything(installed):
    settings = installed.json(".claude/settings.json")
    settings["hooks"]["Stop"][0]["hooks"][0]["timeout"] = 99
    installed.write({".claude/settings.json": json.dumps(settings)})
    set_up(installed)

    installed.install("--instance", "crew", "--agents", "none")

    files = installed.files()
    assert sorted(name for name in files if name.startswith("tools")) == [
        "tools/.gitattributes",
        "tools/crew-session-start.sh",
        "tools/crew.sh",
    ]
    assert not [name for name, data in files.items() if b"/mail" in data]
    for host in HOSTS.values():
        assert [len(commands(installed.root, host.name, e)) for e in host.events.values()] == [
            1
        ] * 5
    assert installed.json(".claude/settings.json")["hooks"]["Stop"][0]["hooks"][0]["timeout"] == 99
    assert list(installed.json(".mcp.json")["mcpServers"]) == ["crew"]
    assert files["AGENTS.md"].count(b"## Team mail") == 1


@pytest.mark.parametrize("joining", [False, True])
def test_a_persons_own_script_stops_the_install_before_the_store_is_made(app, team, joining):
    app.write({"tools/mail.sh": "#!/bin/sh\nsendmail\n"})
    before = app.files()
    args = ("--remote-url", team.lead.store) if joining else ("--members", "lead")
    assert "--instance" in app.install(*args, expect=1).stderr
    assert (app.files(), app.store.exists()) == (before, False)


def test_a_refusal_in_the_repo_also_leaves_the_roster_alone(installed):
    installed.write({".mcp.json": "{"})
    installed.install("--members", "lead,analyst,new", expect=1)
    assert "new" not in git(installed.store, "show", "refs/relay/local:team.json")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".claude/settings.json", '{"a": 1,\n"b"}', "line 2"),
        (".claude/settings.json", '{"a": 1, "a": 2}', "'a' appears twice"),
        (".claude/settings.json", "[]", "not a JSON object"),
        (".claude/settings.json", '{"hooks": []}', "'hooks' is not an object"),
        (".claude/settings.json", '{"hooks": {"Stop": {}}}', "Stop are not a list"),
        (".claude/settings.json", "{}".encode("utf-16"), "not UTF-8"),
        (".claude/settings.json", "{\n// mine\n}", "line 2: a comment"),
        (".gemini/settings.json", "{\n/* unclosed\n}", "line 2"),
        (".codex/config.toml", "[unclosed\n", "line 1"),
        (".codex/config.toml", "[t]\na = 1\na = 2\n", "line 3"),
        (".mcp.json", '{"mcpServers": {"mail": {"command": "imap"}}}', "--instance"),
        ("AGENTS.md", "<!-- pibmo-relay:end -->\n", "one pibmo-relay:begin"),
        (".relay/config.env", "OTHER=$(date)\n", "line 1"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(app, name, content, cause):
    app.write({name: content})
    before = app.files()
    with pytest.raises(RelayError, match=cause) as refusal:
        set_up(app)
    assert name in refusal.value.message
    assert app.files() == before


@pytest.mark.parametrize(
    "toml",
    [
        'mcp_servers = { db = { command = "db" } }\n',
        'mcp_servers.db.command = "db"\nmodel = "m"\n',
        '[mcp_servers.db]\ncommand = "db"\n[tui]\nx = 1\n[mcp_servers.web]\nurl = "u"',
        '[mcp_servers]\ndb = { command = "db" }\n',
    ],
)
def test_every_way_to_write_a_toml_table_is_merged_renamed_and_restored(app, toml):
    app.write({".codex/config.toml": toml})
    for instance in ("mail", "crew"):
        set_up(app, instance, ["codex"])
        merged = tomllib.loads((app / ".codex/config.toml").read_text())
        assert f"tools/{instance}.sh mcp" in merged["mcp_servers"].pop(instance)["args"][1]
        assert merged == tomllib.loads(toml) | {"mcp_optional_startup_grace_ms": 10000}
    take_down(app)
    assert tomllib.loads((app / ".codex/config.toml").read_text()) == tomllib.loads(toml)


@pytest.mark.parametrize("content", ["secret.txt", "secret.txt\r\n", "secret.txt\n/.relay\n"])
def test_the_ignore_line_is_added_once_and_breaks_no_other(app, content):
    app.write({".gitignore": content})
    set_up(app)
    set_up(app)
    (app / ".relay/.gitignore").unlink()
    paths = ["secret.txt", ".relay/config.env"]
    assert git(app.root, "check-ignore", *paths).split() == paths
    assert (app / ".gitignore").read_text().count(".relay") == 1


def test_waking_is_asked_for_kept_and_taken_back(installed):
    before = installed.files()
    for args in (["--wake"], ["--wake"], []):
        installed.install(*args)
        _, (idle,) = (g["hooks"] for g in installed.json(HOOK_FILES["claude"])["hooks"]["Stop"])
        assert (idle["command"].endswith("hook idle"), idle["asyncRewake"]) == (True, True)
    installed.install("--no-wake")
    assert installed.files() == before
    assert "`wait`" in installed.install("--wake", "--agents", "gemini", expect=1).stderr


def test_an_edited_script_is_neither_replaced_nor_removed(app):
    set_up(app)
    edited = (app / "tools/mail.sh").read_bytes() + b"# mine\n"
    app.write({"tools/mail.sh": edited})
    with pytest.raises(RelayError, match="has been edited"):
        set_up(app)
    assert "it stays" in take_down(app).notes[0]
    assert (app / "tools/mail.sh").read_bytes() == edited


def test_a_script_that_was_checked_out_with_crlf_and_no_mode_is_mended(app):
    set_up(app)
    script = app / "tools/mail.sh"
    good = script.read_bytes()
    script.write_bytes(good.replace(b"\n", b"\r\n"))
    script.chmod(0o644)
    set_up(app)
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (good, 0o755)


def test_a_hook_registered_by_hand_is_not_doubled_or_lost(app):
    mine = "make warm; tools/mail-session-start.sh"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": mine}]}]}
    app.write({HOOK_FILES["claude"]: json.dumps({"hooks": hooks})})
    set_up(app)
    assert commands(app.root, "claude", "SessionStart") == [mine]
    take_down(app)
    assert app.json(HOOK_FILES["claude"]) == {"hooks": hooks}


def test_a_guide_that_links_to_or_imports_agents_md_shares_its_block(app):
    app.write({"AGENTS.md": "Rules.\n", "GEMINI.md": "@AGENTS.md\n"})
    (app / "CLAUDE.md").symlink_to("AGENTS.md")
    before = app.files()
    set_up(app)
    assert (app / "CLAUDE.md").is_symlink()
    assert (app / "AGENTS.md").read_text().count("## Team mail") == 1
    assert (app / "GEMINI.md").read_text() == "@AGENTS.md\n"
    take_down(app)
    assert app.files() == before


def test_a_link_out_of_the_repo_is_not_written_through(app, home):
    (app / ".claude").symlink_to(home)
    with pytest.raises(RelayError, match="nothing outside the repo"):
        set_up(app)
    assert not (home / "settings.json").exists()


def test_other_settings_in_config_env_survive(app):
    app.write({".relay/config.env": "RELAY_STORE_DIR=/old path\nexport HTTPS_PROXY=proxy\n"})
    set_up(app)
    assert f'RELAY_STORE_DIR="{app.store}"\n' in (app / ".relay/config.env").read_text()
    take_down(app)
    assert (app / ".relay/config.env").read_text() == "export HTTPS_PROXY=proxy\n"
    assert git(app.root, "status", "--porcelain") == ""


def test_settings_that_git_ignores_are_pointed_out(app):
    app.write({".gitignore": ".claude/\n"})
    said = app.install("--members", "lead", "--agents", "claude").stderr
    assert "git ignores .claude/settings.json" in said
