"""A vault check-in of 100 queued messages against one of 1.

It uses the real sgit and its real server, from the environment that SGIT_VENV names. Both default
to outside hosts, so `loopback_server` is the only way in which this project starts them.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import tenacity

from stress.benchmarks.bench import Bench
from stress.benchmarks.timing import Sample, interleave
from stress.git import HarnessError

ACCESS_TOKEN = "loopback-access-token"
_MESSAGES = 100
_SERVER = "sgraph_ai_app_send.lambda__user.lambda_function.lambda_handler__user:app"


def sgit_programs() -> Path:
    folder = Path(os.environ.get("SGIT_VENV", ""), "bin").absolute()
    if not (folder / "sgit").exists():
        raise HarnessError("set SGIT_VENV to a venv with sgit-ai and sgraph-ai-app-send")
    return folder


@dataclass(frozen=True)
class Server:
    """A server that keeps its vaults in memory."""

    url: str

    @property
    def environment(self) -> dict[str, str]:
        """What any process needs to find sgit, and to keep it to this server."""
        path = f"{os.environ['PATH']}{os.pathsep}{sgit_programs()}"
        return {"PATH": path, "SGIT_DEFAULT_BASE_URL": self.url, "no_proxy": "*"}

    def sgit(self, folder: Path, *args: str | Path, stdin: str = "") -> str:
        """Run sgit in `folder`, and return what it printed."""
        return _run([sgit_programs() / "sgit", *args], folder, self.environment, stdin)

    def create(self, folder: Path) -> None:
        """Make a vault in `folder`. It cannot be cloned until it has been pushed."""
        self.sgit(folder.parent, "create", folder.name, *self._login)
        (folder / "README.md").write_text("A shared vault.\n")
        self.sgit(folder, "commit", "Start")
        self.sgit(folder, "push")

    def clone(self, source: Path, folder: Path) -> None:
        key = (source / ".sg_vault/local/vault_key").read_text()
        self.sgit(folder.parent, "clone", "-", folder, *self._login, stdin=key)

    @property
    def _login(self) -> tuple[str, ...]:
        return "--base-url", self.url, "--token", ACCESS_TOKEN


@contextmanager
def loopback_server(home: Path) -> Iterator[Server]:
    """Run the server until the block ends. It inherits no variable: some would send it to AWS."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "SEND__STORAGE_MODE": "memory",
        "AWS_EC2_METADATA_DISABLED": "true",
        "SGRAPH_SEND__ACCESS_TOKEN": ACCESS_TOKEN,
    }
    address = ("--host", "127.0.0.1", "--port", str(port))
    command = [str(sgit_programs() / "python"), "-m", "uvicorn", *address, _SERVER]
    with (
        (home / "server.log").open("wb") as log,
        subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_until_healthy(port)
            yield Server(f"http://127.0.0.1:{port}")
        finally:
            process.kill()


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(ConnectionError),
    wait=tenacity.wait_fixed(0.1),
    stop=tenacity.stop_after_delay(90),
    reraise=True,
)
def _wait_until_healthy(port: int) -> None:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(
            "GET", "/api/info/health", headers={"x-sgraph-access-token": ACCESS_TOKEN}
        )
        if (status := connection.getresponse().status) != 200:
            raise HarnessError(f"the server's health check gave HTTP {status}")
    finally:
        connection.close()


def _run(command: list[str | Path], folder: Path, added: Mapping[str, str], stdin: str = "") -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **added},
        input=stdin,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise HarnessError(f"{Path(command[0]).name} {command[1]} failed: {done.stderr.strip()}")
    return done.stdout


def time_check_in(server: Server, folder: Path, messages: int) -> float:
    """Seconds for one `flush` to carry `messages` into a new vault, as a second clone confirms."""
    folder.mkdir()
    environment = server.environment | {"RELAY_STORE_DIR": str(folder / "store")}
    programs = Path(sys.executable).parent

    def relay(*args: str, stdin: str = "") -> str:
        return _run([programs / "pibmo-relay", *args, "--role", "desk"], folder, environment, stdin)

    server.create(folder / "vault")
    _run([programs / "pibmo-relay-install", "--members", "desk", "--store", "store"], folder, {})
    relay("site", "add", "far", "--vault", "vault", "--as", "desk=desk.near", "--peer", "ops.far")
    lines = (
        json.dumps({"to": "ops.far", "subject": f"Item {n}", "body": f"Line {n}.\n" * 100})
        for n in range(messages)
    )
    relay("send", "--batch", "-", "--queue", stdin="\n".join(lines))
    started = time.perf_counter()
    relay("flush")
    took = time.perf_counter() - started
    server.clone(folder / "vault", folder / "peer")
    if (arrived := len(list(folder.glob("peer/mail/mailroom/ops.far/*.eml")))) != messages:
        raise HarnessError(f"{arrived} of {messages} messages reached the vault")
    return took


def check_in(bench: Bench) -> None:
    def once(server: Server, messages: int) -> Sample:
        with bench.folder() as folder:
            return Sample(time_check_in(server, folder / "team", messages))

    with bench.folder() as home, loopback_server(home) as server:
        rivals = {size: partial(once, server, size) for size in (_MESSAGES, 1)}
        many, one = (s.seconds for s in interleave(rivals, bench.few, warm_up=False).values())
    bench.results.at_most(
        2, f"A check-in of {_MESSAGES} messages, against one of 1", "s", many, one
    )
