"""An address's session files in a vault: its folders, its brief and its notes."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from pibmo_relay.model.text import inert
from pibmo_relay.sites.files import write_whole
from pibmo_relay.sites.settings import VaultRoute
from pibmo_relay.sites.vault import zone
from pibmo_relay.sites.vault.clone import Clone

_FOLDERS = ("inbox", "done", "outbox", "issues/open", "issues/blocked", "issues/done")
_PUBLISHED = "published.json"
_BRIEF = "Exchange mail between this vault and a team that uses pibmo-relay."


def alias(address: str) -> str:
    return "@" + address.partition(".")[0].capitalize()


def join(clone: Clone, edits: zone.Edits, addresses: Sequence[str], route: VaultRoute) -> None:
    """Write whichever of our standing files are missing, and bring the list of lanes up to date."""
    for address in addresses:
        if not (clone.root / zone.notes(address)).exists():
            edits.note(address, "joined", f"as {address}")
        for path, text in _standing_files(address, route.brief or _BRIEF).items():
            if not (clone.root / path).exists():
                replace(clone, path, text.encode())
    for lane in route.postmaster.lanes if route.postmaster else ():
        paths = [zone.anchor(address, lane.anchor) for address in addresses]
        listed = [path for path in paths if (clone.root / path).exists()]
        if lane.revoked and listed:
            (clone.root / listed[0]).unlink()
            edits.note(addresses[0], "revoked", f"the lane of {lane.sender}")
        elif not lane.revoked and not listed:
            replace(clone, paths[0], f"{lane.sender}\n".encode())
            edits.note(addresses[0], "opened", f"a lane for {lane.sender}")


def _standing_files(address: str, brief: str) -> dict[str, str]:
    folders = [zone.mailroom(address), *(f"mail/{address}/{name}" for name in _FOLDERS)]
    return {
        # sgit carries no empty folder.
        **{f"{folder}/.keep": "" for folder in folders},
        f"mail/sessions/{address}/brief.md": (
            f"# Session brief: {address}\n\n**Agent:** {address}\n**Alias:** {alias(address)}\n\n"
            f"## Purpose\n\n{brief.strip()}\n"
        ),
        zone.notes(address): f"# Session notes: {address}\n",
    }


def unpublished(clone: Clone, addresses: Sequence[str]) -> dict[str, bytes]:
    """The tasks and notes that have changed since `record_published`, found without sgit."""
    record = clone.state_dir / _PUBLISHED
    known = json.loads(record.read_bytes()) if record.exists() else {}
    authored = _authored(clone, addresses)
    return {path: data for path, data in authored.items() if known.get(path) != _digest(data)}


def record_published(clone: Clone, addresses: Sequence[str]) -> None:
    digests = {path: _digest(data) for path, data in _authored(clone, addresses).items()}
    write_whole(clone.state_dir / _PUBLISHED, json.dumps(digests).encode())


def _authored(clone: Clone, addresses: Sequence[str]) -> dict[str, bytes]:
    folders = [f for a in addresses for f in (f"mail/{a}/issues", f"mail/sessions/{a}")]
    files = (file for folder in folders for file in (clone.root / folder).rglob("*"))
    return {
        str(file.relative_to(clone.root)): file.read_bytes()
        for file in files
        if file.is_file() and not file.is_symlink()
    }


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def summary(lines: list[tuple[str, str]]) -> str:
    """Such as `delivered 2, sent 1`."""
    return ", ".join(f"{verb} {n}" for verb, n in Counter(verb for verb, _ in lines).items())


def append_entry(clone: Clone, address: str, lines: list[tuple[str, str]], *, redo: bool) -> None:
    """Add a check-in to the notes. `redo` says that the one before did not finish.

    Two machines that check in as one address at once both append here. So their commits
    conflict, and sgit cannot merge two copies of one message.
    """
    entry = [f"## {datetime.now(UTC):%Y-%m-%d %H:%M:%S} Check-in: {summary(lines)}", ""]
    if redo:
        entry += ["The last check-in was interrupted, so this one may list a step again.", ""]
    entry += [f"- {verb} {inert(what)}" for verb, what in lines]
    before = (clone.root / zone.notes(address)).read_bytes()
    gap = b"\n" if before.endswith(b"\n") else b"\n\n"
    replace(clone, zone.notes(address), before + gap + "\n".join(entry).encode() + b"\n")


def merge_notes(theirs: bytes, ours: bytes) -> bytes:
    """`theirs`, followed by the entries that only `ours` has."""
    known = {entry.strip() for entry in _entries(theirs)}
    extra = [entry.strip() for entry in _entries(ours) if entry.strip() not in known]
    return theirs + b"".join(b"\n" + entry + b"\n" for entry in extra if entry)


def _entries(notes: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=## )", notes)


def replace(clone: Clone, path: str, data: bytes) -> None:
    """Write a file of the working copy whole, leaving no temporary file for sgit to commit."""
    write_whole(clone.root / path, data, mode=0o644, scratch=clone.state_dir)
