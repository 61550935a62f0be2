"""Waking an agent that has stopped, for a host that runs a hook in the background."""

import os
import select
from functools import partial
from pathlib import Path

lazy import trio

from pibmo_relay.app import polling
from pibmo_relay.hooks import news
from pibmo_relay.hooks.state import AgentSession
lazy from pibmo_relay.app.waiting import watching_store

# Just inside the timeout that the installer registers.
_LONGEST = 4 * 3600 - 60
_TICK = 0.5


def watch(session: AgentSession, role: str | None) -> str:
    """Wait for mail that no stop has counted, and return the line that says so.

    Returns "" if the session gets a prompt, starts a newer watch or ends, or after some hours.
    """
    mine = str(os.getpid())
    with news.locked(session, wait=True):
        Path(session.watch_path).write_text(mine)
    host = select.poll()
    host.register(2, select.POLLERR | select.POLLHUP)

    async def until_mail() -> str:
        seen = None
        async with watching_store(Path(session.store)):
            with trio.move_on_after(_LONGEST):
                while True:
                    # Pausing first leaves mail that is already here to the stop hook beside us.
                    await trio.sleep(_TICK)
                    if host.poll(0) or polling.read_text(session.watch_path) != mine:
                        break
                    if (commit := polling.local_commit(session.store)) != seen:
                        seen = commit
                        if text := await trio.to_thread.run_sync(partial(_look, session, role)):
                            return text
        return ""

    return trio.run(until_mail)


def _look(session: AgentSession, role: str | None) -> str:
    with news.locked(session, wait=True):
        if os.path.isdir(session.folder):
            os.chdir(session.folder)
        found = news.look("stop", session, role, continuing=False)
        session.save()
    for line in found.notices:
        if line not in session.problems:
            polling.keep_notice(session.store, line)
    return found.text
