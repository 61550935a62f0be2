"""The git program, as the harness runs it."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import trio

BRANCH = "refs/heads/main"
REWOUND = "refs/rewound"
"""Where the remote keeps, hidden from members, each tip that a fault moved the branch back from."""


class HarnessError(Exception):
    """The harness could not do its own part. This says nothing about the product."""


@contextmanager
def workspace() -> Iterator[Path]:
    """A new folder under TMPDIR. It is removed on leaving, unless it then holds a file `keep`.

    Inside the block, the user's git settings, proxies and relay variables are hidden.
    """
    root = Path(tempfile.mkdtemp(prefix="relay-stress-")).resolve()
    home = root / "home"
    home.mkdir()
    (home / ".gitconfig").write_text(
        "[user]\nname = Stress\nemail = stress@example.invalid\n[init]\ndefaultBranch = main\n"
        # Gitea's repository may belong to another user, and the checker must read it.
        "[safe]\ndirectory = *\n"
    )
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GIT_", "RELAY_", "XDG_")) and not name.lower().endswith("_proxy")
    }
    ours = {"HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
    try:
        with mock.patch.dict(os.environ, kept | ours, clear=True):
            yield root
    finally:
        if not (root / "keep").exists():
            shutil.rmtree(root, ignore_errors=True)


def as_owner(folder: Path) -> dict[str, Any]:
    """`Popen` arguments to work in `folder` as its owner, who differs only for Gitea under root."""
    stat = folder.stat()
    if stat.st_uid == os.geteuid():
        return {"cwd": folder}
    return {"cwd": folder, "user": stat.st_uid, "group": stat.st_gid, "extra_groups": []}


def run_tool(folder: Path, *command: str | Path, stdin: bytes = b"") -> bytes:
    """Run a program to its end and return its output. Raises `HarnessError` if it fails."""
    done = subprocess.run(command, input=stdin, capture_output=True, **as_owner(folder))
    if done.returncode:
        said = (done.stderr + done.stdout).decode(errors="replace").strip()
        raise HarnessError(f"{' '.join(map(str, command))} failed in {folder}: {said}")
    output: bytes = done.stdout
    return output


def git(repo: Path, *args: str | Path, stdin: bytes = b"") -> str:
    """Run git, blocking, and return its output. Raises `HarnessError` if it fails."""
    return run_tool(repo, "git", *args, stdin=stdin).decode().strip()


async def try_git(repo: Path, *args: str, stdin: bytes = b"") -> str | None:
    """Run git and return its output, or None if it failed."""
    done = await trio.run_process(
        ["git", *args],
        stdin=stdin,
        capture_stdout=True,
        stderr=subprocess.DEVNULL,
        check=False,
        start_new_session=True,
        deliver_cancel=_end_group,
        **as_owner(repo),
    )
    return None if done.returncode else done.stdout.decode(errors="replace").strip()


async def _end_group(process: trio.Process) -> None:
    # TERM lets git remove its lock files, and the group includes its transport helpers.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)


def read_tip(bare: Path) -> str:
    """The commit at the branch's tip now. Read from the files, as it is asked after every write."""
    try:
        return (bare / BRANCH).read_text().strip()
    except FileNotFoundError:
        packed = (bare / "packed-refs").read_text().splitlines()
        return next(line.split()[0] for line in packed if line.endswith(f" {BRANCH}"))
