"""Changes to files, all worked out before any is made, so that a refusal changes nothing."""

import codecs
import difflib
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import decode_file
from pibmo_relay.store.files import write_atomically


class FileChange(NamedTuple):
    """One file's bytes before and after, where None means absent."""

    path: Path
    name: str
    old: bytes | None
    new: bytes | None
    executable: bool
    tracked: bool

    @property
    def action(self) -> str:
        return "created" if self.old is None else "removed" if self.new is None else "updated"

    def diff(self) -> str:
        old, new = ((data or b"").decode(errors="replace").splitlines() for data in self[2:4])
        return "\n".join(difflib.unified_diff(old, new, self.name, self.name, lineterm=""))


class FilePlan:
    """A product repo's files as they will be. Names are relative to `root`, or absolute.

    Text is read and written with LF line ends. A file keeps the CRLF and byte order mark it had.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        self._changes: dict[Path, FileChange] = {}

    @property
    def changes(self) -> list[FileChange]:
        return list(self._changes.values())

    def read(self, name: str | Path) -> str | None:
        """The file's text, or None if there is no such file. Raises RelayError."""
        path = self._resolve(name)
        data = self._changes[path].new if path in self._changes else _read_bytes(path)
        return None if data is None else decode_file(data, str(name)).replace("\r\n", "\n")

    def write(
        self, name: str | Path, text: str | None, *, script: bool = False, tracked: bool = True
    ) -> None:
        """Plan for the file to hold `text`, or for None to go. A `script` is kept fit to run."""
        path = self._resolve(name)
        old = _read_bytes(path)
        if not script and text == self.read(name):
            return
        new = None if text is None else text.encode(errors="surrogateescape")
        if new is None and (self.root / name).is_symlink():
            new = b""
        if new and old and not script:
            if old.count(b"\r\n") * 2 > old.count(b"\n"):
                new = new.replace(b"\n", b"\r\n")
            if old.startswith(codecs.BOM_UTF8):
                new = codecs.BOM_UTF8 + new
        self._changes.pop(path, None)
        if new == old and not (script and new and not os.access(path, os.X_OK)):
            return
        inside = path.is_relative_to(self.root)
        if tracked and not inside:
            raise RelayError(
                "outside_repo", f"{name} links to {path}, and nothing outside the repo is edited."
            )
        shown = str(path.relative_to(self.root) if inside else path)
        self._changes[path] = FileChange(path, shown, old, new, script, tracked)

    def remove_paragraph(self, name: str, paragraph: str) -> None:
        """Take out what `with_paragraph` added, if it is still there."""
        if paragraph in peek(self.root / name):
            text = self.read(name) or ""
            if (start := text.find(paragraph)) >= 0:
                self.write(name, without_span(text, start, start + len(paragraph)))

    def apply(self) -> None:
        """Make the changes. Each file is replaced whole, so an interruption tears none."""
        for change in self.changes:
            try:
                _apply(change)
            except OSError as error:
                raise RelayError(
                    "io",
                    f"Cannot write {change.path}: {error.strerror}. Fix that and run this again.",
                ) from None

    def _resolve(self, name: str | Path) -> Path:
        # CLAUDE.md is often a link to AGENTS.md, and has to stay one.
        return Path(os.path.realpath(self.root / name))


def peek(path: Path) -> str:
    """Enough of a file to search it, whatever state it is in."""
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def with_paragraph(text: str | None, paragraph: str) -> str:
    """`text` with `paragraph` after it and a blank line."""
    return text.removesuffix("\n") + "\n\n" + paragraph if text else paragraph


def without_span(text: str, start: int, end: int) -> str | None:
    """`text` less a paragraph that `with_paragraph` added, or None if that was all of it."""
    before, after = text[:start], text[end:]
    if before.endswith("\n\n") and after[:1] in ("", "\n"):
        before = before[:-1]
    return before + after or None


def _read_bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RelayError("bad_file", f"Cannot read {path}: {error.strerror}.") from None


def _apply(change: FileChange) -> None:
    path = change.path
    if change.new is None:
        path.unlink()
        if path.parent.name in ("tools", ".relay"):
            with suppress(OSError):
                path.parent.rmdir()
        return
    mode = None if change.old is None else stat.S_IMODE(path.stat().st_mode)
    write_atomically(path, change.new, mode=mode)
    if change.executable:
        mode = stat.S_IMODE(path.stat().st_mode)
        path.chmod(mode | (mode & 0o444) >> 2)
