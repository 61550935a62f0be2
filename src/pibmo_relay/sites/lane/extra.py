"""Lanes need packages that the rest of pibmo-relay does without."""

from importlib.util import find_spec

from pibmo_relay.model.errors import RelayError, install_advice


def require_extra() -> None:
    """Call this before the first use of `api`, `keys`, `envelope`, `opening` or `postmaster`."""
    if not (find_spec("cryptography") and find_spec("httpx")):
        raise RelayError(
            "missing_extra", f"Lanes need the `sites` extra. Run: {install_advice('sites')}"
        )
