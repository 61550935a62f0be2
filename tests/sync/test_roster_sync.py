"""No change of roster is lost, undone or falsely reported."""

import pytest

from tests.support import ROLES, git, roster_of
from tests.sync.test_regressions import killed_at

RETIRED = roster_of("lead", "analyst", {"role": "builder", "status": "retired"})


def remote_roster(team):
    return git(team.remote, "show", "main:team.json") + "\n"


def test_a_roster_that_breaks_the_guard_does_not_lock_clones_out(team):
    lead = team.lead
    plain = team.plain_clone("builder")
    users = [{"role": role, "os_user": role} for role in ROLES]
    plain.commit_by_hand({"team.json": roster_of(*users, topology="shared-clone").encode()})
    plain.git("push")
    lead.inbox()
    plain.git("revert", "--no-edit", "HEAD")
    plain.git("push")

    assert lead.do("flush").delivery == "pushed"


def test_git_pull_does_not_bring_back_a_member_who_was_since_removed(team):
    lead, analyst = team.lead, team.analyst
    lead.do("set_roster", roster_of(*ROLES, "fourth"))
    analyst.git("pull")
    lead.do("set_roster", roster_of(*ROLES))

    analyst.send(to="lead")

    assert "fourth" not in remote_roster(team)


def push_without_hearing_back(member):
    killed_at("push.finished", member, "flush")


def test_a_roster_change_that_landed_unheard_is_not_replayed_over_its_undoing(team):
    lead, analyst = team.lead, team.analyst
    lead.do("set_roster", RETIRED, queue=True)
    push_without_hearing_back(lead)
    analyst.inbox()
    analyst.do("set_roster", team.roster)
    assert "retired" not in remote_roster(team)

    lead.send()

    assert "retired" not in remote_roster(team)


def test_undoing_a_roster_change_that_landed_unheard_is_not_lost(team):
    lead = team.lead
    lead.do("set_roster", RETIRED, queue=True)
    push_without_hearing_back(lead)

    lead.do("set_roster", team.roster, queue=True)
    lead.do("flush")

    assert "retired" not in remote_roster(team)


@pytest.mark.parametrize("second", ["first", "second"])
def test_a_roster_change_on_top_of_a_queued_one_is_really_pushed(team, second):
    def named(persona):
        return roster_of({"role": "lead", "persona": persona}, "analyst", "builder")

    team.lead.do("set_roster", named("first"), queue=True)

    assert team.lead.do("set_roster", named(second)).delivery == "pushed"
    assert second in remote_roster(team)


def test_committing_an_edited_roster_keeps_what_a_teammate_added_meanwhile(team):
    lead, analyst = team.lead, team.analyst
    (lead.store / "team.json").write_bytes(roster_of(*ROLES, "mine").encode())
    analyst.do("set_roster", roster_of(*ROLES, "theirs"))
    lead.inbox()

    lead.git("commit", "-am", "Add mine")
    lead.do("flush")

    assert "mine" in remote_roster(team)
    assert "theirs" in remote_roster(team)


def test_a_send_that_learns_of_a_branch_move_reaches_the_new_branch(team):
    lead, moved = team.lead, roster_of(*ROLES, branch="trunk")
    plain = team.plain_clone("builder")
    plain.commit_by_hand({"team.json": moved.encode()})
    plain.git("push", "origin", "HEAD:main", "HEAD:refs/heads/trunk")

    sent = lead.send()

    team.roster = moved
    assert (sent.delivery, team.mail()) == ("pushed", [sent.id])
