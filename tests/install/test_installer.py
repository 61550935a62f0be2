"""`pibmo-relay-install` as a person runs it: the store, the roster and the remote."""

import json
import os
import pty
import subprocess

import pytest

from pibmo_relay.locate import recorded_role
from tests.install.project import Project
from tests.support import BIN, Member, cli, git, install, roster_of, run

BOM = b"\xef\xbb\xbf"


def members(store):
    who = Member(store, None).do("who", offline=True).as_json()
    return {member["role"]: member for member in who["members"]}


def commits(store):
    return int(git(store, "rev-list", "--count", "refs/relay/local"))


def test_a_full_team_file_names_the_command_the_remote_and_the_branch(app, team):
    roster = {
        "instance_name": "crew",
        "remote": "upstream",
        "branch": "trunk",
        "members": [
            {"role": "architect", "checkout_path": str(app.root)},
            {"role": "builder", "status": "planned"},
            {"role": "auditor", "status": "retired"},
        ],
    }
    done = app.install(
        "--config", "-", "--remote-url", team.remote, "--json", input=json.dumps(roster)
    ).json

    assert (done["store"], done["action"], done["delivery"]) == (
        str(app.store),
        "created",
        "pushed",
    )
    assert (app / ".relay/config.env").read_text() == (
        "# Written by pibmo-relay-install. Machine-specific; not tracked.\n"
        f'RELAY_STORE_DIR="{app.store}"\n'
        f'RELAY_BIN="{BIN / "pibmo-relay"}"\n'
    )
    assert git(app.root, "ls-files", "--others", "--exclude-standard").split() == [
        ".gitignore",
        "tools/.gitattributes",
        "tools/crew-session-start.sh",
        "tools/crew.sh",
    ]
    assert sorted(os.listdir(app.store / "roles")) == ["architect", "builder"]
    who = run(app / "tools/crew.sh", "who", "--json", cwd=app.root).json
    assert (who["upstream"], who["identity"]["role"]) == ("upstream/trunk", "architect")


def test_a_second_machine_joins_with_the_url_alone(app, team, tmp_path):
    app.install("--members", "lead,analyst", "--instance", "crew", "--remote-url", team.remote)
    app.commit()
    clone = tmp_path / "laptop" / "app-analyst"
    git(tmp_path, "clone", app.root, clone)

    done = install("--remote-url", team.remote, "--json", cwd=clone).json

    assert (done["action"], done["store"]) == ("joined", f"{clone}-mail")
    assert git(clone, "status", "--porcelain") == ""
    assert "identity: analyst" in run("./tools/crew.sh", "who", cwd=clone).stdout


def test_changing_the_roster_is_one_commit_and_keeps_what_was_not_mentioned(app):
    sites = {"ops": {"peers": ["ana.ops"], "as": {"lead": "lead.app"}}}
    team = {"members": [{"role": "lead", "persona": "Plans"}, {"role": "analyst"}], "sites": sites}
    app.install("--config", "-", input=json.dumps(team))
    before = commits(app.store)

    said = app.install("--members", "lead,builder").stdout

    assert commits(app.store) == before + 1
    assert said.partition("\n")[0].endswith(": added builder")
    assert members(app.store)["lead"]["persona"] == "Plans"

    app.member(None).do("retire_member", "builder")
    app.install("--members", "lead,analyst")
    statuses = {role: member["status"] for role, member in members(app.store).items()}
    assert statuses == {"lead": "active", "analyst": "active", "builder": "retired"}

    app.install("--config", "-", input='{"members": [{"role": "lead"}]}')
    assert json.loads((app.store / "team.json").read_text())["sites"] == sites


def test_a_roster_change_from_a_stale_clone_keeps_a_teammates_change(team):
    lead, analyst = team.lead.store, team.analyst.store
    install("--store", lead, "--members", "lead,analyst,builder,first")
    install("--store", analyst, "--members", "lead,analyst,builder,second")
    assert [members(analyst)[role]["status"] for role in ("first", "second")] == ["active"] * 2


def test_a_remote_added_later_gets_the_mail_so_far(installed, team):
    sent = installed.member("lead").send()
    installed.install("--remote-url", os.path.relpath(team.remote, installed.root))
    assert (sent.delivery, team.mail()) == ("local", [sent.id])


