"""Reading a file of JSON Lines that an editor or `jq` may have laid out anew."""

import json
import re
from collections.abc import Iterator
from typing import Any

# However an object is indented, only its first line begins with a brace.
_BEFORE_OBJECT = re.compile(rb"\n(?=\{)")


def records(data: bytes) -> Iterator[bytes]:
    """Each record on one line, unchecked. What is not JSON comes line by line, as it is."""
    lines = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    for part in map(bytes.strip, _BEFORE_OBJECT.split(lines)):
        if b"\n" in part or part.startswith(b"[{"):
            yield from _unfolded(part)
        elif part:
            yield part


def compact(value: Any) -> bytes:
    """Raises ValueError for half of a surrogate pair, which JSON can spell and UTF-8 cannot."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _unfolded(part: bytes) -> list[bytes]:
    try:
        value = json.loads(part)
        return [compact(one) for one in (value if isinstance(value, list) else [value])]
    except ValueError, RecursionError:
        return [line for line in map(bytes.strip, part.split(b"\n")) if line]
