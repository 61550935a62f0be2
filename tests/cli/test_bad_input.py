"""Bad input gets one line that names the cause, and nothing is written."""

import json

import pytest

from pibmo_relay import Draft
from tests.support import Team, cli, git, roster_of

SEND = ("send", "--to", "analyst", "--subject", "s")


def refused(member, *arguments, expect=1, **options):
    before = member.head
    ran = member.cli(*arguments, "--json", expect=expect, **options)
    assert ran.stderr == f"pibmo-relay: {ran.json['error']['message']}\n"
    assert member.head == before
    return ran.stderr


@pytest.mark.parametrize("to", ["analsyt", "Analyst", "builder,analsyt"])
def test_a_wrong_address_gets_a_suggestion(team, to):
    said = refused(team.lead, "send", "--to", to, "--subject", "x", "--body", "y")
    wrong = to.removeprefix("builder,")
    assert said == (
        f"pibmo-relay: Unknown recipient address '{wrong}' (not in roster allowlist). "
        "Did you mean 'analyst'?\n"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*SEND, "--body", ""), "body is empty"),
        ((*SEND, "--body", "b", "--type", "reqest"), "Did you mean 'request'"),
        ((*SEND, "--body", "b", "--subject", "x" * 999), "limit is 998"),
        ((*SEND, "--body", "b", "--subject", "x\nfrom: builder"), "one line"),
        ((*SEND, "--body", "b", "--from", "lead\nfrom: builder"), "Unknown role"),
        ((*SEND, "--body", "b", "--header", "From=builder"), "X-Some-Name"),
        ((*SEND, "--body-file", "missing.md"), "Cannot read missing.md"),
        ((*SEND, "--body-file", "/dev/zero"), "limit of 1 MiB"),
        (("read", "ffff"), "No message"),
        (("read", "../team.json"), "not a message id"),
        (("list", "--folder", "archived"), "Did you mean 'archive'"),
    ],
)
def test_a_bad_value_is_named(team, arguments, cause):
    assert cause in refused(team.lead, *arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (SEND, "Missing option '--body'"),
        (("serach",), "Did you mean 'search'"),
        (("list", "--unred"), "--unread"),
        (("wait", "--timeout", "nan"), "not a number of seconds"),
        (("search", "x", "--since", "01/02/2027"), "2027-01-31"),
    ],
)
def test_a_usage_error_exits_2(team, arguments, cause):
    assert cause in refused(team.lead, *arguments, expect=2)


def test_a_body_file_in_another_encoding_is_refused(team, home):
    (home / "note.txt").write_text("Déjà vu", encoding="utf-16")
    assert "note.txt is not UTF-8" in refused(team.lead, *SEND, "--body-file", "note.txt")


def test_a_ping_needs_no_body(team):
    assert team.lead.cli(*SEND, "--type", "ping", "--json").json["delivery"] == "pushed"


def test_an_ambiguous_id_lists_its_candidates(team):
    ids = team.lead.do("send_batch", [Draft(to="analyst", subject="s", body="b")] * 17).ids
    firsts = [one[0] for one in ids]
    assert "several ids" in refused(team.lead, "read", max(firsts, key=firsts.count))


def test_a_store_with_no_roster_fails_closed(tmp_path):
    lead = Team(tmp_path, roster_of()).member("lead")
    assert "no roster" in refused(lead, *SEND, "--body", "b")


def test_the_product_repo_is_not_an_empty_inbox(home):
    git(home, "init")
    git(home, "commit", "--allow-empty", "-m", "Start")

    ran = cli("list", "--role", "lead", expect=1)

    assert (ran.stdout, ran.stderr.startswith(f"pibmo-relay: Not a store: {home}")) == ("", True)
    assert not (home / ".git" / "relay").exists()


def test_a_folder_inside_a_store_is_not_a_store(team):
    assert "Not a store" in cli("who", "--store", team.lead.store / "roles", expect=1).stderr


def test_an_unknown_format_is_refused(team, tmp_path):
    team.lead.commit_by_hand({".relay-version": "pibmo-relay/9\n"})
    team.lead.git("push")
    git(tmp_path, "clone", team.remote, "fresh")
    assert "'pibmo-relay/9'" in cli("who", "--store", tmp_path / "fresh", expect=1).stderr


def test_the_topology_guard_runs_at_every_start(team, tmp_path):
    members = [{"role": role, "os_user": role} for role in ("lead", "analyst")]
    team.lead.commit_by_hand(
        {"team.json": json.dumps({"topology": "shared-clone", "members": members})}
    )
    team.lead.git("push")
    git(tmp_path, "clone", team.remote, "fresh")
    for command in (["who", "--offline"], ["flush"]):
        ran = cli(*command, "--store", tmp_path / "fresh", expect=1)
        assert "SECURITY GUARD REFUSAL" in ran.stderr


def test_a_session_with_no_role_is_asked_for_one(team):
    assert "--role" in cli("list", "--store", team.lead.store, expect=1).stderr


def test_an_inherited_role_wins_and_the_mismatch_is_pointed_out(tmp_path, home):
    team = Team(tmp_path, roster_of("lead", {"role": "analyst", "checkout_path": str(home)}))

    ran = cli("who", "--store", team.lead.store, env={"RELAY_ROLE": "lead"})

    assert "identity: lead (from RELAY_ROLE)" in ran.stdout
    assert "this checkout belongs to 'analyst'" in ran.stderr


def test_an_uncommitted_roster_edit_is_pointed_out_and_not_obeyed(team):
    (team.lead.store / "team.json").write_bytes(roster_of("lead", "extra").encode())

    ran = team.lead.cli("send", "--to", "extra", "--subject", "s", "--body", "b", expect=1)

    assert "uncommitted edit" in ran.stderr
    assert "Unknown recipient" in ran.stderr
