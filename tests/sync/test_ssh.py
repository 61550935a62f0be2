"""Shared SSH connections. The tests marked `hosts` run git against a real sshd on loopback."""

import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import trio

from pibmo_relay.sync import ssh
from pibmo_relay.sync.ssh import share_connection
from stress.remotes import servers
from stress.remotes.link import Link

hosts = pytest.mark.hosts


@pytest.fixture
def state(tmp_path):
    folder = tmp_path / "clone/.git/relay"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def sockets(monkeypatch):
    """A short temporary folder. Masters that listen there are ended afterwards."""
    with TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)
        for path in Path(folder).glob("*/*"):
            control(path, "exit")


def control(path, request):
    command = ["ssh", "-F", os.devnull, "-S", path, "-O", request, "master"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def master(shared):
    return int(re.search(r"pid=(\d+)", control(shared.socket, "check"))[1])


@dataclass
class Host:
    folder: Path
    link: Link
    url: str
    state: Path

    @property
    def config(self):
        return self.folder / "ssh_config"

    def share(self, options=""):
        return share_connection(self.url, f"ssh -F {self.config} {options}", None, self.state)

    async def git(self, shared, *args, **variables):
        return await trio.run_process(
            ["git", "-C", self.folder / "mail.git", *(args or ("ls-remote", self.url))],
            env={**os.environ, **shared.environment, **variables},
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )

    async def answers(self, options=""):
        return (await self.git(self.share(options))).returncode == 0

    def new_key(self, name):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / name])
        return self.folder / name


@pytest.fixture
async def host(tmp_path, state, sockets, nursery):
    folder, link = tmp_path / "host", Link()
    subprocess.run(["git", "init", "-q", "--bare", folder / "mail.git"], check=True)
    port = await link.listen(nursery, servers.sshd(folder))
    with (folder / "sshd_config").open("a") as config:
        config.write("AcceptEnv GIT_PROTOCOL\n")
    yield Host(folder, link, f"{servers.ssh_alias(folder, port)}:{folder}/mail.git", state)
    link.cut()


@pytest.mark.parametrize(
    ("url", "arguments"),
    [
        ("git@example.org:team/mail.git", ["git@example.org"]),
        ("alias:22/mail.git", ["alias"]),
        ("[git@example.org:2222]:mail.git", ["-p", "2222", "git@example.org"]),
        ("ssh://git@example.org:2222/mail.git", ["-p", "2222", "git@example.org"]),
        ("git+ssh://example.org/~/mail.git", ["example.org"]),
        ("ssh://git@[::1]:22/mail.git", ["-p", "22", "git@::1"]),
        ("ssh://[::1]/mail.git", ["::1"]),
        ("git@[::1]:mail.git", ["git@::1"]),
        ("https://example.org/mail.git", []),
        ("file:///srv/mail.git", []),
        ("/srv/a:b/mail.git", []),
        ("./a:b", []),
        ("helper::address", []),
        ("-oProxyCommand=x:mail.git", []),
        ("", []),
    ],
)
def test_a_url_names_the_host_as_git_would(url, arguments):
    assert ssh._destination(url) == arguments


@pytest.fixture
def other_ssh(tmp_path, monkeypatch):
    """An `ssh` that is not OpenSSH comes first on PATH. Returns the file that lists its calls."""
    program = tmp_path / "bin/ssh"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\necho "$@" >> "$0.calls"\necho "Dropbear v2022.83" >&2\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return program.with_suffix(".calls")


def test_another_ssh_is_asked_for_its_version_once_and_left_alone(other_ssh, state):
    assert [share_connection("host:mail", None, None, state) for _ in range(3)] == [None] * 3
    assert other_ssh.read_text() == "-V\n"


