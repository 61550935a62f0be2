import os
import time

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from pibmo_relay import log_to  # noqa: E402
from tests import support  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

# The briefing page shows times in the machine's zone.
os.environ["TZ"] = "UTC"
time.tzset()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A private HOME as the current folder, and nothing from the machine's git or relay set-up."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("GIT_", "RELAY_", "XDG_", "SSH_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("ROLE", "NO_COLOR", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PATH", f"{support.BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def team(tmp_path):
    """lead, analyst and builder, with a bare remote."""
    return support.Team(tmp_path)


@pytest.fixture
def cli():
    """Runs the real `pibmo-relay` program."""
    return support.cli


@pytest.fixture
def on_event():
    """`on_event(name=action)` runs each action once, at the engine's next such event.

    The test fails if that event never comes.
    """
    actions = {}

    class Listener:
        def info(self, event, **_):
            actions.pop(event.replace(".", "_"), lambda: None)()

    log_to(Listener())
    yield actions.update
    log_to(None)
    assert not actions, f"these events never fired: {list(actions)}"
