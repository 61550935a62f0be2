"""The JSON Lines file of `send --batch`."""

import json
import sys
from collections import deque
from collections.abc import Iterator
from typing import IO, Any

from pibmo_relay.model.compose import Draft
from pibmo_relay.model.errors import RelayError, suggestion

MAX_LINES = 250_000
MAX_BYTES = 128 << 20

_KEYS = ("from", "to", "cc", "subject", "body", "type", "priority", "key", "any")


def read_batch(file: IO[bytes], *, allow_secret: bool = False) -> Iterator[tuple[int, Draft]]:
    """Each draft with its line number. It reads the whole file now, and keeps none that it gave.

    Raises RelayError, naming the line.
    """
    drafts: deque[tuple[int, Draft]] = deque()
    for number, line in enumerate(_lines(file), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                drafts.append((number, _draft(json.loads(text), allow_secret)))
        except UnicodeDecodeError:
            raise line_error(number, "not UTF-8 text. Save the file as UTF-8.") from None
        except json.JSONDecodeError as error:
            cause = f"not one JSON object ({error.msg} at column {error.colno})."
            raise line_error(number, cause) from None
        except (ValueError, RecursionError) as error:
            raise line_error(number, str(error)) from None
    if not drafts:
        raise RelayError("bad_batch", "The batch holds no messages.")
    return (drafts.popleft() for _ in range(len(drafts)))


def line_error(number: int, cause: str, code: str = "bad_batch") -> RelayError:
    return RelayError(code, f"Batch line {number}: {cause} Nothing was sent.")


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    room = MAX_BYTES
    for _ in range(MAX_LINES + 1):
        line = file.readline(room + 1)
        if not line:
            return
        room -= len(line)
        if room < 0:
            break
        yield line
    raise RelayError("too_large", f"A batch is limited to {MAX_LINES:,} lines and 128 MiB.")


def _draft(value: object, allow_secret: bool) -> Draft:
    if not isinstance(value, dict):
        raise ValueError("not a JSON object.")
    fields: dict[str, Any] = {}
    for key, item in value.items():
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}.{suggestion(key, _KEYS)}")
        if item is None:
            continue
        parts = item if key in ("to", "cc") and isinstance(item, list) else [item]
        if key == "any" and not isinstance(item, bool):
            raise ValueError("'any' must be true or false.")
        if key != "any" and not all(isinstance(part, str) for part in parts):
            raise ValueError(f"{key!r} must be text.")
        if key in ("to", "cc"):
            item = ",".join(parts)
        # Names repeat on most lines, so one copy of each serves them all.
        shared = key in ("from", "to", "cc", "type", "priority")
        fields["sender" if key == "from" else key] = sys.intern(item) if shared else item
    return Draft(**fields, allow_secret=allow_secret)