@pytest.mark.parametrize(
    ("command", "variant", "variables"),
    [
        ("ssh -o ControlPath=~/mine", None, {}),
        ("ssh -ocontrolmaster=no", None, {}),
        ("ssh -S none", None, {}),
        ("ssh -qM", None, {}),
        ("ssh gateway ssh", None, {}),
        ("ssh -i key --", None, {}),
        ("ssh -i", None, {}),
        ("ssh -i $(pick-key)", None, {}),
        ("ssh -i 'key", None, {}),
        ("sshpass -e ssh", None, {}),
        (" ", None, {}),
        (None, "plink", {}),
        (None, "ssh", {"GIT_SSH_VARIANT": "simple"}),
        (None, None, {"GIT_SSH": "ssh"}),
        ("ssh", None, {"GIT_SSH_COMMAND": "my-ssh"}),
    ],
)
def test_the_users_own_way_to_connect_wins(
    other_ssh, state, monkeypatch, command, variant, variables
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert share_connection("host:mail", command, variant, state) is None
    assert not other_ssh.exists()


@hosts
async def test_calls_share_one_login_and_start_no_process_to_find_it(host, monkeypatch):
    assert await host.answers()
    monkeypatch.setattr(ssh, "_run", None)
    assert await host.answers()
    assert await host.answers()
    assert host.link.connections == 1


@hosts
async def test_a_connection_opened_for_the_old_protocol_carries_the_new(host):
    await host.git(host.share(), "-c", "protocol.version=0", "ls-remote", host.url)
    traced = await host.git(host.share(), GIT_TRACE_PACKET="1")
    assert b"< version 2" in traced.stderr
    assert host.link.connections == 1


@hosts
async def test_a_killed_master_is_replaced(host):
    assert await host.answers()
    pid = master(host.share())
    os.kill(pid, signal.SIGKILL)
    while (
        "refused" not in (said := control(host.share().socket, "check")) and "No such" not in said
    ):
        await trio.lowlevel.checkpoint()
    assert await host.answers()
    assert await host.answers()
    assert master(host.share()) != pid
    assert host.link.connections == 2


@hosts
async def test_after_the_network_changed_a_retired_connection_is_not_used(host):
    assert await host.answers()
    shared = host.share()
    host.link.round_trip = 1e6  # What the old connection sends never arrives.
    with trio.move_on_after(0.5) as waiting:
        await host.git(shared)
    assert waiting.cancelled_caught
    host.link.round_trip = 0
    shared.retire()
    assert await host.answers()
    assert host.link.connections == 2


@hosts
async def test_a_frozen_master_can_be_retired(host):
    assert await host.answers()
    pid = master(host.share())
    os.kill(pid, signal.SIGSTOP)
    try:
        host.share().retire()
        assert await host.answers()
    finally:
        os.kill(pid, signal.SIGKILL)


@hosts
async def test_a_revoked_key_stops_working_after_ten_minutes(host):
    assert await host.answers()
    (host.folder / "user.pub").write_text("")
    assert await host.answers()
    path = host.share().socket
    opened = os.stat(path).st_mtime - ssh.MAX_AGE - 1
    os.utime(path, (opened, opened))
    assert not await host.answers()


@hosts
@pytest.mark.parametrize("chosen_by", ["option", "variable", "config", "include", "file", "match"])
async def test_one_key_never_uses_the_connection_of_another(host, monkeypatch, chosen_by):
    known, unknown = host.folder / "user", host.new_key("stranger")
    rest = re.sub("IdentityFile.*\n", "", host.config.read_text())
    extra, flag = host.folder / "extra", host.folder / "flag"
    extra.mkdir()

    def choose(key):
        if chosen_by == "option":
            return f"-i {key}"
        if chosen_by == "variable":
            monkeypatch.setenv("KEY", str(key))
            return '-i "$KEY"'
        if chosen_by == "file":
            shutil.copy(key, extra / "new")
            (extra / "new").replace(host.state.parents[1] / "key")
            return f"-i {host.state.parents[1]}/key"
        if chosen_by == "config":
            host.config.write_text(f"IdentityFile {key}\n{rest}")
        elif chosen_by == "include":
            (extra / key.name).write_text("User nobody\n" if key == unknown else "")
        else:
            flag.write_text(key.name)
        return ""

    start = {
        "include": f"Include {extra}/*\nIdentityFile {known}\n",
        "match": f'Match exec "grep -q user {flag}"\nIdentityFile {known}\n',
    }
    host.config.write_text(start.get(chosen_by, "") + rest)
    assert await host.answers(choose(known))
    refused = await host.git(host.share(choose(unknown)))
    assert b"Permission denied" in refused.stderr


@hosts
async def test_each_agent_has_its_own_connection(host, monkeypatch):
    first = host.share().socket
    monkeypatch.setenv("SSH_AUTH_SOCK", str(host.folder / "agent"))
    assert host.share().socket != first


@hosts
@pytest.mark.parametrize("line", ["ControlPath ~/mine-%C", "ControlMaster no", "ControlPath none"])
async def test_multiplexing_settings_in_the_ssh_config_win(host, line):
    assert host.share()
    host.config.write_text(f"{host.config.read_text()}{line}\n")
    assert host.share() is None


@hosts
def test_a_config_whose_path_is_not_ascii_is_watched_too(tmp_path, state, sockets):
    config = tmp_path / "設定 é"
    for text, shared in (("User git\n", True), ("ControlMaster no\n", False)):
        config.write_text(text)
        assert bool(share_connection("mail:x", f"ssh -F '{config}'", None, state)) == shared


@hosts
@pytest.mark.parametrize("trouble", ["long", "odd", "read-only", "missing", "open to others"])
async def test_a_folder_that_cannot_hold_the_socket_is_passed_over(
    host, sockets, monkeypatch, trouble
):
    folder = sockets / {"long": "h" * 200, "odd": "50% 'off'"}.get(trouble, "x")
    if trouble == "read-only":
        folder = Path("/sys" if sys.platform == "linux" else "/")  # Even to root.
    elif trouble != "missing":
        folder.mkdir()
    if trouble == "open to others":
        (folder / f"pibmo-relay-{os.getuid()}").mkdir()
        (folder / f"pibmo-relay-{os.getuid()}").chmod(0o755)
    for name in ("HOME", "XDG_RUNTIME_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(folder))
    try:
        assert await host.answers()
        assert await host.answers()
        assert host.link.connections == 1
        assert Path(host.share().socket).parents[1] == Path("/tmp")
    finally:
        host.share().retire()


@hosts
async def test_where_no_socket_can_be_made_git_connects_as_usual(host, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(ssh.socket.socket, "bind", refuse)
    assert host.share() is None


@hosts
@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"{}", b"\xff", b'{"text": 1, "sources": 2}'])
async def test_a_damaged_record_of_the_settings_is_made_again(host, text):
    before = host.share()
    (record,) = (host.state / "ssh").iterdir()
    record.write_bytes(text)
    assert host.share() == before
