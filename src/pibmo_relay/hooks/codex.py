"""Waking an idle Codex, which takes no notice of how a background hook ends."""

import subprocess

from pibmo_relay.model.errors import RelayError

_TIMEOUT = 60


def wake(thread: str, text: str) -> None:
    """Give `text` to a session as its next prompt. Raises RelayError if Codex does not take it."""
    try:
        subprocess.run(
            ["codex", "queue", f"--thread={thread}", f"--message={text}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stderr", None) or b""
        cause = said.decode(errors="replace").strip().rpartition("\n")[2] or error
        raise RelayError("wake", f"Mail came, but `codex queue` failed: {cause}") from None
