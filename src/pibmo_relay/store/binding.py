"""Binding: turning the loose files of older volumes into lines of bound files.

It changes where entries are and never what they say, so it is in no queue. Whoever writes a commit
works it out afresh, and two clones that do so at once cannot clash.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from pibmo_relay.model import layout
from pibmo_relay.model.bound import (
    MAX_BOUND_FILE,
    BoundPath,
    Line,
    decode_line,
    join_lines,
    short_name,
    size_of,
)
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.message import MAX_FILE, decode_header, encode_pointer
from pibmo_relay.store.differences import same
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot
from pibmo_relay.store.transaction import Transaction

LOOSE_VOLUMES = 2

# The messages that one push binds, beyond as many as it adds. A long one counts as several.
STEP = 200
# For a push that only binds. It must still be quick enough to win the branch from other writers.
CATCH_UP = 2000
_BYTES_A_STEP = 20_000
# Reading one message inflates its whole file.
_FILE_SIZE = 1 << 20
# A late marker costs a rewrite of its file, so they wait until they would slow a push.
_LATE_VOLUMES = 32
_LATE_SHARE = 5


def bind(tx: Transaction, step: int = STEP) -> None:
    """Bind about `step` messages that are due, if the gate allows. Call it just before `write`."""
    if not tx.allows_format_4:
        return
    if _is_batch(tx):
        _bind_added(tx)
    snapshot, budget = tx.snapshot, step + len(tx.added)
    late = {}
    for volume in snapshot.loose_volumes:
        if volume > tx.newest_volume - LOOSE_VOLUMES or budget <= 0:
            break
        if snapshot.message_count(volume):
            budget -= _bind_volume(tx, volume, snapshot.loose_by_id(volume), budget)
        else:
            late[volume] = sum(map(len, snapshot.role_folders(volume).values()))
    crowded = sum(late.values()) > snapshot.objects.volume_size // _LATE_SHARE
    if budget > 0 and (crowded or len(late) > _LATE_VOLUMES):
        for volume in sorted(late, key=lambda volume: -late[volume]):
            if _bind_volume(tx, volume, snapshot.loose_by_id(volume), budget):
                break


def is_due(snapshot: Snapshot) -> bool:
    """Whether `bind` would change anything."""
    trial = Transaction(snapshot)
    bind(trial, 1)
    return bool(trial.files)


def bind_new(tx: Transaction) -> None:
    """For a commit that is not being pushed: `bind`, if it is cheaper than writing it loose."""
    if _is_batch(tx):
        bind(tx)


def _is_batch(tx: Transaction) -> bool:
    return len(tx.added) >= tx.snapshot.objects.volume_size


def _bind_added(tx: Transaction) -> None:
    older = (v for v in set(tx.added.values()) if v <= tx.newest_volume - LOOSE_VOLUMES)
    paths: dict[int, list[str]] = {volume: [] for volume in older}
    for path in tx.files:
        if (entry := parse_path(path)) and entry.volume in paths and path == entry.path:
            paths[entry.volume].append(path)
    for volume in sorted(paths):
        by_id: dict[str, dict[Entry, Oid | None]] = defaultdict(dict)
        for entry in filter(None, map(parse_path, paths.pop(volume))):
            if entry.kind not in ("attachment", "tombstone"):
                by_id[entry.id][entry] = None
        _bind_volume(tx, volume, (by_id[one] for one in sorted(by_id)), None)


def _bind_volume(
    tx: Transaction, volume: int, messages: Iterable[Mapping[Entry, Oid | None]], budget: int | None
) -> int:
    """Bind each message's loose files, until `budget` is spent. Returns how much was."""
    bound, spent = _VolumeFiles(tx, volume), 0
    for stored in messages:
        current = ((entry, tx.files.get(entry.path, blob)) for entry, blob in stored.items())
        files = {entry: content for entry, content in current if content is not None}
        if files and (size := _bind_message(tx, bound, files)):
            spent += 1 + size // _BYTES_A_STEP
            if budget is not None and spent >= budget:
                break
    bound.write()
    return spent


