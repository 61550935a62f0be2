"""Reading git's complaints: what went wrong, and whether trying again can help."""

import re
from collections.abc import Callable
from functools import partial

from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.text import inert
from pibmo_relay.store.upstream import hide_credentials


class SyncError(RelayError):
    """The remote could not be reached or said no. Retrying will not help; the mail stays queued."""


class LoginError(SyncError):
    """The host refused the login. Asking again could get this address banned."""


class DeclinedError(SyncError):
    """The remote took the push, and a hook or a rule of its own refused it."""


class TooLargeError(DeclinedError):
    """The push is over a limit on size."""


class TransientError(SyncError):
    """A busy host or a dropped connection."""


class SilentError(TransientError):
    """The remote sent nothing for too long."""


class UnknownError(TransientError):
    """Words that are known neither as a race nor as final."""


class RaceError(TransientError):
    """The remote could not move a ref: someone else got there first, or it is locked."""


class BehindError(TransientError):
    """The branch was not where we had last seen it, so nothing was sent."""


def _any(*phrases: str) -> Callable[[str], object]:
    """A search for any of these. It is compiled on first use, since most commands meet no error."""
    return partial(re.search, "(?im)" + "|".join(phrases))


_LOGIN = _any(
    r"authentication failed|permission denied \(|permission denied, please|access denied",
    r"could not read (username|password)|host key verification|too many authentication",
    r"(returned error:|HTTP) 401|unable to access .*returned error: 403",
)
_FINAL = _any(
    r"(returned error:|HTTP) 40[34]|permission .*denied|not found|does not appear to be a git",
    r"not exported|connection refused|couldn.t connect|could not (connect|resolve)",
    r"no route to host|unable to look up|network is unreachable|certificate|is read.only",
    r"dubious ownership",
)
_BUSY = _any(
    r"(error:|HTTP) (408|429|5\d\d)|internal server error|\(failure\)|due to load|try again later",
    r"API unreachable|too many (times|requests)|rate limit|temporar(il)?y|service unavailable",
)
_DROPPED = _any(
    r"timed out|connection (reset|closed)|hung up unexpectedly|early EOF|unexpected disconnect",
    r"empty reply|RPC failed|broken pipe|(read|write) error|failure when receiving|transfer closed",
    r"bad line length|not our ref|bad object refs/relay/(parked|fetches)|died of signal",
    r"bad pack header|expected flush|remote failure|unpack(er)? (failed|error)|missing necessary",
    r"migrate|non-properly terminated|SSL_ERROR_SYSCALL|HTTP/?2 (framing|stream)|mux_client",
    # With nothing else said, the other end closed the connection before it spoke.
    r"\Afatal: could not read from remote",
)
_TOO_LARGE = _any(
    r"exceeds? .{0,40}(size|limit)|(error:|HTTP) 413|too (large|big)|GH001|TF402462|size limit"
)
_DAMAGED = _any(
    r"^(error|fatal): .*(object file .* is empty|is corrupt|corrupt loose object|bad (tree )?object"
    r"|unable to (read|unpack) |inflate|did not send all necessary|unresolved deltas"
    r"|failed to read delta|could not read [0-9a-f]{40})"
)
_DECLINED = _any(
    r"declined|denied|deny|protected|prohibited|not (allowed|permitted)|permission|hidden|funny",
    r"checked out|refusing to|violat|secrets?\b|\b(TF|VS)\d{6}|\bGH0\d\d",
)
_RACE = _any(
    r"failed to (update ref|lock|delete)|cannot lock|incorrect old value|already exists",
    r"atomic (transaction|push) fail|non-fast-forward|fetch first|TF401028|already been updated",
    r"reference does not exist",
)
_SHA256 = _any(r"hash algorithm|mismatched algorithms|object format|unknown object hash")
_SIGNING = _any(r"signature|\bGPG\b|(un|be |not )signed(?!-off)|signed commits")
_NOISE = (
    r"hint:|To |From |Done$|Please make sure|and the repository|error: failed to push|Total \d"
    r"|Delta compression|(Enumerating|Counting|Compressing|Writing|Receiving|Resolving|Unpacking) "
    r"(objects|deltas)|[\W_]*$"
)
_MAX_WORDS = 1500


def failure(action: str, stderr: str) -> RelayError:
    """The error for a call that ended without a verdict on any ref."""
    said = "\n".join(_lines(stderr))
    text = f"{action} failed: {git_words(stderr)}"
    if _SHA256(said):
        return SyncError(
            "remote_sha256",
            f"{action} failed: that repository uses SHA-256 ids, and a store needs SHA-1. "
            "Make it with `git init --bare --object-format=sha1`.",
        )
    if _TOO_LARGE(said) and not _BUSY(said):
        return TooLargeError("remote_declined", text)
    if _DAMAGED(stderr) and "bad object refs/relay/fetches" not in said:
        return DamagedError(git_words(stderr))
    if _BUSY(said):
        return TransientError("remote_busy", text)
    if _LOGIN(said):
        return LoginError("remote_failed", text)
    if _FINAL(said):
        return SyncError("remote_failed", text)
    if "support --atomic" in said:
        return DeclinedError("remote_declined", text)
    if _DROPPED(said):
        return TransientError("remote_busy", text)
    return UnknownError("remote_failed", text)


def rejection(action: str, verdict: str, stderr: str) -> SyncError:
    """The error for a ref that git reported as rejected, with `verdict` as its reason."""
    said, words = f"{verdict}\n{stderr}", git_words(f"{verdict}\n{stderr}")
    if verdict.startswith("[rejected]"):
        return BehindError("race", f"{action} was rejected: {words}")
    if _BUSY(said):
        # A hook's words may quote anything, so only its behaviour tells a rule from an outage.
        kind = UnknownError if _DECLINED(verdict) else TransientError
        return kind("remote_busy", f"{action} failed: {words}")
    if _TOO_LARGE(said):
        return TooLargeError("remote_declined", f"{action} was declined: {words}")
    if _DECLINED(verdict):
        return DeclinedError("remote_declined", f"{action} was declined: {words}")
    if _RACE(verdict):
        return RaceError("race", f"{action} was rejected: {words}")
    if _DROPPED(verdict):
        return TransientError("remote_busy", f"{action} failed: {words}")
    return UnknownError("remote_declined", f"{action} was rejected: {words}")


def refuses_refs(error: RelayError) -> bool:
    """An outage says nothing about custom refs. A sandbox's proxy refuses them with HTTP 403."""
    forbidden = re.search(r"(error:|HTTP) 403\b", error.message)
    return isinstance(error, DeclinedError) or bool(forbidden and not isinstance(error, LoginError))


def wants_signature(error: RelayError) -> bool:
    return bool(_SIGNING(error.message))


def git_words(output: str) -> str:
    """The host's and git's own explanation on one line, with no login. A cut keeps its links."""
    text = "; ".join(dict.fromkeys(_lines(hide_credentials(output))))
    if len(text) > _MAX_WORDS:
        shown = text[:_MAX_WORDS].rpartition(" ")[0]
        links = dict.fromkeys(re.findall(r"https?://[^\s;]{1,300}", text[len(shown) :]))
        text = " ".join([shown, "...", *list(links)[:5]])
    return inert(text) or "git gave no reason"


def _lines(output: str) -> list[str]:
    lines = (" ".join(line.removeprefix("remote:").split()) for line in output.splitlines())
    return [line for line in lines if not re.match(_NOISE, line)]
