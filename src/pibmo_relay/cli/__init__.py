"""The two programs. A hook bypasses typer, which would take most of its time."""

import gc
import os
import sys
lazy from typing import NoReturn

lazy from pibmo_relay.cli import app
lazy from pibmo_relay.hooks import entry

_FOR_TYPER = ("--help", "-v", "--verbose", "--log-format")


def main() -> NoReturn:
    """`pibmo-relay`."""
    _start()
    if sys.argv[1:2] == ["hook"] and not any(word.startswith(_FOR_TYPER) for word in sys.argv):
        _leave(entry.main(sys.argv[2:]))
    _leave(app.run(app.relay_command(), "pibmo-relay", sys.argv[1:]))


def install_main() -> NoReturn:
    """`pibmo-relay-install`."""
    _start()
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
