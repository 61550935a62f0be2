"""`git daemon` and `sshd`, started for one connection at a time.

They listen nowhere and end with their connection, so none can outlive the harness. It also keeps
git daemon's listen backlog of five from adding TCP retransmissions to a benchmark.
"""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from stress.git import HarnessError, git, run_tool
from stress.remotes.link import Backend


def find_program(name: str) -> str:
    """The absolute path of a program that a transport needs."""
    variable = f"STRESS_{name.upper()}"
    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(os.environ.get(variable) or name, path=search)
    if found is None:
        raise HarnessError(f"this transport needs {name}: put it on PATH or name it in {variable}")
    return os.path.abspath(found)


@asynccontextmanager
async def connect(port: int) -> AsyncIterator[trio.SocketStream]:
    """A connection to a server of ours on loopback."""
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        yield stream


@asynccontextmanager
async def _spawn(command: Sequence[str]) -> AsyncIterator[trio.SocketStream]:
    ours, theirs = socket.socketpair()
    stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
    with theirs, trio.CancelScope(shield=True):
        server = await trio.lowlevel.open_process(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL
        )
    try:
        async with stream:
            yield stream
    finally:
        # Not killed: a push whose client has gone may still land, as on a real host.
        with trio.CancelScope(shield=True):
            await server.wait()


def git_daemon(folder: Path) -> Backend:
    """Serve the repositories in `folder` over `git://`, pushes included."""
    program = f"{git(folder, '--exec-path')}/git-daemon"
    options = ["--inetd", "--log-destination=none", "--export-all", "--enable=receive-pack"]
    return partial(_spawn, [program, *options, f"--base-path={folder}"])


def sshd(folder: Path) -> Backend:
    """Serve SSH to the current user, with keys made in `folder` that open nothing else."""
    program = find_program("sshd")
    for key in ("host", "user"):
        run_tool(folder, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    config = folder / "sshd_config"
    config.write_text(
        f'HostKey "{folder}/host"\nAuthorizedKeysFile "{folder}/user.pub"\n'
        "AuthenticationMethods publickey\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
        "DisableForwarding yes\nKexAlgorithms curve25519-sha256\n"
        f'SetEnv "HOME={Path.home()}" "PATH={os.environ["PATH"]}" GIT_CONFIG_NOSYSTEM=1\n'
    )
    run_tool(folder, program, "-t", "-f", config)
    (folder / "known_hosts").write_text(f"stress {(folder / 'host.pub').read_text()}")
    ssh = shlex.join(["ssh", "-F", str(folder / "ssh_config")])
    git(folder, "config", "--global", "core.sshCommand", ssh)
    return partial(_spawn, [program, "-i", "-e", "-f", str(config)])


def ssh_alias(folder: Path, port: int) -> str:
    """Name `port` in the SSH configuration, the only place that says how to reach it."""
    alias = f"mail-host-{port}"
    with (folder / "ssh_config").open("a") as config:
        config.write(
            f"Host {alias}\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
            f'IdentityFile "{folder}/user"\nIdentitiesOnly yes\nIdentityAgent none\n'
            f'HostKeyAlias stress\nUserKnownHostsFile "{folder}/known_hosts"\n'
        )
    return alias
