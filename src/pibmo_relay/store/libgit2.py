"""Loading pygit2 in a process that is ours alone."""

import os
import sys


def load_without_certificates() -> None:
    """Import pygit2 with no root certificate to read. Call this before any thread starts.

    git does all our networking. pygit2 would still parse every certificate on import, which is a
    sixth of a short command's work, and it fails to import on a machine that has none.
    """
    if "pygit2" in sys.modules:
        return
    # It ignores what is not a regular file, and then insists on a folder.
    nothing = {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": os.path.dirname(__file__)}
    before = {name: os.environ[name] for name in nothing if name in os.environ}
    os.environ.update(nothing)
    try:
        import pygit2  # noqa: F401
    finally:
        for name in nothing:
            del os.environ[name]
        os.environ.update(before)
