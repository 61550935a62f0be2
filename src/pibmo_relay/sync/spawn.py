"""Starting a sync that outlives its caller. Hooks load this, so it imports next to nothing."""

import os
import sys
lazy import subprocess

from pibmo_relay.store.files import StrPath, state_path

# The shell leaves at once, so that a long-lived caller has no child to reap.
_DETACH = ("/bin/sh", "-c", '"$@" &', "sh")


def start_background(store: StrPath) -> int:
    """Run `sync.background` in a session of its own. The pipe closes once it has polled."""
    with open(state_path(store, "polled"), "w"):
        pass
    done, held = os.pipe()
    module = (sys.executable, "-Pm", "pibmo_relay.sync.background", os.path.abspath(store))
    try:
        # A host waits for all that holds a hook's output, and may kill the hook's process group.
        # `os.posix_spawn` would save an import, but some builds of Python lack its `setsid`.
        subprocess.run(
            [*_DETACH, *module],
            stdin=subprocess.DEVNULL,
            stdout=held,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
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
