"""The vault route as far as it goes without sgit, or with a script that fails as sgit does."""

import os
import sys

import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.settings import Settings, VaultRoute
from tests.sites.support import PEER, US, offline_clone, put
from tests.support import git, run

DOWN = "echo '  ! Could not fetch remote ref: refused'; echo 'Already up to date (warning).'"


@pytest.fixture
def sgit(tmp_path, monkeypatch):
    """Call it with the shell script that is to be sgit."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(script):
        put(tmp_path, "bin/sgit", f"#!/bin/sh\n{script}\n").chmod(0o755)

    install(DOWN)
    return install


@pytest.fixture
def vault(team, tmp_path, sgit):
    root = offline_clone(tmp_path / "vault")
    Settings(team.lead.store / ".git/relay").save("far", VaultRoute(vault=str(root)))
    return root


@pytest.mark.parametrize("options", [{"keep": ["ab" * 32]}, {"only_postmaster": True}])
def test_a_lane_does_not_replace_the_listing_key_of_other_lanes(
    team, vault, sgit, server, keystore, their_bundle, options
):
    sgit("echo 'Already up to date.'")
    if "keep" not in options:
        put(vault, f"mail/{PEER}/lanes/open/{'ab' * 32}", "news.out")
    lane = {"sender": "wire.out", "bundle": their_bundle, "keystore": keystore.root}
    server.answers = [(403, {})]
    with pytest.raises(RelayError, match="--enum-key-env"):
        team.lead.do("open_lane", "far", url=server.url, **lane, **options)
    assert (server.calls, team.lead.do("lanes", "far")) == (["list"], [])


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_add_shares_the_names_and_keeps_the_folder_to_itself(team, tmp_path, sgit):
    root = offline_clone(tmp_path / "vault")
    options = ("--vault", root, "--as", "lead=desk.near", "--peer", "a.new, b.new")
    assert "`flush` must finish" in team.lead.cli("site", "add", "new", *options).stderr
    site = team.analyst.cli("site", "list", "--json").json["sites"][1]
    assert (site["peers"], site["as"], site["route"]) == (["a.new", "b.new"], {"lead": US}, None)
    assert str(root) in team.lead.cli("site", "list").stdout

    sent = team.lead.send("a.new").id
    assert sent in team.lead.cli("site", "remove", "new", "--everywhere", expect=1).stderr
    team.lead.do("purge", sent)
    team.lead.cli("site", "remove", "new", "--everywhere")
    assert list(team.analyst.do("who").roster.sites) == ["far"]


@pytest.mark.parametrize("peer", ["", " , "])
def test_an_empty_peer_does_not_stand_for_the_whole_site(team, peer):
    with pytest.raises(RelayError, match="is empty"):
        team.lead.do("remove_site", "far", peers=[peer])
    assert list(team.lead.do("who").roster.sites) == ["far"]


def test_add_refuses_an_unfit_folder_or_name_and_writes_nothing(team, tmp_path, sgit):
    git(tmp_path, "init", "product")
    good = offline_clone(tmp_path / "vault")
    before = team.lead.head
    for folder, option, reason in [
        (tmp_path, "--peer=a.new", "no .sg_vault/"),
        (offline_clone(team.lead.store / "vault"), "--peer=a.new", "inside the git repository"),
        (offline_clone(tmp_path / "product/a/b"), "--peer=a.new", "inside the git repository"),
        (good, "--peer=analyst", "like 'role.team'"),
        (good, f"--peer={PEER}", "already a peer"),
        (good, "--as=laed=a.b", "Did you mean 'lead'?"),
    ]:
        options = ("--vault", folder, f"--as=lead={US}", option)
        assert reason in team.lead.cli("site", "add", "new", *options, expect=1).stderr
    assert team.lead.head == before
    assert Settings(team.lead.store / ".git/relay").names() == []


@pytest.mark.parametrize(
    ("script", "reason"),
    [(DOWN, "Could not fetch"), ("echo Something new", "Something new"), ("exec sleep 60", "3 s")],
    ids=["down", "unknown words", "hung"],
)
def test_sgit_failing_with_status_0_is_a_failure_that_holds_up_no_git_mail(
    team, vault, sgit, script, reason
):
    sgit(script)
    sent = team.lead.send([PEER, "analyst"], queue=True)
    flushed = team.lead.do("flush", timeout=3)
    assert (flushed.routes[0].pending, flushed.routes[0].sent) == (1, 0)
    assert reason in flushed.routes[0].error
    assert team.mail() == [sent.id]


def test_a_machine_without_the_route_or_the_extra_only_mentions_the_mail(team):
    program = "import sys; sys.modules.update(httpx=None, cryptography=None); "
    program += "from pibmo_relay.cli import main; main()"
    bare = (sys.executable, "-c", program, "--store", team.lead.store, "--role", "lead")
    run(*bare, "send", "--to", PEER, "--subject", "Hello", "--body", "Words.")
    assert run(*bare, "flush", "--json").json["routes"][0]["elsewhere"] == 1
    assert "unsent" in run(*bare, "status").stdout
    assert "cryptography" in run(*bare, "lane", "keygen", expect=1).stderr


def test_a_dry_run_touches_nothing_else(team, vault, home):
    team.lead.send(PEER)
    before = files_under(vault), team.lead.head
    team.lead.cli("flush", "--dry-run", "out")
    assert sorted(str(path.relative_to(home)) for path in files_under(home / "out")) == [
        f"out/far/mail/{US}/outbox/{PEER}/001-hello.eml",
        f"out/far/mail/mailroom/{PEER}/001-hello.eml",
    ]
    for folder in ("out", vault / "preview"):
        team.lead.cli("flush", "--dry-run", folder, expect=1)
    assert (files_under(vault), team.lead.head) == before


def test_status_lists_open_and_blocked_tasks(team, vault):
    text = "\ufeff---\r\npriority: high\r\nblocked_on: 'ops.far'\r\n---\r\n# Révision\r\n"
    put(vault, f"mail/{US}/issues/blocked/002-b.md", text)
    for path in (
        f"{US}/issues/open/001-a.md",
        f"{US}/issues/done/3.md",
        f"{PEER}/issues/open/4.md",
    ):
        put(vault / "mail", path, "Plain.")
    tasks = team.lead.do("status").tasks
    assert [(t.state, t.name, t.title, t.priority, t.blocked_on) for t in tasks] == [
        ("open", "001-a.md", None, None, None),
        ("blocked", "002-b.md", "Révision", "high", PEER),
    ]
