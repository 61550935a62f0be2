"""A private Gitea with one user and one repository: a real host, with its hooks for each ref."""

import json
import os
import pwd
import secrets
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stress.git import HarnessError, as_owner, run_tool
from stress.remotes.http import USER, basic_auth, store_login
from stress.remotes.servers import find_program

REPOSITORY = f"{USER}/mail.git"
_START_SECONDS = 90
# The server ends when the shell's input closes, which happens even if the harness is killed.
_UNTIL_INPUT_ENDS = '"$@" & read _; kill -9 $!; wait'
_SETTINGS = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[repository]
ROOT = {folder}/repositories
[security]
INSTALL_LOCK = true
[service]
DISABLE_REGISTRATION = true
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


@contextmanager
def gitea(folder: Path) -> Iterator[tuple[int, Path]]:
    """Run Gitea on loopback with its data in `folder`. Yields its port and the bare repository."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = folder / "app.ini"
    settings.write_text(_SETTINGS.format(folder=folder, port=port))
    password = secrets.token_hex(16)
    if os.geteuid() == 0:
        _give_to_nobody(folder, settings)
    user = pwd.getpwuid(folder.stat().st_uid).pw_name
    command = ["env", f"HOME={folder}", f"USER={user}", find_program("gitea"), "-c", str(settings)]
    run_tool(folder, *command, "migrate")
    account = ["--username", USER, "--password", password, "--email", "team@example.invalid"]
    run_tool(folder, *command, "admin", "user", "create", *account, "--must-change-password=false")
    log = folder / "gitea.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            ["sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command, "web"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            **as_owner(folder),
        ),
    ):
        _wait_for(port, log)
        _post(port, password, "user/repos", {"name": "mail", "private": True})
        # Members log in with a token, as on any host: a password is hashed again for each request.
        scopes = {"name": "stress", "scopes": ["write:repository"]}
        store_login(folder.parent, _post(port, password, f"users/{USER}/tokens", scopes)["sha1"])
        yield port, folder / "repositories" / REPOSITORY


def _give_to_nobody(folder: Path, settings: Path) -> None:
    """Gitea does not run as root, so it gets an unprivileged user and a way into its folder."""
    nobody = pwd.getpwnam("nobody")
    for path in (folder, settings):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    folder.parent.chmod(0o711)


def _wait_for(port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise HarnessError(f"Gitea did not start within {_START_SECONDS} s: {log.read_text()}")


def _post(port: int, password: str, path: str, content: object) -> dict[str, str]:
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/api/v1/{path}",
        json.dumps(content).encode(),
        {"Authorization": basic_auth(password), "Content-Type": "application/json"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=_START_SECONDS) as response:
        return dict(json.load(response))
