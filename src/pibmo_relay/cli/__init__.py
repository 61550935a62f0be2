"""The two programs. Nothing is imported until it is known which command runs."""

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def main() -> NoReturn:
    """`pibmo-relay`."""
    _start()
    if sys.argv[1:2] == ["hook"] and "--help" not in sys.argv:
        from pibmo_relay.hooks import entry

        _leave(entry.main(sys.argv[2:]))
    from pibmo_relay.cli import app

    _leave(app.run(app.relay_command(), "pibmo-relay", sys.argv[1:]))


def install_main() -> NoReturn:
    """`pibmo-relay-install`."""
    _start()
    from pibmo_relay.cli import app

    _leave(app.run(app.install_command(), "pibmo-relay-install", sys.argv[1:]))


def _start() -> None:
    # Imports make no garbage, and looking for it costs a tenth of a short command's time.
    gc.set_threshold(200_000)


def _leave(status: int) -> NoReturn:
    # Everything is closed and on disk by now, and tearing modules down would cost as much again.
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib is too slow to import for a hook.
            stream.flush()
        except OSError, AttributeError:
            pass
    os._exit(status)
