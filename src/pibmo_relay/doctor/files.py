"""Checking every file of one commit against the format."""

import re
from collections.abc import Iterator
from itertools import groupby

from pibmo_relay.doctor.findings import FIX, Finding
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.markers import redundant
from pibmo_relay.model.message import encode_pointer, pointers
from pibmo_relay.model.text import count, inert
from pibmo_relay.store.changes import Add, Drop, Restore
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot, holds_pointer, load_message

_IN_A_MAIL_FOLDER = re.compile(r"(volumes/[^/]+/)?(mail|roles|peers)/").match


def check_files(snapshot: Snapshot, readable: set[str]) -> Iterator[Finding]:
    """Malformed, dangling, missing and redundant files. Adds each sound id to `readable`."""
    volumes: dict[int, dict[Entry, Oid]] = {}
    unknown = []
    for path, _, blob in snapshot.objects.diff(None, snapshot.tree):
        assert blob is not None
        if entry := parse_path(path):
            volumes.setdefault(entry.volume, {})[entry] = blob
        elif _IN_A_MAIL_FOLDER(path):
            unknown.append(path)
    if unknown:
        yield Finding(
            "files",
            f"Readers pass over {count(len(unknown), 'file')} among the mail, such as "
            f"{inert(unknown[0], 120)}, since the format gives that name no meaning.",
            "If it was meant as mail, send it with `pibmo-relay send --body-file`.",
            harmless=True,
        )
    for files in volumes.values():
        for _, entries in groupby(sorted(files, key=lambda e: e.id), key=lambda e: e.id):
            yield from _check_message(snapshot, {e: files[e] for e in entries}, readable)


def _check_message(
    snapshot: Snapshot, files: dict[Entry, Oid], readable: set[str]
) -> Iterator[Finding]:
    first = next(iter(files))
    own = Entry("message", first.volume, first.id)
    purge = f"If `--fix` cannot restore it from history, run `pibmo-relay purge {own.id}`."
    if snapshot.is_purged(own.id):
        if own in files:
            again = Add(Entry("tombstone", 0, own.id), b"")
            yield Finding("files", f"{own.path} was purged but is back.", FIX, repair=again)
        return
    if own not in files:
        yield Finding("files", f"{first.path} refers to a message that is missing.", purge)
        return
    try:
        message = load_message(snapshot.objects, files[own], own.id)
    except ValueError as error:
        yield Finding("files", f"{own.path} is malformed: {inert(str(error), 200)}.", purge)
        return
    readable.add(own.id)

    good = encode_pointer(message)
    for entry in pointers(message, own.volume):
        if entry not in files:
            yield Finding("files", f"{entry.path} is missing.", FIX, repair=Add(entry, good))
    for entry, blob in files.items():
        if entry.kind == "pointer" and not holds_pointer(snapshot.objects, blob, own.id):
            repair = Restore(entry, blob, good)
            yield Finding("files", f"{entry.path} is malformed.", FIX, repair=repair)
    for marker in redundant([entry for entry in files if entry.kind == "marker"]):
        problem = f"{marker.path} repeats an earlier marker."
        yield Finding("files", problem, FIX, harmless=True, repair=Drop(marker))
