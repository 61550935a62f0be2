"""What hooks remember between calls, in `.git/relay/hooks/` of the store. Deleting it is safe.

A hook with nothing new reads only this, so nothing slow to import belongs here.
"""

import json
import os
from binascii import crc32

from pibmo_relay.app.polling import state_path, write_atomically


class AgentSession:
    """What one agent session has been told.

    `commit` is the local ref as last examined, `folder` is where the session began, and `role`
    is the member that it was found to be.
    `announced` and `nudged` are the unread ids shown in a banner and counted at a stop.
    """

    def __init__(self, store: str, session_id: str, role: str | None) -> None:
        acting = (role, os.environ.get("RELAY_ROLE"), session_id)
        tail = "".join(filter(str.isalnum, session_id[-48:]))
        self.store = store
        self.path = state_path(
            store, "hooks", f"session-{tail}-{crc32(ascii(acting).encode()):08x}"
        )
        self.watch_path = f"{self.path}.watch"
        self.load(whole=False)

    def load(self, *, whole: bool) -> None:
        """The first line is small and enough to tell that nothing changed. The second has ids."""
        try:
            with open(self.path, "rb") as file:
                commit, has_remote, folder, role, problems = json.loads(file.readline())
                announced, nudged = json.loads(file.readline()) if whole else ([], [])
        except OSError, ValueError, TypeError:
            commit, has_remote, folder, role = None, False, "", ""
            problems, announced, nudged = [], [], []
        self.commit: str | None = commit
        self.has_remote: bool = has_remote
        self.folder: str = folder
        self.role: str = role
        self.problems: list[str] = problems
        self.announced: set[str] = set(announced)
        self.nudged: set[str] = set(nudged)

    def save(self) -> None:
        """Hold the session's lock for this."""
        lines = (
            [self.commit, self.has_remote, self.folder, self.role, self.problems],
            [[*self.announced], [*self.nudged]],
        )
        write_atomically(self.path, "\n".join(map(json.dumps, lines)).encode())

    def unreported(self, problems: list[str]) -> list[str]:
        """Those of the current `problems` that the last hook did not have too."""
        known, self.problems = self.problems, problems
        return [problem for problem in problems if problem not in known]
