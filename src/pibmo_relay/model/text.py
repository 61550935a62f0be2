"""Text that comes from outside: decoding it, and showing it without letting it act."""

import re

from pibmo_relay.model.errors import RelayError

# Controls, line and paragraph separators, bidirectional overrides and lone surrogates.
_ACTIVE = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def inert(text: str, limit: int | None = None) -> str:
    """`text` as one line with its control characters escaped, cut to `limit` characters."""
    line = text if text.isprintable() else re.sub(f"[\t\n\r{_ACTIVE}]", _escape, text)
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def inert_block(text: str) -> str:
    """`text` with its line ends and tabs kept and every other control character escaped."""
    return re.sub(f"\r(?!\n)|[{_ACTIVE}]", _escape, text)


def decode_file(data: bytes, name: str) -> str:
    """The text of a UTF-8 file, without its byte order mark. `name` goes into the error."""
    try:
        if b"\0" not in data:
            return data.decode("utf-8-sig")
        fault = data.index(b"\0")
    except UnicodeDecodeError as error:
        fault = error.start
    line = data.count(b"\n", 0, fault) + 1
    raise RelayError("not_utf8", f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.")


def count(number: int, noun: str) -> str:
    """`1 message`, `2 messages`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: int) -> str:
    """`512 B`, `369 KB`, `1.2 MB`."""
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.0f} KB" if size < 999_500 else f"{size / 1e6:.1f} MB"


def duration(seconds: float) -> str:
    """A span of time in its largest whole unit, such as `3 min`."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(int(seconds), 0)} s"
