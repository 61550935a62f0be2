"""Telling credentials from ordinary text. git's history would keep one for good.

This guards against accidents: it does not see through an encoding.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pibmo_relay.model.message import Message
from pibmo_relay.model.text import inert


class _Shape(NamedTuple):
    """`pattern` starts with literal text, which `re` finds quickly, and has only bounded parts.

    It is compiled only once `hint` has been seen. Its one group is the part that is secret.
    """

    kind: str
    hint: bytes
    pattern: bytes


def _token(kind: str, prefix: bytes, rest: bytes) -> _Shape:
    """A word that starts with `prefix`, perhaps just after an escape such as a backslash and n."""
    edge = rb"(?:(?<![A-Za-z0-9]%b)|(?<=\\[nrt]%b)|(?<=%%[0-9A-F]{2}%b))" % ((prefix,) * 3)
    return _Shape(kind, prefix, prefix + edge + b"(" + rest + b")")


_SHAPES = (
    _token("a vault key", b"sgit_", rb"(?:private_vault|vk1)_[^\s<>{}\[\]$]{1,200}:[a-z0-9]{4}"),
    _token("a vault read key", b"sgit_", rb"(?:private_read|rk1)_[0-9a-f]{64}"),
    # Without their prefixes these are close to `HASH:name`, so only what sgit generates counts.
    _Shape(
        "a vault key",
        b":",
        rb":(?<=([a-z0-9]{24}):)(?<![A-Za-z0-9]{25}:)(?<![0-9a-f]{24}:)"
        rb"(?:(?<![a-z]{24}:)|(?![a-z]{8}))[a-z0-9]{8}(?![A-Za-z0-9])",
    ),
    _Shape(
        "a vault read key",
        b":",
        rb":(?<=([0-9a-f]{64}):)(?<![A-Za-z0-9]{65}:)(?<!sgit_public_read_.{65})"
        rb"(?![0-9]{8})[a-z0-9]{8}(?![\w/-]|\.\w)",
    ),
    # Code and manuals often name the first line of a key, or cut a key short with dots.
    _Shape(
        "a private key",
        b"PRIVATE KEY",
        rb"BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        rb"(?:(?:\s|\\[nr]){0,8}|(?s:(?!-----END).){0,300}?(?=[A-Za-z0-9+/]{60}))"
        rb"(?![A-Za-z0-9+/]{0,76}\.\.\.)([A-Za-z0-9+/]{20})",
    ),
    _token("a private key", b"AGE-SECRET-KEY-1", rb"\w{50}"),
    _token("a GitHub token", b"gh", rb"[pousr]_[A-Za-z0-9]{30,40}"),
    _token("a GitHub token", b"github_pat_", rb"[0-9]\w{29,90}"),
    _token("a GitLab token", b"gl", rb"(?:pat|dt|rt)-[\w-]{20,40}"),
    _token("an AWS key", b"AKIA", rb"[A-Z0-9]{16}\b"),
    _token("an AWS key", b"ASIA", rb"[A-Z0-9]{16}\b"),
    _Shape("an AWS key", b"secret_a", rb"secret_access_key\W{1,5}([A-Za-z0-9/+]{40})"),
    _Shape("an AWS key", b"SECRET_A", rb"SECRET_ACCESS_KEY\W{1,5}([A-Za-z0-9/+]{40})"),
    _token("a Slack token", b"xox", rb"[abeprs]-[0-9][\w-]{14,80}"),
    _token("a Slack token", b"hooks.slack.com/services/", rb"T\w{6,20}/B\w{6,20}/\w{16,30}"),
    _token("an API key", b"sk-", rb"(?:ant|proj|svcacct|admin|or)-[\w-]{20,60}|[A-Za-z0-9]{32,60}"),
    _token("an API key", b"AIza", rb"[\w-]{35}(?![\w+/-])"),
    _token("an API key", b"sk_", rb"(?:live|test)_[A-Za-z0-9]{16,40}"),
    _token("an API key", b"rk_", rb"(?:live|test)_[A-Za-z0-9]{16,40}"),
    _token("an API key", b"hf_", rb"[A-Za-z0-9]{30,40}"),
    _token("a package registry token", b"npm_", rb"[A-Za-z0-9]{36}"),
    _token("a package registry token", b"pypi-Ag", rb"[\w-]{40,80}"),
    _Shape(
        "a JSON web token",
        b".eyJ",
        rb"eyJ(?<![\w-]eyJ)([\w-]{8,500}\.eyJ[\w-]{8,4000}\.[\w-]{16})",
    ),
    _Shape(
        "a bearer token",
        b"earer ",
        rb"earer (?<=\b[Bb]earer )(?=[\w.~+/-]{0,40}[0-9])([\w.~+/-]{24,80})",
    ),
    _Shape(
        "a password in a URL",
        b"://",
        rb"://(?<=[a-z0-9]://)[\w.%-]{0,64}:(?=[^\s@/]{0,64}[0-9])([\w.%!~-]{8,200})@",
    ),
)

# What manuals write in place of a secret. A random one matches less than once in a million.
_PLACEHOLDER = (
    rb"(?i:example|placeholder|redacted|changeme|x{6}|(?<![a-z0-9])your[_-]|[_-]here$)"
    rb"|^(?i:(?:my|your)?[_-]?(?:pass(?:word|wd)?|secret|token))[0-9]{0,6}$"
    rb"|^[a-z_-]{0,12}0{16,}$"
    # The payload of the token that introductions to JSON web tokens use.
    rb"|\.eyJzdWIiOiIxMjM0NTY3ODkw"
)

# Every shape holds 20 visible characters in a row, which most prose does not.
_VISIBLE = bytes(0x20 < byte < 0x7F for byte in range(256))
_LONG_WORD = b"\1" * 20

_SECRET_NAMES = ("TOKEN", "SECRET", "PASSWORD", "PASSPHRASE")
_KEY_NAMES = ("API_KEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "VAULT_KEY")

type Known = Mapping[bytes, str]
"""Secrets that have no telling shape, each with a description that is safe to show."""


class Credential(NamedTuple):
    """`kind` is such as `a GitHub token`. It starts on `line`, counting from 1."""

    kind: str
    line: int


def find_credential(data: bytes, known: Known) -> Credential | None:
    """A credential in `data`, if there is one. The time that it takes is linear in the size."""
    if _LONG_WORD in data.translate(_VISIBLE):
        for kind, hint, pattern in _SHAPES:
            for match in re.finditer(pattern, data) if hint in data else ():
                if not re.search(_PLACEHOLDER, match[1]):
                    return Credential(kind, data.count(b"\n", 0, match.start()) + 1)
    for value, kind in known.items():
        if (start := data.find(value)) >= 0:
            return Credential(kind, data.count(b"\n", 0, start) + 1)
    return None


def locate_credential(
    message: Message, files: Iterable[tuple[str, bytes]], known: Known
) -> str | None:
    """Such as `The body holds an API key on line 3`. It never quotes the credential."""
    for place, data in parts(message, files):
        if found := find_credential(data, known):
            line = f" on line {found.line:,}" if b"\n" in data.strip() else ""
            return f"{place} holds {found.kind}{line}"
    return None


def parts(message: Message, files: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    """Everything that a sender wrote or attached, each with the words that name it."""
    yield "The subject", to_bytes(message.subject)
    for name, value in message.headers:
        yield "A header", to_bytes(f"{name}: {value}")
    yield "The body", to_bytes(message.body)
    for name, data in files:
        yield "The name of an attachment", to_bytes(name)
        yield f"The attachment '{inert(name, 100)}'", data


def environment_secrets(environ: Mapping[str, str]) -> dict[bytes, str]:
    """The values of the variables that are named like secrets, but for paths and short words.

    A short value would match honest text, and the refusal would give it away.
    """
    known = {}
    for name in environ:
        if name.endswith(_SECRET_NAMES + _KEY_NAMES):
            value = to_bytes(environ[name].strip())
            if len(value) >= 12 and value[0] not in b"/~" and not re.search(_PLACEHOLDER, value):
                known[value] = f"the value of {inert(name, 100)}"
    return known


def to_bytes(text: str) -> bytes:
    """`text` in the form that is searched, even if it is not valid Unicode."""
    return text.encode(errors="replace")
