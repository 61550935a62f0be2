"""The errors that callers are meant to handle."""

import sys
from collections.abc import Iterable
lazy import shlex
lazy from difflib import get_close_matches
lazy from importlib.util import find_spec

from pibmo_relay.model.results import Noted
lazy from pibmo_relay.model.leases import Lease

# Refusals that may only mean that this clone has not fetched yet.
MAYBE_STALE = (
    "unknown_recipient",
    "unknown_role",
    "no_role",
    "no_roster",
    "not_found",
    "unknown_group",
    "empty_group",
    "needs_upgrade",
)

EXTRAS = {"mcp": ["mcp>=2.4,<3"], "sites": ["cryptography>=51", "httpx>=0.29"]}


class RelayError(Exception, Noted):
    """A refusal or a failure, said in one line.

    `code` is a stable name for programs. `message` gives the cause, and the next step if there
    is one. A write that raises this has committed nothing.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}


class TopologyGuardError(RelayError):
    """The roster puts several operating-system users on one shared clone."""


class DamagedError(RelayError):
    """A git object of this clone is missing or unreadable."""

    def __init__(self, detail: str) -> None:
        super().__init__(
            "damaged",
            f"The store's git objects are damaged ({detail}). Run `pibmo-relay doctor --fix`.",
        )


class TimedOutError(RelayError):
    """`wait` or `ask` ran out of time. `reply_to` is the id to resume with, if there is one."""

    def __init__(self, seconds: float, reply_to: str | None) -> None:
        message = f"No mail arrived in {seconds:g} s."
        if reply_to:
            message = f"No reply in {seconds:g} s. Resume with `wait --reply-to {reply_to}`."
        super().__init__("timeout", message)
        self.reply_to = reply_to

    def as_json(self) -> dict[str, str]:
        return super().as_json() | ({"reply_to": self.reply_to} if self.reply_to else {})


def install_advice(extra: str) -> str:
    """A shell command that adds what one of this package's extras needs to this very Python.

    It names the dependencies, since the package's own name on an index may be someone else's.
    """
    # uv and pipx make environments with no pip in them.
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    elif "pipx" in sys.prefix:
        installer = ["pipx", "inject", "pibmo-relay"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *EXTRAS[extra]])


class UnavailableError(RelayError):
    """Another member has it, or nothing is free. `lease` is what is in the way, if anything."""

    def __init__(self, code: str, message: str, lease: Lease | None = None) -> None:
        super().__init__(code, message)
        self.lease = lease

    def as_json(self) -> dict[str, str]:
        held = (
            {"holder": self.lease.holder, "until": self.lease.as_json()["until"]}
            if self.lease
            else {}
        )
        return super().as_json() | held


class NoVerdictError(RelayError):
    """The remote did not decide a claim in time."""

    def __init__(self, message: str) -> None:
        super().__init__("no_verdict", message)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of, if any is near."""
    spelled = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word.lower(), spelled, n=1)
    return spelled[near[0]] if near else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest choice or else lists some."""
    choices = list(choices)
    if near := closest(word, choices):
        return f" Did you mean {near!r}?"
    more = ", ..." if len(choices) > 12 else "."
    return f" Choose from: {', '.join(choices[:12])}{more}" if choices else ""


def check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    """Raise RelayError, with a suggestion, if `value` is given and is not one of `choices`."""
    if value is not None and value not in choices:
        raise RelayError(f"bad_{name}", f"Unknown {name} {value!r}.{suggestion(value, choices)}")
