import json

import pytest

from pibmo_relay.sites.lane.keys import Keystore
from tests.sites import support


@pytest.fixture
def team(tmp_path):
    return support.team_with_site(tmp_path)


@pytest.fixture
def server():
    with support.lane_server() as running:
        yield running


@pytest.fixture(scope="session")
def made_keystore(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SG_SEND_PASSPHRASE", support.PASSPHRASE)
        keystore = Keystore(tmp_path_factory.mktemp("keystore"))
        keystore.generate("Ours")
    return keystore


@pytest.fixture
def keystore(made_keystore, monkeypatch):
    """One pair, shared between tests because making it is slow."""
    monkeypatch.setenv("SG_SEND_PASSPHRASE", support.PASSPHRASE)
    return made_keystore


@pytest.fixture(scope="session")
def them():
    return support.Identity()


@pytest.fixture
def their_bundle(them, home):
    return support.put(home, "their bundle.json", json.dumps(them.bundle.as_json()))
