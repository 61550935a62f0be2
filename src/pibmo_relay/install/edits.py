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


class Edit(NamedTuple):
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


class Edits:
    """A product repo's files as they will be. Names are relative to `root`, or absolute.

    Text is read and written with LF line ends. A file keeps the CRLF and byte order mark it had.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        self._edits: dict[Path, Edit] = {}

    @property
    def changes(self) -> list[Edit]:
        return list(self._edits.values())

    def read(self, name: str | Path) -> str | None:
        """The file's text, or None if there is no such file. Raises RelayError."""
        path = self._resolve(name)
        data = self._edits[path].new if path in self._edits else _read_bytes(path)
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
        self._edits.pop(path, None)
        if new == old and not (script and new and not os.access(path, os.X_OK)):
            return
        inside = path.is_relative_to(self.root)
        if tracked and not inside:
            raise RelayError(
                "outside_repo", f"{name} links to {path}, and nothing outside the repo is edited."
            )
        shown = str(path.relative_to(self.root) if inside else path)
        self._edits[path] = Edit(path, shown, old, new, script, tracked)

    def apply(self) -> None:
        """Make the changes. Each file is replaced whole, so an interruption tears none."""
        for edit in self.changes:
            try:
                _apply(edit)
            except OSError as error:
                raise RelayError(
                    "io",
                    f"Cannot write {edit.path}: {error.strerror}. Fix that and run this again.",
                ) from None

    def _resolve(self, name: str | Path) -> Path:
        # CLAUDE.md is often a link to AGENTS.md, and has to stay one.
        return Path(os.path.realpath(self.root / name))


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


def _apply(edit: Edit) -> None:
    path = edit.path
    if edit.new is None:
        path.unlink()
        if path.parent.name in ("tools", ".relay"):
            with suppress(OSError):
                path.parent.rmdir()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        scratch.write_bytes(edit.new)
        mode = stat.S_IMODE((scratch if edit.old is None else path).stat().st_mode)
        scratch.chmod(mode | (mode & 0o444) >> 2 if edit.executable else mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
