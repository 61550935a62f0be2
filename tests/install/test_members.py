"""`member add` and `member retire`."""

import pytest

from pibmo_relay.model.errors import RelayError
from tests.support import cli


def test_a_member_is_added_grouped_and_retired_and_nobody_else_changes(team):
    lead, stale = team.lead, team.analyst
    said = lead.cli("member", "add", "docs", "--group", "writers", "--group", "@all").stdout
    assert said == "added  docs  @writers  @all\n"
    assert stale.do("add_member", "docs", groups="ops").member.groups == ("writers", "all", "ops")
    assert not lead.do("add_member", "docs", groups=["ops"]).changed

    retired = lead.cli("member", "retire", "builder", "--json").json
    assert (retired["status"], retired["delivery"]) == ("retired", "pushed")
    assert team.member("docs").do("who").roster.addressable == ("lead", "analyst", "docs")
    assert stale.do("add_member", "builder").changed
    assert "builder" in lead.do("who").roster.addressable


@pytest.mark.parametrize(
    ("method", "role", "options", "cause"),
    [
        ("add_member", "two words", {}, "must be 1-64"),
        ("add_member", "Lead", {}, "only by letter case"),
        ("add_member", "new", {"groups": ["a,b"]}, "the group 'a,b'"),
        ("retire_member", "analsyt", {}, "Did you mean 'analyst'"),
    ],
)
def test_a_bad_name_changes_nothing(team, method, role, options, cause):
    before = team.lead.head
    with pytest.raises(RelayError, match=cause):
        team.lead.do(method, role, **options)
    assert team.lead.head == before


def test_a_retired_member_is_told_however_it_is_known(installed):
    named = installed.worktree("app-analyst")
    for role in ("lead", "analyst"):
        installed.mail("member", "retire", role)
    assert "'lead' is retired" in installed.mail("list").stderr
    assert "'analyst' is retired" in cli("list", cwd=named, expect=1).stderr
