"""Attachments as files on this machine: reading them in, and saving them.

With `within`, a path starts at that folder and cannot leave it, through `..` or a link.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pibmo_relay.model.compose import Attach, File
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import MAX_ATTACHED, Attachment, check_attachments
from pibmo_relay.model.results import Noted
from pibmo_relay.model.text import inert

_MAX_NAME_BYTES = 200
_NO_TRICKS = os.O_NOFOLLOW | os.O_NONBLOCK


@dataclass(frozen=True)
class Saved(Noted):
    """Where each of a message's `attachments` is now, in the same order."""

    id: str
    attachments: Sequence[Attachment]
    paths: list[Path]

    def as_json(self) -> dict[str, Any]:
        pairs = zip(self.attachments, self.paths, strict=True)
        files = [{**attachment._asdict(), "path": str(path)} for attachment, path in pairs]
        return {"id": self.id, "files": files, **self.notes_as_json()}


def read_files(attach: Attach, within: Path | None = None) -> list[File]:
    """Each as a name and bytes. Raises RelayError if one is unreadable, or they are too much."""
    files: list[File] = []
    for item in [attach] if isinstance(attach, str | os.PathLike) else attach:
        files.append(item if isinstance(item, tuple) else _read(os.fspath(item), within))
        check_attachments([Attachment(name, len(data)) for name, data in files])
    return files


def save_files(files: Sequence[File], out: str, within: Path | None = None) -> list[Path]:
    """Write each into the folder `out`, under a name that is free or holds the same bytes."""
    with _reported(f"Cannot write to {out}"):
        folder = Path(os.path.abspath(out)) if within is None else _confined(out, within)
        # Hosts keep their settings and hooks in hidden folders, and obey new files there.
        if within and any(part[0] == "." for part in folder.relative_to(within).parts):
            raise RelayError("bad_path", f"{out} is a hidden folder. Name another.")
        with _opened_folder(folder, within, create=True) as fd:
            return [folder / _write_new(fd, _file_name(name), data) for name, data in files]


def _read(path: str, within: Path | None) -> File:
    with (
        _reported(f"Cannot read {path}"),
        open(path if within is None else _open_confined(path, within), "rb") as file,
    ):
        data = file.read(MAX_ATTACHED + 1)
    if len(data) > MAX_ATTACHED:
        raise RelayError("too_large", f"{path} is over the limit of 10 MiB a message.")
    return os.path.basename(path), data


def _open_confined(path: str, within: Path) -> int:
    real = _confined(path, within)
    with _opened_folder(within if real == within else real.parent, within) as folder:
        fd = _open_regular(folder, real.name)
    if fd is None:
        raise RelayError("bad_file", f"{path} is not a plain file.")
    return fd


def _open_regular(folder: int, name: str) -> int | None:
    fd = os.open(name, os.O_RDONLY | _NO_TRICKS, dir_fd=folder)
    if stat.S_ISREG(os.fstat(fd).st_mode):
        return fd
    os.close(fd)
    return None


def _confined(path: str, within: Path) -> Path:
    real = Path(os.path.realpath(within / path))
    if not real.is_relative_to(within) or ".git" in map(str.lower, real.relative_to(within).parts):
        raise RelayError("bad_path", f"{path} is not among the files of your checkout, {within}.")
    return real


@contextmanager
def _opened_folder(folder: Path, within: Path | None, *, create: bool = False) -> Iterator[int]:
    """Below `within` it follows no link, so none can be swapped in after the path was checked."""
    if within is None:
        folder.mkdir(parents=True, exist_ok=True)
    fd = os.open(within or folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in folder.relative_to(within or folder).parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=fd)
            parent, fd = fd, os.open(part, os.O_RDONLY | os.O_DIRECTORY | _NO_TRICKS, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _file_name(name: str) -> str:
    """A sender's name for a file, as one that is no path, no hidden file and no option."""
    last = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    plain = "".join(char if inert(char) == char else "_" for char in last)
    short = plain.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return re.sub(r"^[-.~]", "_", short) or "attachment"


def _write_new(folder: int, name: str, data: bytes) -> str:
    stem, suffix = os.path.splitext(name)
    for number in count(2):
        try:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        except FileExistsError:
            if _holds(folder, name, data):
                break
            name = f"{stem}-{number}{suffix}"
            continue
        try:
            with open(fd, "wb") as file:
                file.write(data)
        except OSError:
            os.unlink(name, dir_fd=folder)
            raise
        break
    return name


def _holds(folder: int, name: str, data: bytes) -> bool:
    with suppress(OSError):
        if (fd := _open_regular(folder, name)) is not None:
            with open(fd, "rb") as file:
                return file.read(len(data) + 1) == data
    return False


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RelayError("bad_file", f"{what}: {error.strerror}.") from None
    except ValueError:
        raise RelayError("bad_path", f"{inert(what)}: that is not a path.") from None
