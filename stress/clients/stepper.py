"""The real command line, made to wait at each of the engine's events until the harness answers.

Run as `python stepper.py FD ARGS...`. The answer is an empty line, or the size in bytes beyond
which this process and its children can no longer write to any file.
"""

import resource
import signal
import socket
import sys
import threading

from pibmo_relay import log_to
from pibmo_relay.cli import main


class Stepper:
    def __init__(self, fd: int) -> None:
        self._harness = socket.socket(fileno=fd)
        self._harness.set_inheritable(False)
        self._turn = threading.Lock()

    def info(self, event: str, /, **fields: object) -> None:
        with self._turn:
            self._harness.sendall(event.encode())
            room = self._harness.recv(64).strip()
        if room:
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), most))


if __name__ == "__main__":
    # Blocked, so that git sees a failed write as it would on a full disk, and does not die.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGXFSZ])
    log_to(Stepper(int(sys.argv.pop(1))))
    main()
