"""The generated scripts, and config.env as both a shell and `locate` read it."""

import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibmo_relay.install.machine import quote
from pibmo_relay.locate import find_store, parse_config
from pibmo_relay.model.errors import RelayError
from tests.install.project import Project, context, fire
from tests.support import cli, run


def sourced(text):
    return run("sh", "-c", f'{text}\nprintf %s "$A"').stdout


def test_a_path_full_of_shell_syntax_stays_text(tmp_path):
    app = Project(tmp_path / """my "dir" $HOME's `touch ran` $(touch ran) #é\\""" / "app")
    app.install("--members", "lead=.,analyst", "--agents", "claude,gemini")
    app.member("analyst").send("lead", "Found")

    assert cli("who", "--json", cwd=app.root).json["store"] == str(app.store)
    for host in ("claude", "gemini"):
        assert "Found" in context(fire(app.root, host, "SessionStart"))
    assert not list(tmp_path.rglob("ran"))


def test_the_wrapper_finds_the_store_from_anywhere(installed, home):
    tree = installed.worktree("new-tree")
    (home / "m").symlink_to(os.path.relpath(tree / "tools/mail.sh", home))
    for command, cwd in [
        (["./mail.sh"], tree / "tools"),
        (["sh", "mail.sh"], installed / "tools"),
        (["bash", "tools/mail.sh"], tree),
        (["env", "-i", tree / "tools/mail.sh"], home),
        (["./m"], home),
    ]:
        assert run(*command, "who", "--json", cwd=cwd).json["store"] == str(installed.store)


def test_an_exported_store_wins_and_exit_codes_pass_through(installed, team):
    env = {"RELAY_STORE_DIR": team.lead.store}
    assert installed.mail("who", "--json", env=env).json["store"] == str(team.lead.store)
    installed.mail("wait", "--timeout", "0", expect=124)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff# Saved on Windows\r\n\r\nRELAY_STORE_DIR="{}"\r\n',
        "export RELAY_STORE_DIR=../app-mail",
    ],
)
def test_config_env_as_people_save_it(installed, monkeypatch, text):
    installed.write({".relay/config.env": text.format(installed.store)})
    monkeypatch.chdir(installed / "tools")
    assert find_store() == str(installed.store)
    ran = installed.mail("who", "--json", cwd=installed / "tools")
    assert (ran.json["store"], ran.stderr) == (str(installed.store), "")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "No store is set here"),
        ('RELAY_STORE_DIR="/unclosed\n', "not valid shell"),
        ("RELAY_STORE_DIR=/two words\n", "not valid shell"),
        (
            "RELAY_STORE_DIR=/store\nRELAY_BIN=/gone\nPATH=/gone\n",
            "neither at RELAY_BIN nor on PATH",
        ),
    ],
)
def test_a_broken_set_up_fails_a_command_but_only_warns_a_session(installed, config, cause):
    (installed / ".relay/config.env").unlink()
    if config:
        installed.write({".relay/config.env": config})
    assert cause in installed.mail("list", expect=1).stderr
    assert cause in fire(installed.root, "claude", "SessionStart")["systemMessage"]
    assert cause in fire(installed.root, "claude", "UserPromptSubmit")["systemMessage"]
    assert fire(installed.root, "claude", "PostToolUse") is None


def test_an_accented_store_is_found_in_an_ascii_locale(tmp_path):
    app = Project(tmp_path / "app")
    app.install("--members", "lead=.", "--store", "../Zoë")
    env = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    find = "import os, pibmo_relay.locate as l; os.write(1, os.fsencode(l.find_store()))"
    assert run(sys.executable, "-c", find, cwd=app.root, env=env).stdout == str(tmp_path / "Zoë")


@settings(max_examples=40)
@given(st.text(" '\"$`\\!#~*;(){}=/aé", min_size=1))
def test_any_path_reads_back_the_same_in_both(path):
    line = f"A={quote(path)}"
    assert sourced(line) == parse_config(line, "config.env")["A"] == path


@pytest.mark.parametrize(
    "text",
    [
        'A="$HOME/x y" # where',
        "A=~/mail",
        'A="~/mail"',
        "B=/srv\nexport A=${B}/a#b",
        r'A="a\$b\c\\"' + r"\ '$d\'",
        "  A=1\n\n# A=2\nA=$UNSET",
    ],
)
def test_a_line_written_by_hand_reads_the_same_in_both(text):
    assert parse_config(text, "config.env")["A"] == sourced(text)


@pytest.mark.parametrize("line", ["A=$(pwd)", "A=`pwd`", "A = b", "A=a b", "A=${B:-c}", "A=a;b"])
def test_more_than_an_assignment_is_refused_by_line(line):
    with pytest.raises(RelayError, match=r"config\.env, line 2"):
        parse_config(f"# settings\n{line}\n", "config.env")


@pytest.mark.shell
def test_the_generated_scripts_pass_shellcheck(installed):
    run("shellcheck", installed / "tools/mail.sh", installed / "tools/mail-session-start.sh")
