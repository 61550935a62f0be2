"""A stale clone that fills an emptied remote undoes no change of roster."""

import shutil

import pytest

from tests.support import ROLES, git, roster_of


def empty(team):
    shutil.rmtree(team.remote)
    git(team.root, "init", "--bare", "--initial-branch=main", team.remote)


def members(team):
    listed = git(team.remote, "show", "main:team.json")
    return [role for role in (*ROLES, "fourth") if f'"{role}"' in listed]


@pytest.mark.parametrize("saw_it_empty", [False, True])
def test_a_current_clone_restores_a_removal_and_keeps_the_healers_own_change(team, saw_it_empty):
    current, stale = team.lead, team.analyst
    current.do("set_roster", roster_of("lead", "analyst"))
    stale.do("set_roster", roster_of(*ROLES, "fourth"), queue=True)
    empty(team)
    if saw_it_empty:
        current.inbox()
    stale.do("flush")
    assert "builder" in members(team)

    current.do("flush")

    assert members(team) == ["lead", "analyst", "fourth"]


@pytest.mark.parametrize("healer", ["lead", "analyst"], ids=["with history", "shallow"])
def test_so_does_a_clone_that_joined_after_the_removal(team, healer):
    team.lead.send()
    stale, person = getattr(team, healer), team.plain_clone("lead")
    team.roster = roster_of("lead", "analyst")
    person.commit_by_hand({"team.json": team.roster.encode()})
    person.git("commit", "--amend", "--no-edit", env={"GIT_COMMITTER_DATE": "@4000000000 +0000"})
    person.git("push")
    current = team.member("lead", "newcomer")
    empty(team)
    stale.do("flush")
    assert "builder" in members(team)

    current.do("flush")

    assert members(team) == ["lead", "analyst"]


@pytest.mark.parametrize("saw_it_empty", [False, True])
def test_a_stale_clone_undoes_no_removal_that_the_healer_knew(team, saw_it_empty):
    stale, current = team.lead, team.analyst
    current.do("set_roster", roster_of("lead", "analyst"))
    empty(team)
    if saw_it_empty:
        stale.inbox()
    current.do("flush")

    stale.do("flush")

    assert members(team) == ["lead", "analyst"]