def _bind_message(tx: Transaction, bound: _VolumeFiles, files: dict[Entry, bytes | Oid]) -> int:
    """Returns the size of the message's line, or 0 if none of `files` can be bound."""
    first = next(iter(files))
    if tx.is_purged(first.id):
        for entry in files:
            tx.remove(entry.path)
        return 1
    home, old = bound.find(first.id)
    try:
        line, taken = _line(tx.snapshot, old, files)
    except ValueError:
        return 0
    data = line.encode()
    if not taken or len(data) >= MAX_BOUND_FILE:
        return 0
    bound.put(first.id, data, home)
    for entry in taken:
        tx.remove(entry.path)
        if entry.kind == "original":
            tx.files[layout.bound_original(entry)] = files[entry]
    return len(data)


def _line(
    snapshot: Snapshot, old: Line | None, files: dict[Entry, bytes | Oid]
) -> tuple[Line, list[Entry]]:
    """`old` with those of `files` that a line can stand for exactly, and which those are.

    Raises ValueError if the message is missing or malformed.
    """
    first = next(iter(files))
    old = old or Line(first.id, [], [], "")
    loose = files.get(Entry("message", first.volume, first.id))
    text = old.text if loose is None else snapshot.objects.read(loose, MAX_FILE).decode()
    header = decode_header(text.removeprefix("\ufeff"))
    if header.id != first.id:
        raise ValueError("it is another message")
    exact = {"pointer": encode_pointer(header), "marker": b""}
    taken = [e for e, content in files.items() if same(content, exact.get(e.kind, content))]
    pointers = {*old.pointers, *(short_name(e) for e in taken if e.kind == "pointer")}
    markers = {*old.markers, *(short_name(e) for e in taken if e.kind == "marker")}
    return Line(first.id, sorted(pointers), sorted(markers), text), taken


class _VolumeFiles:
    """One volume's bound files, as a transaction is changing them."""

    def __init__(self, tx: Transaction, volume: int) -> None:
        self._tx = tx
        self._volume = volume
        self._lines: dict[BoundPath, dict[str, bytes]] = {}
        self._sizes: dict[BoundPath, int] = {}
        self._last = max(tx.snapshot.bound.volumes.get(volume, [BoundPath(volume, 0)]))

    def find(self, message_id: str) -> tuple[BoundPath | None, Line | None]:
        """The file with this message's line, and that line if it is well-formed."""
        bound = self._tx.snapshot.bound
        for file in bound.holding(message_id, self._volume):
            with suppress(KeyError, ValueError):
                lines = self._lines.get(file) or self._tx.bound_lines(file)
                return file, decode_line(lines[message_id])
            return file, None
        return None, None

    def put(self, message_id: str, line: bytes, home: BoundPath | None) -> None:
        if home and (old := self._edit(home).pop(message_id, None)):
            self._sizes[home] -= len(old) + 1
        if home is None or self._size(home) + len(line) >= MAX_BOUND_FILE:
            home = next(file for file in self._ends() if self._has_room(file, len(line)))
        self._edit(home)[message_id] = line
        self._sizes[home] += len(line) + 1

    def write(self) -> None:
        if self._lines:
            self._tx.require("bound-volumes")
        for file, lines in self._lines.items():
            # As blobs at once, or a large batch would be in memory twice more.
            self._tx.files[file.path] = self._tx.snapshot.objects.write_blob(join_lines(lines))

    def _ends(self) -> Iterator[BoundPath]:
        while True:
            yield self._last
            self._last = self._last._replace(number=self._last.number + 1)

    def _has_room(self, file: BoundPath, size: int) -> bool:
        return not self._size(file) or self._size(file) + size < _FILE_SIZE

    def _size(self, file: BoundPath) -> int:
        if file not in self._sizes:
            content = self._tx.files.get(file.path, self._tx.snapshot.blob(file.path))
            self._sizes[file] = self._tx.snapshot.objects.size(content or b"")
        return self._sizes[file]

    def _edit(self, file: BoundPath) -> dict[str, bytes]:
        if file not in self._lines:
            self._lines[file] = dict(self._tx.bound_lines(file))
            self._sizes[file] = size_of(self._lines[file].values())
        return self._lines[file]
