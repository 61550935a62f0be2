import pytest

from tests.report.sample import ROSTER
from tests.support import Team


@pytest.fixture
def lead(tmp_path):
    """The lead of the sample team, with no mail yet."""
    return Team(tmp_path, ROSTER).lead
