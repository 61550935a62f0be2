"""`python -S launcher.py FD COMMAND...` runs a command and writes its time and memory to FD.

A child's peak memory starts at its parent's, so the parent has to be as small as this one.
"""

import os
import sys
import time

if __name__ == "__main__":
    report, command = int(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(report, False)
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    os.write(report, f"{seconds} {peak}".encode())
    sys.exit(os.waitstatus_to_exitcode(status))
