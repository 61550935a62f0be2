"""No mail crosses between two stores, and a store's own files heal."""

import shutil

import pytest

from tests.support import ROLES, Team, git, install, roster_of


@pytest.fixture
def strangers(tmp_path):
    other = Team(tmp_path / "other", roster_of("lead", "tester"))
    other.lead.send(to="tester", body="Theirs.", key="k")
    return other


def push_by_hand(team, files):
    plain = team.plain_clone("builder")
    plain.commit_by_hand(files)
    plain.git("push")
    shutil.rmtree(plain.store)


@pytest.mark.parametrize("ids", ["with ids", "without"])
@pytest.mark.parametrize("setting", ["url", "pushurl"])
def test_nothing_crosses_to_or_from_another_teams_remote(team, strangers, ids, setting):
    lead = team.lead
    if ids == "without":
        push_by_hand(strangers, {".relay-id": None})
    theirs = git(strangers.remote, "for-each-ref")
    lead.git("config", f"remote.origin.{setting}", strangers.remote)
    (lead.store / ".git/relay/crowded").touch()

    listing = lead.do("list", "sent")
    queued = lead.send(queue=True)
    assert lead.do("flush", timeout=1).pending == 1
    lead.git("config", f"remote.origin.{setting}", team.remote)
    lead.do("flush")

    assert setting == "pushurl" or "another team's store" in listing.stale
    assert (team.mail(), git(strangers.remote, "for-each-ref")) == ([queued.id], theirs)


def test_a_mistyped_url_merges_no_teams(team, strangers):
    lead = team.lead

    refused = install(
        "--no-repo", "--store", lead.store, "--remote-url", strangers.remote, expect=1
    )

    assert "--merge" in refused.stderr
    assert lead.git("remote", "get-url", "origin") == str(team.remote)
    assert "analyst" not in git(strangers.remote, "show", "main:team.json")


def test_a_store_without_an_id_gets_one_that_every_clone_adopts(team):
    team.lead.send()
    push_by_hand(team, {".relay-id": None})
    first, second = team.member("lead", "first"), team.member("analyst", "second")

    first.send()
    minted = git(team.remote, "show", "main:.relay-id")
    second.send()

    assert git(team.remote, "show", "main:.relay-id") == minted
    assert second.git("show", "refs/relay/local:.relay-id") == minted


def test_a_clone_follows_a_restart_of_history_and_undoes_no_roster_change(team):
    lead = team.lead
    queued = lead.send(queue=True)
    restart = git(team.remote, "commit-tree", "-m", "Restart", "main^{tree}")
    git(team.remote, "update-ref", "refs/heads/main", restart)
    push_by_hand(team, {"team.json": roster_of("lead", "analyst").encode()})

    lead.do("flush")

    assert team.mail() == [queued.id]
    assert "builder" not in git(team.remote, "show", "main:team.json")


@pytest.mark.parametrize("damage", ["{", None], ids=["broken", "deleted"])
@pytest.mark.parametrize("clone", ["stale", "new"])
def test_the_last_sound_roster_returns_and_not_a_stale_clones(team, damage, clone):
    if clone == "stale":
        team.member("lead", clone)
    latest = roster_of("lead", "analyst", {"role": "builder", "status": "retired"}, "tester")
    team.lead.do("set_roster", latest)
    push_by_hand(team, {"team.json": damage})
    team.roster = latest
    member = team.member("lead", clone)

    assert member.send().delivery == "pushed"

    assert git(team.remote, "show", "main:team.json") == latest.encode().decode().strip()
    assert clone == "new" or any("broken or missing" in line for line in member.notices)


def test_a_deleted_version_file_is_put_back(team):
    lead = team.lead
    push_by_hand(team, {".relay-version": None})

    assert lead.send().delivery == "pushed"

    assert git(team.remote, "show", "main:.relay-version") == "pibmo-relay/2"
    assert any(".relay-version" in line for line in lead.notices)


def test_an_unknown_version_is_never_healed_even_once_it_is_deleted(team):
    lead = team.lead
    push_by_hand(team, {".relay-version": "pibmo-relay/99\n"})
    push_by_hand(team, {".relay-version": None})

    sent = lead.send()

    assert (sent.delivery, "pibmo-relay/99" in sent.reason) == ("queued", True)


def test_a_push_after_a_rewind_republishes_no_purged_message(team):
    lead, analyst = team.lead, team.analyst
    before = git(team.remote, "rev-parse", "main")
    secret = lead.send().id
    lead.do("purge", secret)
    git(team.remote, "update-ref", "refs/heads/main", before)

    lead.send()

    assert f"mail/{secret}" not in git(team.remote, "log", "--name-only", "main")
    assert secret not in analyst.inbox()


def test_a_keyed_send_that_was_purged_elsewhere_is_refused_and_not_called_pushed(team):
    twin = team.member("lead", "twin")
    team.lead.do("purge", team.lead.send(key="k").id)

    sent = twin.send(key="k")

    assert (sent.delivery, "was purged" in sent.reason, team.mail()) == ("refused", True, [])


def test_a_roster_change_that_lost_a_clash_is_refused(team):
    ours, theirs = (roster_of({"role": "lead", "persona": p}, *ROLES[1:]) for p in "AB")
    analyst = team.analyst
    team.lead.do("set_roster", theirs)

    assert analyst.do("set_roster", ours, base=team.roster).delivery == "refused"


def test_a_join_is_shallow_and_still_heals_an_emptied_remote(team):
    ids = sorted(team.lead.send().id for _ in range(3))
    analyst = team.analyst
    assert analyst.git("rev-list", "--count", "refs/relay/local") == "1"
    shutil.rmtree(team.remote)
    git(team.root, "init", "--bare", team.remote)

    assert analyst.do("flush").delivery == "pushed"
    ids.append(team.lead.send().id)

    assert team.mail() == sorted(ids)


def test_only_our_branch_is_downloaded(tmp_path, home):
    team = Team(tmp_path, roster_of(*ROLES, branch="mail"))
    lead = team.lead
    git(home, "init", "product")
    git(home / "product", "commit", "--allow-empty", "-m", "Product")
    git(home / "product", "push", team.remote, "HEAD:refs/heads/mailer-fix")

    lead.do("flush")

    lead.git("cat-file", "-e", git(team.remote, "rev-parse", "mailer-fix"), expect=1)


def test_a_sha256_remote_is_named_with_its_remedy(tmp_path):
    git(tmp_path, "init", "--bare", "--object-format=sha256", "mail.git")

    ran = install(
        "--no-repo",
        "--store",
        tmp_path / "s",
        "--members=a,b",
        "--remote-url",
        tmp_path / "mail.git",
        expect=None,
    )

    assert "--object-format=sha1" in ran.stderr
    assert "synced" not in ran.stdout


def test_a_join_obeys_settings_that_are_chosen_by_the_remotes_url(team, home):
    team.lead.send()
    (home / "work.inc").write_text(f'[url "{team.root}/"]\ninsteadOf = work://mail/\n')
    git(
        home,
        "config",
        "--global",
        "includeIf.hasconfig:remote.*.url:work://mail/**.path",
        home / "work.inc",
    )

    install("--no-repo", "--store", team.root / "joined", "--remote-url", "work://mail/remote.git")

    assert team.member("analyst", "joined").send().delivery == "pushed"
