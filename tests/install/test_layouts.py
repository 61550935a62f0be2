"""The right store and the right member, however git's folders are laid out or moved."""

import shutil

import pytest

from pibmo_relay.install.health import problems
from pibmo_relay.locate import caller_at, find_store
from pibmo_relay.model.identity import identify
from tests.install.project import Project
from tests.support import BIN, git, install, roster_of, run


def who(folder, **options):
    """The store and the role, on which the wrapper and the program have to agree."""
    seen = [
        run(command, "who", "--json", cwd=folder, **options).json
        for command in (folder / "tools/mail.sh", BIN / "pibmo-relay")
    ]
    assert seen[0] == seen[1]
    return seen[0]["store"], (seen[0]["identity"] or {}).get("role")


def role_in(folder, roster):
    identity = identify(roster, caller_at(str(folder), {}))
    return identity and identity.role


def bare(name):
    def lay_out(source, top):
        git(top, "clone", "--bare", source, name)
        git(top / name, "worktree", "add", top / "first", "main")
        return top / "first"

    return lay_out


def separate_git_dir(source, top):
    git(top, "clone", "--separate-git-dir", top / "elsewhere", source, "first")
    return top / "first"


def submodule(source, top):
    outer = Project(top / "outer")
    git(outer.root, "-c", "protocol.file.allow=always", "submodule", "add", source, "first")
    return outer / "first"


@pytest.mark.parametrize("lay_out", [bare("x.git"), bare("x/.git"), separate_git_dir, submodule])
def test_a_worktree_added_later_finds_the_store(app, home, tmp_path, lay_out):
    first = lay_out(app.root, home.resolve())
    install("--members", "lead=.,builder", cwd=first)
    git(first, "add", "--all")
    git(first, "commit", "-m", "Set up")
    git(first, "worktree", "add", tmp_path / "builder")

    store = str(home.resolve() / "first-mail")
    assert (who(first), who(tmp_path / "builder")) == ((store, "lead"), (store, "builder"))
    install("--uninstall", cwd=first)
    assert who(tmp_path / "builder") == (store, "builder")


def test_a_work_tree_that_only_variables_tie_to_its_repository(app, tmp_path):
    (app / ".git").rename(tmp_path / "hidden")
    app.install("--members", "lead=.", env={"GIT_DIR": "../hidden", "GIT_WORK_TREE": "."})
    assert who(app.root) == (str(app.store), "lead")


def test_the_installer_finds_a_store_that_only_another_worktree_names(app, tmp_path):
    first = bare("x.git")(app.root, tmp_path)
    install("--members", "lead", cwd=first)
    shutil.rmtree(tmp_path / "x.git/.relay")
    git(first, "worktree", "add", tmp_path / "second")
    assert install("--json", cwd=tmp_path / "second").json["store"] == f"{first}-mail"


def test_a_store_in_another_place_is_remembered_after_git_clean(app, tmp_path):
    app.install("--members", "lead", "--store", tmp_path / "far")
    git(app.root, "clean", "-xfd")
    assert app.install("--members", "lead", "--json").json["store"] == str(tmp_path / "far")


@pytest.mark.parametrize("store", ["app-mail", "stores/one"])
def test_folders_that_move_together_need_no_repair(tmp_path, home, store):
    app = Project(tmp_path / "old" / "app")
    app.install("--members", "lead=.,analyst", "--store", f"../{store}")
    app.commit()
    app.worktree("app-analyst")
    new = (tmp_path / "old").rename(tmp_path / "new")

    assert who(new / "app") == (str(new / store), "lead")
    assert run(new / "app/tools/mail.sh", "who", "--json").json["store"] == str(new / store)
    for command in (new / "app-analyst/tools/mail.sh", BIN / "pibmo-relay-install"):
        assert "git worktree repair" in run(command, cwd=new / "app-analyst", expect=1).stderr
    git(new / "app", "worktree", "repair", new / "app-analyst")
    assert who(new / "app-analyst") == (str(new / store), "analyst")
    assert install("--json", cwd=new / "app").json["action"] == "unchanged"
    assert not (tmp_path / "old").exists()


