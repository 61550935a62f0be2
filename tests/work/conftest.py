from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from pibmo_relay import open_relay
from pibmo_relay.sync.runtime import Runtime
from tests import support
from tests.support import Team, roster_of

BUILDERS = ("ann", "bob", "cat")


class Clock:
    """The real time, plus however far a test has moved it."""

    def __init__(self):
        self.offset = timedelta()

    def __call__(self):
        return datetime.now(UTC) + self.offset

    def advance(self, **span):
        self.offset += timedelta(**span)


@pytest.fixture
def clock(monkeypatch):
    """The clock of every relay that a member opens."""
    shared = Clock()
    monkeypatch.setattr(support, "open_relay", partial(open_relay, runtime=Runtime(clock=shared)))
    return shared


@pytest.fixture
def team(tmp_path):
    """A lead, and the group `builders` of ann, bob and cat."""
    builders = [{"role": role, "groups": ["builders"]} for role in BUILDERS]
    return Team(tmp_path, roster_of("lead", *builders))


@pytest.fixture
def desk(team):
    """The same members on one clone that has no remote, where calls are cheapest."""
    for role in ("lead", *BUILDERS):
        setattr(team, role, team.member(role, "shared", remote=False))
    return team


@pytest.fixture
def post(team):
    """Has the lead send a task to the builders, and gives its id."""
    return lambda subject="Build", **options: (
        team.lead.send("@builders", subject, any=True, **options).id
    )
