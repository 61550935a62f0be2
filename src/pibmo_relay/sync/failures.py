"""Reading git's complaints: what went wrong, and whether trying again can help."""

import re

from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.text import inert


class SyncError(RelayError):
    """The remote could not be reached or said no. Retrying will not help; the mail stays queued."""


class DeclinedError(SyncError):
    """The remote took the push, and a hook or a rule of its own refused it."""


class TransientError(SyncError):
    """A timeout, a busy host or a dropped connection."""


class RaceError(TransientError):
    """The branch could not be moved: someone else got there first, or it is locked."""


_FINAL = re.compile(
    r"authentication failed|permission denied|could not read (username|password)|access denied"
    r"|host key verification|returned error: 40[134]|HTTP 40[134]",
    re.IGNORECASE,
)
_TRANSIENT = re.compile(
    r"(error:|HTTP) (408|429|5\d\d)|timed out|connection (reset|closed)|hung up unexpectedly"
    r"|early EOF|unexpected disconnect|empty reply|RPC failed|broken pipe|read error|write error"
    r"|failure when receiving|transfer closed|bad line length|not our ref|bad object refs/relay/"
    r"(parked|fetches)|died of signal|bad pack header|expected flush|remote failure"
    # With nothing else said, the other end closed the connection before it spoke.
    r"|\Afatal: could not read from remote",
    re.IGNORECASE,
)
_DAMAGED = re.compile(
    r"^(error|fatal): .*(object file .* is empty|is corrupt|corrupt loose object|bad (tree )?object"
    r"|unable to (read|unpack) |inflate|did not send all necessary|unresolved deltas"
    r"|failed to read delta|could not read [0-9a-f]{40})",
    re.IGNORECASE | re.MULTILINE,
)
_DECLINED = re.compile(
    r"declined|denied|deny|protected|prohibited|not allowed|permission|hidden|funny|checked out",
    re.IGNORECASE,
)
_BOILERPLATE = re.compile(r"hint:|To |Done$|Please make sure|and the repository|error: failed to p")


def failure(action: str, stderr: str) -> RelayError:
    """The error for a fetch or push that ended without a verdict on any ref."""
    words = git_words(stderr)
    if _DAMAGED.search(stderr) and "bad object refs/relay/fetches" not in stderr:
        return DamagedError(words)
    if _TRANSIENT.search(stderr) and not _FINAL.search(stderr):
        return TransientError("remote_busy", f"{action} failed: {words}")
    return SyncError("remote_failed", f"{action} failed: {words}")


def rejection(action: str, verdict: str, stderr: str) -> RelayError:
    """The error for a ref that git reported as rejected, with `verdict` as its reason."""
    words = git_words(f"{verdict}\n{stderr}")
    if _DECLINED.search(verdict) and not verdict.startswith("[rejected]"):
        return DeclinedError("remote_declined", f"{action} was declined: {words}")
    if re.search("remote failure|unpack|missing necessary|migrate", verdict):
        return TransientError("remote_busy", f"{action} failed: {words}")
    # The wording of a lost race varies by version of git, so it is whatever else remains.
    return RaceError("race", f"{action} was rejected: {words}")


def git_words(output: str) -> str:
    """git's own explanation on one line, without advice and without any login in a URL."""
    lines = (line.removeprefix("remote:").strip() for line in output.splitlines())
    text = "; ".join(dict.fromkeys(line for line in lines if line and not _BOILERPLATE.match(line)))
    return inert(hide_credentials(text), 600) or "git gave no reason"


def hide_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(://[^\s?']*\?)[^\s']+", r"\1***", text)
