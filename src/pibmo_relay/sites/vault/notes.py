"""An address's own files in a vault: its folders, its brief and its notes."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from pibmo_relay.model.text import inert
from pibmo_relay.sites.settings import VaultRoute
from pibmo_relay.sites.vault import folders
from pibmo_relay.sites.vault.clone import Clone

_FOLDERS = ("inbox", "done", "outbox", "issues/open", "issues/blocked", "issues/done")
_BRIEF = "Exchange mail between this vault and a team that uses pibmo-relay."


def alias(address: str) -> str:
    return "@" + address.partition(".")[0].capitalize()


def join(
    clone: Clone, edits: folders.VaultEdits, addresses: Sequence[str], route: VaultRoute
) -> None:
    """Write whichever of our standing files are missing, and bring the list of lanes up to date."""
    for address in addresses:
        if not (clone.root / folders.notes(address)).exists():
            edits.note(address, "joined", f"as {address}")
        for path, text in _standing_files(address, route.brief or _BRIEF).items():
            if not (clone.root / path).exists():
                clone.replace(path, text.encode())
    for lane in route.postmaster.lanes if route.postmaster else ():
        paths = [folders.anchor(address, lane.anchor) for address in addresses]
        listed = [path for path in paths if (clone.root / path).exists()]
        if lane.revoked and listed:
            (clone.root / listed[0]).unlink()
            edits.note(addresses[0], "revoked", f"the lane of {lane.sender}")
        elif not lane.revoked and not listed:
            clone.replace(paths[0], f"{lane.sender}\n".encode())
            edits.note(addresses[0], "opened", f"a lane for {lane.sender}")


def _standing_files(address: str, brief: str) -> dict[str, str]:
    places = [folders.mailroom(address), *(f"mail/{address}/{name}" for name in _FOLDERS)]
    return {
        # sgit carries no empty folder.
        **{f"{folder}/.keep": "" for folder in places},
        f"mail/sessions/{address}/brief.md": (
            f"# Session brief: {address}\n\n**Agent:** {address}\n**Alias:** {alias(address)}\n\n"
            f"## Purpose\n\n{brief.strip()}\n"
        ),
        folders.notes(address): f"# Session notes: {address}\n",
    }


def unpublished(clone: Clone, addresses: Sequence[str]) -> dict[str, bytes]:
    """The tasks and notes that have changed since `record_published`, found without sgit."""
    known = clone.record("published") or {}
    authored = _authored(clone, addresses)
    return {path: data for path, data in authored.items() if known.get(path) != _digest(data)}


def record_published(clone: Clone, addresses: Sequence[str]) -> None:
    digests = {path: _digest(data) for path, data in _authored(clone, addresses).items()}
    clone.keep("published", digests)


def _authored(clone: Clone, addresses: Sequence[str]) -> dict[str, bytes]:
    places = [f for a in addresses for f in (f"mail/{a}/issues", f"mail/sessions/{a}")]
    files = (file for folder in places for file in (clone.root / folder).rglob("*"))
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


def append_entry(
    clone: Clone, address: str, lines: list[tuple[str, str]], now: datetime, *, redo: bool
) -> None:
    """Add a check-in to the notes. `redo` says that the one before did not finish.

    Two machines that check in as one address at once both append here. So their commits
    conflict, and sgit cannot merge two copies of one message.
    """
    entry = [f"## {now:%Y-%m-%d %H:%M:%S} Check-in: {summary(lines)}", ""]
    if redo:
        entry += ["The last check-in was interrupted, so this one may list a step again.", ""]
    entry += [f"- {verb} {inert(what)}" for verb, what in lines]
    before = (clone.root / folders.notes(address)).read_bytes()
    gap = b"\n" if before.endswith(b"\n") else b"\n\n"
    clone.replace(folders.notes(address), before + gap + "\n".join(entry).encode() + b"\n")


def unsay_sent(clone: Clone, address: str, letters: Iterable[str]) -> None:
    """Take out the lines about mailroom files that never went: their names quote subjects."""
    untrue = {f"- sent {path.split('/')[3]} to {path.split('/')[2]}\n".encode() for path in letters}
    lines = (clone.root / folders.notes(address)).read_bytes().splitlines(keepends=True)
    clone.replace(folders.notes(address), b"".join(line for line in lines if line not in untrue))


def merge_notes(theirs: bytes, ours: bytes) -> bytes:
    """`theirs`, followed by the entries that only `ours` has."""
    known = {entry.strip() for entry in _entries(theirs)}
    extra = [entry.strip() for entry in _entries(ours) if entry.strip() not in known]
    return theirs + b"".join(b"\n" + entry + b"\n" for entry in extra if entry)


def _entries(notes: bytes) -> list[bytes]:
    return re.split(rb"(?m)^(?=## )", notes)
