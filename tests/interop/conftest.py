"""The real sgit and its real server, on loopback."""

import re

import pytest

from stress.benchmarks.checkin import loopback_server
from tests.sites.support import PASSPHRASE, PEER, US, put


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    with loopback_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    for name, value in running_server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SG_SEND_PASSPHRASE", PASSPHRASE)
    return running_server


class Peer:
    """A member of the vault who has only sgit and a shell."""

    def __init__(self, server, root):
        self.server = server
        self.root = root
        self.mail = root / "mail"
        server.create(root)

    def sgit(self, *args):
        return self.server.sgit(self.root, *args)

    def pull(self):
        assert "could not reach" not in self.sgit("pull")

    def push(self, files=None):
        for path, data in (files or {}).items():
            put(self.mail, path, data)
        self.sgit("commit", "@Ops check-in")
        self.sgit("push")

    def mv(self, source, folder):
        (self.mail / folder).mkdir(parents=True, exist_ok=True)
        (self.mail / source).rename(self.mail / folder / source.rpartition("/")[2])

    def check_ins(self):
        """The titles of our commits, newest first."""
        return re.findall(r"@Desk check-in: [a-z0-9, ]*[a-z0-9]", self.sgit("history", "log"))

    def admit(self, member, folder):
        """Give a relay's member a clone, and have it join."""
        self.server.clone(self.root, folder)
        member.vault = folder
        added = member.cli(
            "site", "add", "far", "--vault", folder, f"--as=lead={US}", "--peer", PEER
        )
        assert added.stderr == ""
        return member


@pytest.fixture
def peer(server, tmp_path):
    return Peer(server, tmp_path / "peer")


@pytest.fixture
def lead(team, peer, tmp_path):
    return peer.admit(team.lead, tmp_path / "our vault")
