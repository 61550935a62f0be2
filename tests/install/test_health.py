import json

from pibmo_relay.install.health import problems
from tests.support import roster_of


def found(app, store=None, **settings):
    return [p for p, _ in problems(app.root, store or app.store, roster_of("lead", **settings))]


def test_nothing_is_said_where_nothing_was_installed(app, home):
    assert found(app) == []
    assert problems(home, app.store, roster_of("lead")) == []


def test_each_fault_is_named_and_the_installer_mends_them_all(installed):
    assert found(installed) == []
    settings = installed.json(".claude/settings.json")
    del settings["hooks"]["Stop"]
    config = f'RELAY_STORE_DIR="{installed.store}"\nRELAY_BIN="/gone"\n'
    installed.write({".claude/settings.json": json.dumps(settings), ".relay/config.env": config})
    (installed / "tools/mail.sh").chmod(0o644)
    (installed / "tools/mail-session-start.sh").unlink()

    assert found(installed) == [
        f"RELAY_BIN in {installed / '.relay/config.env'} is not a program: '/gone'.",
        "tools/mail.sh is not executable.",
        "tools/mail-session-start.sh is missing.",
        ".claude/settings.json lacks part of the mail set-up.",
    ]
    installed.install()
    assert found(installed) == []


def test_a_server_that_cannot_start_is_noticed(installed, home, monkeypatch):
    (home / "mcp.py").write_text("raise ImportError('a half-made upgrade')")
    monkeypatch.setenv("PYTHONPATH", str(home))
    (problem,) = found(installed)
    assert problem.startswith("The MCP server cannot start")


def test_a_fresh_clone_a_rename_and_broken_settings_are_noticed(installed):
    assert "tools/crew.sh is missing." in found(installed, instance_name="crew")
    (installed / ".relay/config.env").unlink()
    installed.write({".mcp.json": "{"})
    missing, broken = found(installed)
    assert missing.endswith("config.env is missing.")
    assert broken.startswith(".mcp.json: line 1")


def test_another_store_is_a_problem_only_when_it_was_inherited(installed, team, monkeypatch):
    assert found(installed, team.lead.store) == []
    monkeypatch.setenv("RELAY_STORE_DIR", str(team.lead.store))
    (problem,) = found(installed, team.lead.store)
    assert problem.startswith("RELAY_STORE_DIR makes")