def test_two_stores_with_mail_are_joined_only_by_merge(installed, team):
    ours = installed.member("lead").send()
    theirs = team.lead.send()
    assert "--merge" in installed.install("--remote-url", team.remote, expect=1).stderr
    assert team.mail() == [theirs.id]
    installed.install("--remote-url", team.remote, "--merge")
    assert team.mail() == sorted([ours.id, theirs.id])


def test_installing_from_a_linked_worktree_serves_them_all(app):
    tree = app.worktree("app-analyst")
    install("--members", "lead,analyst", cwd=tree)
    (tree / "src").mkdir()

    who = cli("who", "--json", cwd=tree / "src").json
    assert (who["store"], who["identity"]["role"]) == (str(app.store), "analyst")
    assert cli("who", "--json", cwd=app.root).json["store"] == str(app.store)
    assert git(app.root, "status", "--porcelain") == ""


def test_a_second_clone_on_one_machine_shares_the_store(installed, tmp_path):
    git(tmp_path, "clone", installed.root, "other")
    install("--store", installed.store, "--role", "analyst", cwd=tmp_path / "other")
    who = run("./tools/mail.sh", "who", "--json", cwd=tmp_path / "other").json
    assert (who["store"], who["identity"]["role"]) == (str(installed.store), "analyst")


def test_each_worktree_of_a_bare_repo_gets_its_own_settings(app, tmp_path):
    git(tmp_path, "clone", "--bare", app.root, "bare.git")
    for name in ("one", "two"):
        git(tmp_path / "bare.git", "worktree", "add", tmp_path / name)
    install("--members", "one,two", cwd=tmp_path / "one")
    assert cli("who", "--json", cwd=tmp_path / "two").json["store"] == str(tmp_path / "one-mail")
    assert not (tmp_path / ".relay").exists()


def test_a_store_is_never_taken_for_the_product(team):
    install("--members", "lead,analyst,builder,new", cwd=team.lead.store / "roles")
    assert "new" in members(team.lead.store)
    assert team.lead.git("status", "--porcelain", "--ignored") == ""


def test_no_repo_leaves_the_repo_around_it_alone(app, tmp_path):
    before = app.files()
    app.install("--no-repo", "--store", tmp_path / "a" / "b", "--members", "lead")
    assert (app.files(), list(members(tmp_path / "a" / "b"))) == (before, ["lead"])


def test_a_team_file_with_a_byte_order_mark_and_crlf_installs(app, home):
    text = '{\r\n"members": [{"role": "lead", "persona": "Zoë"}]\r\n}\r\n'
    (home / "team.json").write_bytes(BOM + text.encode())
    app.install("--config", home / "team.json")
    assert members(app.store)["lead"]["persona"] == "Zoë"


def test_a_misspelt_status_is_named_with_its_spelling(app):
    team = '{"members": [{"role": "lead"}, {"role": "analyst", "status": "Active"}]}'
    said = app.install("--config", "-", input=team).stderr
    assert "'Active'" in said
    assert "Did you mean 'active'?" in said


SHARED_BY_TWO = {
    "topology": "shared-clone",
    "members": [{"role": "a", "os_user": "one"}, {"role": "b", "os_user": "two"}],
}


