import sys
from functools import partial

import pytest

from tests.support import run


@pytest.fixture
def stress(pytestconfig):
    """Runs the real `python -m stress`."""
    return partial(run, sys.executable, "-m", "stress", cwd=pytestconfig.rootpath, timeout=900)
