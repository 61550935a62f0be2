"""Starting a sync that outlives its caller. Hooks load this, so it imports next to nothing."""

import os
import sys

from pibmo_relay.store.files import StrPath, state_path

# The shell leaves at once, so that a long-lived caller has no child to reap.
_DETACH = ("/bin/sh", "-c", '"$@" &', "sh")


def start_background(store: StrPath) -> int:
    """Run `sync.background` in a session of its own. The pipe closes once it has polled."""
    with open(state_path(store, "polled"), "w"):
        pass
    done, held = os.pipe()
    # A host waits for all that holds a hook's output, and may kill the hook's process group.
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, held, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
    ]
    module = (sys.executable, "-Pm", "pibmo_relay.sync.background", os.path.abspath(store))
    try:
        shell = os.posix_spawn(
            _DETACH[0], [*_DETACH, *module], os.environ, file_actions=streams, setsid=True
        )
        os.waitpid(shell, 0)
    except OSError:
        os.close(done)
        raise
    finally:
        os.close(held)
    return done


def sync_in_background(store: StrPath) -> None:
    """As `start_background`, for a caller that does not wait. The next command tries again."""
    try:
        os.close(start_background(store))
    except OSError:
        return
