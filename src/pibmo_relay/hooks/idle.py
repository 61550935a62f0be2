"""Waking an agent that has ended its turn, for a host that runs a hook in the background."""

import os
import select
import time
from contextlib import suppress
from pathlib import Path

from pibmo_relay.hooks import news, state

# Just inside the timeout that the installer registers.
_LONGEST = 4 * 3600 - 60
_POLL_MS = 500


def watch(session: state.Session, role: str | None) -> str:
    """Wait for mail that no stop has counted, and return the line that says so.

    Returns "" if the session gets a prompt, starts a newer watch or ends, or after some hours.
    """
    # Without its terminal interface, as under `claude -p`, Claude Code waits for this hook to end.
    if os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") != "cli":
        return ""
    claim, mine = Path(session.watch_path), str(os.getpid())
    with news.turn(session, wait=True):
        claim.write_text(mine)
    host = select.poll()
    host.register(2, select.POLLERR | select.POLLHUP)
    deadline, seen = time.monotonic() + _LONGEST, None
    # Pausing first leaves mail that is already here to the stop hook, which starts beside this one.
    while not host.poll(_POLL_MS):
        if time.monotonic() > deadline or state.read(session.watch_path) != mine:
            break
        if (commit := state.local_commit(session.store)) != seen:
            seen = commit
            with news.turn(session, wait=True):
                if os.path.isdir(session.folder):
                    os.chdir(session.folder)
                text, _ = news.look("stop", session, role, continuing=False)
                session.save()
            if text:
                return text
        state.sync_if_due(session)
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
    return ""
