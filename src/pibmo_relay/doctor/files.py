"""Checking every file of one commit against the format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pibmo_relay.doctor.findings import FIX, Finding
from pibmo_relay.model import layout
from pibmo_relay.model.bound import MAX_BOUND_FILE, BoundPath, decode_line, short_name
from pibmo_relay.model.layout import Entry, parse_path
from pibmo_relay.model.markers import redundant
from pibmo_relay.model.message import (
    Header,
    attachment_entries,
    encode_pointer,
    parse_usual_header,
    pointers,
)
from pibmo_relay.model.text import count, inert
from pibmo_relay.store.changes import Add, Drop, Restore
from pibmo_relay.store.objects import Oid, blob_id
from pibmo_relay.store.snapshot import Snapshot, holds_pointer, load_message

_RESTORE = "`pibmo-relay doctor --history --fix`"


@dataclass
class Survey:
    """What a check of the files saw. `readable` has the sound ids of each volume that it read.

    `sound` names the bound volumes that were found sound, so that a later check can pass over
    them for as long as nothing about them changes.
    """

    sound: set[str]
    readable: dict[int, set[str]] = field(default_factory=dict)


def check_files(snapshot: Snapshot, survey: Survey) -> Iterator[Finding]:
    """Malformed, dangling, missing and redundant files."""
    known, survey.sound = survey.sound, set()
    unknown: list[str] = []
    for volume in sorted({*snapshot.volumes, *snapshot.attachment_volumes()}):
        name = snapshot.fingerprint(volume)
        if name not in known:
            readable = survey.readable[volume] = set()
            before = len(unknown)
            found = dict.fromkeys(_check_volume(snapshot, volume, readable, unknown))
            yield from found
            if found or len(unknown) > before:
                continue
        survey.sound.add(name)
    if unknown:
        yield Finding(
            "files",
            f"Readers pass over {count(len(unknown), 'file')} among the mail, such as "
            f"{inert(unknown[0], 120)}, since the format gives that name no meaning.",
            "If it was meant as mail, send it with `pibmo-relay send --body-file`.",
            harmless=True,
        )


def _check_volume(
    snapshot: Snapshot, volume: int, readable: set[str], unknown: list[str]
) -> Iterator[Finding]:
    loose: dict[str, dict[Entry, Oid]] = defaultdict(dict)
    for path, blob in snapshot.loose_files(volume):
        if entry := parse_path(path):
            loose[entry.id][entry] = blob
        else:
            unknown.append(path)
    for file in snapshot.bound.volumes.get(volume, ()):
        if snapshot.objects.size(snapshot.bound.blobs[file]) > MAX_BOUND_FILE:
            yield Finding(
                "files", f"{file.path} is over 8 MiB, so it is not read.", f"Run {_RESTORE}."
            )
        for message_id, raw in snapshot.bound.open(file).lines.items():
            own = loose.pop(message_id, {})
            if not own and _is_plain_and_sound(snapshot, message_id, raw):
                readable.add(message_id)
                continue
            bound = snapshot.bound.open(file).entries(volume, message_id)
            if bound or own:
                yield from _check_message(snapshot, {**bound, **own}, readable)
            else:
                yield _malformed_line(file, message_id)
    for message_id in sorted(loose):
        yield from _check_message(snapshot, {**loose[message_id]}, readable)


def _is_plain_and_sound(snapshot: Snapshot, message_id: str, raw: bytes) -> bool:
    """The quick way through nearly every line. `_check_message` judges the rest."""
    try:
        line = decode_line(raw)
        header = Header(**parse_usual_header(line.text)[0])
    except ValueError:
        return False
    return (
        header.id == message_id
        and not header.attachments
        and all(short_name(entry) in line.pointers for entry in pointers(header, 0))
        and message_id not in (snapshot.folder("purged") or ())
    )


def _malformed_line(file: BoundPath, key: str) -> Finding:
    if re.fullmatch(layout.ID, key):
        return Finding("files", f"The line of {key} in {file.path} is malformed.", _purge(key))
    return Finding(
        "files",
        f"{file.path} has a line that is no message, or repeats one. Readers pass over it.",
        f"If mail is missing, run {_RESTORE}.",
        harmless=True,
    )


def _purge(message_id: str) -> str:
    return f"If {_RESTORE} cannot restore it, run `pibmo-relay purge {message_id}`."


def _check_message(
    snapshot: Snapshot, files: dict[Entry, bytes | Oid], readable: set[str]
) -> Iterator[Finding]:
    first = next(iter(files))
    own = Entry("message", first.volume, first.id)
    if snapshot.is_purged(own.id):
        if own in files:
            again = Add(Entry("tombstone", 0, own.id), b"")
            yield Finding("files", f"{own.path} was purged but is back.", FIX, repair=again)
        return
    if own not in files:
        yield Finding("files", f"{first.path} refers to a message that is missing.", _purge(own.id))
        return
    try:
        message = load_message(snapshot.objects, files[own], own.id)
    except ValueError as error:
        problem = f"{own.path} is malformed: {inert(str(error), 200)}."
        yield Finding("files", problem, _purge(own.id))
        return
    readable.add(own.id)
    yield from _check_attachments(snapshot, message, own.volume, files)

    good = encode_pointer(message)
    for entry in pointers(message, own.volume):
        if entry not in files:
            yield Finding("files", f"{entry.path} is missing.", FIX, repair=Add(entry, good))
    for entry, content in files.items():
        if entry.kind == "pointer" and not holds_pointer(snapshot.objects, content, own.id):
            repair = Restore(entry, blob_id(content), good)
            yield Finding("files", f"{entry.path} is malformed.", FIX, repair=repair)
    for marker in redundant([entry for entry in files if entry.kind == "marker"]):
        # A bound one costs a few bytes, and dropping it would rewrite its file.
        if snapshot.blob(marker.path):
            problem = f"{marker.path} repeats an earlier marker."
            yield Finding("files", problem, FIX, harmless=True, repair=Drop(marker))


def _check_attachments(
    snapshot: Snapshot, message: Header, volume: int, files: dict[Entry, bytes | Oid]
) -> Iterator[Finding]:
    listed = zip(attachment_entries(message, volume), message.attachments, strict=True)
    for entry, attachment in listed:
        if entry not in files:
            yield Finding("files", f"{entry.path} is missing.", _purge(message.id))
        elif snapshot.objects.size(files[entry]) != attachment.size:
            problem = f"{entry.path} is not the size that its message gives."
            yield Finding("files", problem, _purge(message.id))