def test_a_store_that_has_gone_is_not_replaced_by_an_empty_one(installed, tmp_path):
    installed.store.rename(tmp_path / "moved")
    for args in ((), ("--members", "lead,analyst")):
        assert "no longer at" in installed.install(*args, expect=1).stderr
    assert not installed.store.exists()
    installed.install("--store", tmp_path / "moved")
    assert who(installed.root) == (str(tmp_path / "moved"), "lead")


def test_a_mistyped_store_is_not_taken_for_a_move(installed, monkeypatch):
    installed.write({".relay/config.env": "RELAY_STORE_DIR=/elsewhere/app-mail\n"})
    monkeypatch.chdir(installed.root)
    assert find_store() == "/elsewhere/app-mail"


def test_two_machines_with_one_path_each_keep_their_role(team, tmp_path):
    for role in ("lead", "analyst"):
        Project(tmp_path / "here/app").install(
            "--members", "lead,analyst", "--role", role, "--remote-url", team.remote
        )
        (tmp_path / "here").rename(tmp_path / f"{role}-machine")
    (tmp_path / "lead-machine").rename(tmp_path / "here")
    assert who(tmp_path / "here/app")[1] == "lead"
    assert "checkout_path" not in git(team.remote, "show", "main:team.json")


@pytest.mark.parametrize("recorded", [True, False])
def test_a_nested_worktree_inherits_no_role_but_another_projects_clone_does(app, recorded):
    lead = {"role": "lead"} if recorded else {"role": "lead", "checkout_path": str(app.root)}
    roster = roster_of(lead, "builder", "docs")
    if recorded:
        app.write({".relay/role": "\ufefflead\r\n"})
    for name in ("trees/builder", "trees/spike", "trees/spike/deeper"):
        git(app.root, "worktree", "add", name)
    git(app.root, "init", "vendor/docs")
    expected = {
        "src": "lead",
        "vendor/docs": "lead",
        "trees/builder/docs": "builder",
        "trees/spike": None,
        "trees/spike/deeper": None,
    }
    assert {name: role_in(app / name, roster) for name in expected} == expected


def test_a_recorded_role_comes_before_checkout_path(app):
    roster = roster_of({"role": "lead", "checkout_path": str(app.root)}, "analyst")
    app.write({".relay/role": "analyst\n"})
    assert role_in(app.root, roster) == "analyst"


def test_a_command_with_its_store_and_role_works_in_a_deleted_folder(team, tmp_path):
    gone = ("sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh")
    command = (*gone, BIN / "pibmo-relay", "send", "--to", "analyst", "--subject", "s", "--json")
    by_options = run(*command, "--body", "b", "--store", team.lead.store, "--role", "lead")
    env = {"RELAY_STORE_DIR": team.lead.store, "RELAY_ROLE": "lead"}
    by_variables = run(*command, "--body", "b", env=env)
    assert team.mail() == sorted([by_options.json["id"], by_variables.json["id"]])
    assert "has been deleted" in run(*command, "--body", "b", expect=1).stderr


@pytest.mark.parametrize("first", ["main", "linked"])
def test_uninstalling_in_one_worktree_leaves_the_other_working(installed, first):
    trees = [installed.root, installed.worktree("app-analyst")]
    leaving, staying = trees if first == "main" else trees[::-1]
    before = who(staying)

    install("--uninstall", cwd=leaving)

    assert who(staying) == before
    assert problems(leaving, installed.store, roster_of("lead", "analyst")) == []
    install("--uninstall", cwd=staying)
    assert [tree for tree in trees if (tree / ".relay").exists()] == []


def test_the_main_checkouts_codex_hooks_stay_until_no_worktree_reads_them(app, tmp_path):
    before = app.files()
    app.install("--members", "lead", "--agents", "codex", "--store", tmp_path / "far")
    app.commit()
    tree = app.worktree("app-lead")

    assert "hooks.json stays" in app.install("--uninstall").stderr
    assert app.json(".codex/hooks.json")["hooks"]
    install("--uninstall", cwd=tree)
    app.install("--uninstall")
    assert app.files() == before
