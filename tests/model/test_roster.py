import json

import pytest

from pibmo_relay import RelayError, TopologyGuardError, parse_roster
from pibmo_relay.model.identity import Caller, identify
from pibmo_relay.model.roster_merge import merge_rosters
from tests.support import roster_of


def test_every_key_has_its_default():
    roster = parse_roster(b'{"members": [{"role": "lead"}]}')
    settings = (roster.topology, roster.instance_name, roster.remote, roster.branch)
    assert settings == ("per-member-clone", "mail", "origin", "main")
    assert roster.members["lead"] == ("lead", "", "active", "agent", None, None, ())


def test_a_bom_and_crlf_change_nothing():
    text = json.dumps({"members": [{"role": "a", "persona": "Zoë"}]}, indent=2, ensure_ascii=False)
    saved = text.replace("\n", "\r\n").encode("utf-8-sig")
    assert parse_roster(saved) == parse_roster(text.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n  // seats\n  "members": []}', "line 2: JSON does not allow comments"),
        ('{"members": [],}', "trailing comma"),
        ("", "empty"),
        ("[]", "must be a JSON object"),
        ('{"member": []}', "unknown key 'member'.*Did you mean 'members'"),
        ('{"members": [{"persona": "x"}]}', "member 1 has no 'role'"),
        ('{"members": [{"role": "a.b"}]}', "letters, digits"),
        ('{"members": [{"role": "a\\n"}]}', "letters, digits"),
        ('{"members": [{"role": "a"}, {"role": "A"}]}', "letter case"),
        ('{"members": [{"role": "a", "checkout_path": "here"}]}', "absolute"),
        ('{"topology": "shared"}', "Did you mean 'shared-clone'"),
        ('{"instance_name": "../x"}', "one word"),
        ('{"branch": "--force"}', "not a git branch name"),
        ('{"remote": "a", "remote": "b"}', "appears twice"),
        (" " * (1 << 20) + "{}", "1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_roster_is_refused_with_its_cause(text, cause):
    with pytest.raises(RelayError, match=cause):
        parse_roster(text.encode(), strict=True)


def test_an_unknown_status_is_unaddressable_and_named():
    roster = roster_of(
        "lead", {"role": "a", "status": "Active"}, {"role": "b", "status": "planned"}
    )
    assert roster.addressable == ("lead", "b")
    with pytest.raises(RelayError, match=r"status 'Active'.*Did you mean 'active'"):
        roster.check_recipient("a", "lead")


def test_only_a_shared_clone_refuses_distinct_users():
    members = [{"role": role, "os_user": role} for role in ("a", "b")]
    roster_of(*members).check_topology()
    with pytest.raises(TopologyGuardError, match=r"\['a', 'b'\]"):
        roster_of(*members, topology="shared-clone").check_topology()


TEAM = roster_of(
    {"role": "lead", "checkout_path": "/code/app"},
    {"role": "analyst", "checkout_path": "/code/app/nested"},
    {"role": "gone", "status": "retired", "checkout_path": "/code/old"},
    {"role": "odd", "checkout_path": "/code/\0"},
    *("ops", "dev-ops"),
)


@pytest.mark.parametrize(
    ("environ", "cwd", "expected"),
    [
        ({"RELAY_ROLE": "ops", "ROLE": "analyst"}, "/code/app", ("ops", "RELAY_ROLE")),
        ({"ROLE": "analyst"}, "/code/app", ("analyst", "ROLE")),
        ({"ROLE": "webserver"}, "/code/app", ("lead", "checkout_path")),
        ({}, "/code/app/sub", ("lead", "checkout_path")),
        ({}, "/code/app/nested/sub", ("analyst", "checkout_path")),
        ({}, "/code/app-ops", ("ops", "directory name")),
        ({}, "/code/app-dev-ops", None),
        ({}, "/code/apple", None),
        ({}, "/code/old", None),
    ],
)
def test_identity_is_resolved_in_order(environ, cwd, expected):
    identity = identify(TEAM, Caller(None, environ, cwd))
    assert (identity and identity[:2]) == expected


def test_a_merge_keeps_both_sides_changes():
    merged, clashes = merge_rosters(
        roster_of("a", "b"),
        roster_of({"role": "a", "persona": "Ours"}, "b", "c"),
        roster_of({"role": "a", "status": "retired"}, "d"),
    )
    assert (list(merged.members), clashes) == (["a", "d", "c"], [])
    assert merged.members["a"][:3] == ("a", "Ours", "retired")


def test_in_a_clash_theirs_stands_and_ours_is_named():
    ours, theirs = (roster_of({"role": "a", "persona": name}) for name in ("Ours", "Theirs"))
    assert merge_rosters(roster_of("a"), ours, theirs) == (theirs, ["members.a.persona = 'Ours'"])
