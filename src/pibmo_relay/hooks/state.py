"""What hooks remember between calls, in `.git/relay/hooks/` of the store. Deleting it is safe.

A hook with nothing new reads only this, so nothing slow to import belongs here.
"""

import json
import os
import sys
import time
from binascii import crc32

_LOCAL = "refs/relay/local"
_FETCH_INTERVAL = 30.0


def path_of(store: str, name: str = "") -> str:
    return os.path.join(store, ".git", "relay", "hooks", name)


class Session:
    """What one agent session has been told.

    `commit` is the local ref as last examined, and `folder` is where the session began.
    `announced` and `nudged` are the unread ids shown in a banner and counted at a stop.
    """

    def __init__(self, store: str, session_id: str, role: str | None) -> None:
        acting = (role, os.environ.get("RELAY_ROLE"), session_id)
        tail = "".join(filter(str.isalnum, session_id[-48:]))
        self.store = store
        self.path = path_of(store, f"session-{tail}-{crc32(ascii(acting).encode()):08x}")
        self.watch_path = f"{self.path}.watch"
        self.load(whole=False)

    def load(self, *, whole: bool) -> None:
        """The first line is small and enough to tell that nothing changed. The second has ids."""
        try:
            with open(self.path, "rb") as file:
                commit, has_remote, folder, problems = json.loads(file.readline())
                announced, nudged = json.loads(file.readline()) if whole else ([], [])
        except (OSError, ValueError, TypeError):
            commit, has_remote, folder, problems, announced, nudged = None, False, "", [], [], []
        self.commit: str | None = commit
        self.has_remote: bool = has_remote
        self.folder: str = folder
        self.problems: list[str] = problems
        self.announced: set[str] = set(announced)
        self.nudged: set[str] = set(nudged)

    def save(self) -> None:
        """Hold the session's lock for this."""
        with open(f"{self.path}.new", "w") as file:
            print(json.dumps([self.commit, self.has_remote, self.folder, self.problems]), file=file)
            print(json.dumps([[*self.announced], [*self.nudged]]), file=file)
        os.replace(file.name, self.path)

    def unreported(self, problems: list[str]) -> list[str]:
        """Those of the current `problems` that the last hook did not have too."""
        known, self.problems = self.problems, problems
        return [problem for problem in problems if problem not in known]


def local_commit(store: str) -> str | None:
    """Where the store's local ref points, read from its file or from where `git gc` packs it."""
    if loose := read(os.path.join(store, ".git", _LOCAL)):
        return loose
    packed = read(os.path.join(store, ".git", "packed-refs")).split("\n")
    return next((line.split()[0] for line in packed if line.endswith(f" {_LOCAL}")), None)


def sync_if_due(session: Session) -> None:
    """Start a sync, unless something has just fetched into this clone or a hook has tried to."""
    store = session.store
    stamps = (os.path.join(store, ".git", "relay", "fetched"), path_of(store, "tried"))
    if session.has_remote and min(map(age, stamps)) > _FETCH_INTERVAL:
        os.close(start_sync(store))


def age(path: str) -> float:
    try:
        return abs(time.time() - os.stat(path).st_mtime)
    except FileNotFoundError:
        return float("inf")


def start_sync(store: str) -> int:
    """Run `hooks.sync` in a process that may outlive this one. Returns a pipe that it closes."""
    with open(path_of(store, "tried"), "w"):
        pass
    done, held = os.pipe()
    if os.fork() == 0:
        try:
            # The host waits for all that holds the hook's output, and may kill the hook's group.
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for source, target in ((nothing, 0), (held, 1), (nothing, 2)):
                os.dup2(source, target)
            os.execv(sys.executable, [sys.executable, "-Pm", "pibmo_relay.hooks.sync", store])
        finally:
            os._exit(1)
    os.close(held)
    return done


def sync_failure(store: str) -> str:
    """Why the hooks' last sync failed, or "" if it did not."""
    return read(path_of(store, "failure"))


def read(path: str) -> str:
    """A small file's text, or "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