@pytest.mark.parametrize(
    ("args", "stdin", "cause"),
    [
        ("--config -", '{\n // the team\n "members": []}', "line 2: JSON does not allow comments"),
        ("--config -", '{"member": []}', "'member' in the file. Did you mean 'members'?"),
        ("--config -", json.dumps(SHARED_BY_TWO), "SECURITY GUARD REFUSAL"),
        ("--config missing.json", "", "Cannot read missing.json"),
        ("--config /dev/zero", "", "over the limit of 1 MiB"),
        ("", "", "--members"),
        ("--members lead,Lead", "", "differ only by letter case"),
        ("--members lead=.,analyst=.", "", "only one member's"),
        ("--members lead=nowhere", "", "is not a folder"),
        ("--members lead --role laed", "", "Did you mean 'lead'?"),
        ("--members lead --agents cluade", "", "Did you mean 'claude'?"),
        ("--members lead --instance a/b", "", "must be one word"),
        ("--members lead --store mail", "", "inside the product repo"),
        ("--members lead --store ../app-other/mail", "", "inside the product repo"),
        ("--members lead --store ..", "", "is not a store and is not empty"),
        ("--members lead --remote-url .", "", ".relay-version"),
        ("--remote-url ../nowhere.git --store ../new/deep", "", "nowhere.git"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(app, tmp_path, args, stdin, cause):
    app.worktree("app-other")
    before = (app.files(), sorted(os.listdir(tmp_path)))
    (line,) = app.install(*args.split(), input=stdin, expect=1).stderr.splitlines()
    assert cause in line
    assert (app.files(), sorted(os.listdir(tmp_path))) == before


def test_an_empty_role_is_not_taken_for_none(app):
    assert "it is empty" in app.install("--members", "lead", "--role", "", expect=2).stderr


def test_a_dry_run_lists_what_the_real_run_does_and_changes_nothing(app, team, tmp_path):
    args = ("--members", "lead", "--agents", "codex", "--remote-url", team.remote, "--json")
    before = (app.files(), sorted(os.listdir(tmp_path)))
    planned = app.install(*args, "--dry-run").json
    assert (app.files(), sorted(os.listdir(tmp_path))) == before
    assert git(team.remote, "for-each-ref") == ""
    assert planned["files"] == app.install(*args).json["files"]

    before = (app.files(), commits(app.store))
    said = app.install("--members", "lead,new", "--instance", "crew", "--dry-run").stdout
    assert "added new" in said
    assert "+[mcp_servers.crew]" in said
    assert (app.files(), commits(app.store)) == before


def interviewed(folder, *answers):
    """Run the installer on a terminal where `answers` have been typed."""
    ours, theirs = pty.openpty()
    try:
        os.write(ours, "".join(f"{answer}\n" for answer in answers).encode())
        command = [BIN / "pibmo-relay-install"]
        return subprocess.run(
            command, cwd=folder, stdin=theirs, capture_output=True, text=True, timeout=60
        )
    finally:
        os.close(ours)
        os.close(theirs)


def test_the_interview_offers_worktrees_and_asks_again_after_a_bad_answer(tmp_path):
    app = Project(tmp_path / "app", {"tools/mail.sh": "mine", ".gemini/notes": ""})
    analyst, spike = app.worktree("app-analyst"), app.worktree("app-spike")

    done = interviewed(app.root, "", "", "", "-", "two words", "lead", "ops", "", "crew", "")

    assert done.returncode == 0, done.stderr
    for complaint in ("'two words' must be", "already a member", "is not the installer's"):
        assert complaint in done.stderr
    assert list(members(app.store)) == ["lead", "analyst", "ops"]
    assert [recorded_role(tree) for tree in (app.root, analyst, spike)] == ["lead", "analyst", None]
    assert "crew" in app.json(".gemini/settings.json")["mcpServers"]


@pytest.mark.parametrize(("answer", "added"), [("analyst", []), ("+docs", ["docs"])])
def test_the_interview_joins_a_remote_that_has_a_team_and_asks_for_the_role(
    app, team, answer, added
):
    assert team.lead.store.exists()
    done = interviewed(app.root, team.remote, "analsyt", answer)
    assert "Did you mean 'analyst'?" in done.stderr
    assert list(members(app.store)) == ["lead", "analyst", "builder", *added]
    assert recorded_role(app.root) == answer.lstrip("+")


def test_a_fresh_clone_is_told_to_join_and_never_to_start_a_team(installed, tmp_path):
    git(tmp_path, "clone", installed.root, "other")
    said = install(cwd=tmp_path / "other", expect=1).stderr
    assert ("--remote-url" in said, "--members" in said) == (True, False)
    assert "Join the team" in interviewed(tmp_path / "other", "", "\x04").stderr
    assert not (tmp_path / "other-mail").exists()


def test_a_push_that_failed_is_not_called_synced(app, team):
    team.hook("pre-receive", "exit 1")
    done = app.install("--members", "lead", "--remote-url", team.remote)
    assert ("synced" in done.stdout, "not pushed" in done.stdout) == (False, True)


def test_an_abandoned_interview_writes_nothing(app):
    assert interviewed(app.root, "", "\x04").returncode == 130
    assert not app.store.exists()


def test_a_member_whom_the_config_leaves_out_is_retired_and_keeps_its_mail(team):
    lead = team.lead
    sent = lead.send(to="builder")
    config = ("--no-repo", "--store", lead.store, "--config", "-", "--json")
    smaller = roster_of("lead", "analyst").encode()

    actions = [install(*config, input=smaller).json["action"] for _ in range(2)]

    assert actions == ["updated", "unchanged"]
    assert lead.do("who").roster.members["builder"].status == "retired"
    assert team.member("builder", "lead").inbox() == [sent.id]
