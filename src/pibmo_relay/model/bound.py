"""The bytes of a bound file: one line for each message, with its pointers and markers."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from pibmo_relay.model.json_lines import compact, records
from pibmo_relay.model.layout import ADDRESS, FACT, ROLE, STAMP, VOLUME, Entry
from pibmo_relay.model.message import decode_header, encode_pointer

BOUND_FOLDER = "bound"
MAX_BOUND_FILE = 8 << 20

_START = b'{"id":"'
_ID = slice(len(_START), len(_START) + 36)
_PATH = rf"{BOUND_FOLDER}/(0000|{VOLUME})(?:\.([1-9][0-9]{{0,8}}))?\.jsonl"


class BoundPath(NamedTuple):
    """Which of a volume's bound files this is, counted from 0."""

    volume: int
    number: int

    @property
    def path(self) -> str:
        return f"{BOUND_FOLDER}/{self.volume:04d}{f'.{self.number}' if self.number else ''}.jsonl"


@lru_cache(maxsize=4096)
def parse_bound_path(path: str) -> BoundPath | None:
    match = re.fullmatch(_PATH, path)
    return BoundPath(int(match[1]), int(match[2] or 0)) if match else None


class Line(NamedTuple):
    """A bound message. `pointers` and `markers` are named as by `short_name`."""

    id: str
    pointers: list[str]
    markers: list[str]
    text: str

    def encode(self) -> bytes:
        return compact(self._asdict())

    def entries(self, volume: int) -> dict[Entry, bytes]:
        """The loose files that this line stands for. Raises ValueError if it is malformed."""
        header = decode_header(self.text.removeprefix("\ufeff"))
        if header.id != self.id:
            raise ValueError("its id header does not match its name")
        files = {Entry("message", volume, self.id): self.text.encode()}
        pointer = encode_pointer(header)
        for name in self.pointers:
            files[Entry("pointer", volume, self.id, *name.split("/"))] = pointer
        for name in self.markers:
            files[Entry("marker", volume, self.id, *split_name(name))] = b""
        return files


def short_name(entry: Entry) -> str:
    """A pointer as `lead/inbox`, or a marker as `lead/read.20270104T093512Z`."""
    return f"{entry.owner}/{entry.name}{'.' if entry.stamp else ''}{entry.stamp}"


def split_name(short: str) -> tuple[str, str, str]:
    """The owner, name and stamp in a `short_name`. A pointer's stamp is empty."""
    owner, _, rest = short.partition("/")
    name, _, stamp = rest.partition(".")
    return owner, name, stamp


def decode_line(raw: bytes) -> Line:
    """Parse one line, but not the message in it. Raises ValueError if it is malformed."""
    try:
        found = json.loads(raw.decode())
        line = Line(found["id"], found["pointers"], found["markers"], found["text"])
        names = "\n".join([*line.pointers, "\0"]) + "\n".join([*line.markers, ""])
        listed = type(line.pointers) is type(line.markers) is list
        apart = names.count("\n") == len(line.pointers) + len(line.markers)
        line.text.encode()  # JSON can spell half of a surrogate pair, which is no text.
        if listed and apart and _names_pattern().fullmatch(names) and raw[_ID] == line.id.encode():
            return line
    except KeyError, TypeError, AttributeError, RecursionError:
        pass
    raise ValueError("it is not a bound message")


@cache
def _names_pattern() -> re.Pattern[str]:
    return re.compile(rf"(?:{ROLE}/(?:inbox|sent)\n)*\0(?:(?:{ROLE}|{ADDRESS})/{FACT}\.{STAMP}\n)*")


def split_lines(data: bytes) -> dict[str, bytes]:
    """A file's lines by id. One with no id, or a repeated id, is kept under a key that is no id."""
    lines: dict[str, bytes] = {}
    for record in records(data):
        line = record if record.startswith(_START) else _id_first(record)
        key = line[_ID].decode("latin-1")
        if line.startswith(_START) and key not in lines:
            lines[key] = line
        else:
            lines[f"~{len(lines):09d}"] = line
    return lines


def _id_first(record: bytes) -> bytes:
    """A record that was spaced or ordered otherwise, as it would have been written."""
    try:
        value = json.loads(record) if record.startswith(b"{") else {}
        return compact({key: value[key] for key in Line._fields} | value)
    except ValueError, KeyError, RecursionError:
        return record


def join_lines(lines: Mapping[str, bytes]) -> bytes:
    return b"".join(lines[key] + b"\n" for key in sorted(lines))


def without(lines: Mapping[str, bytes], message_id: str) -> dict[str, bytes]:
    """`lines` less every copy of one message's."""
    return {key: line for key, line in lines.items() if line[_ID] != message_id.encode()}


def size_of(lines: Iterable[bytes]) -> int:
    return sum(len(line) + 1 for line in lines)
