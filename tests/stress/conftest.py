import sys
from functools import partial

import pytest

from tests.stress.scene import Scene
from tests.support import run


@pytest.fixture
def stress(pytestconfig):
    """Runs the real `python -m stress`."""
    return partial(run, sys.executable, "-m", "stress", cwd=pytestconfig.rootpath, timeout=900)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
