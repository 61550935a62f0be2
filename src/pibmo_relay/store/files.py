"""Small files of this machine's own state. Hooks load this, so it imports next to nothing."""

import os

StrPath = str | os.PathLike[str]


def state_path(store: StrPath, *names: str) -> str:
    """A path in the folder where a clone keeps what is not mail."""
    return os.path.join(store, ".git", "relay", *names)


def read_text(path: StrPath) -> str:
    """A file's text without the space around it, or "" if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def write_atomically(
    path: StrPath, data: bytes, *, mode: int | None = None, durable: bool = False
) -> None:
    """Replace `path` with `data`, so that a reader sees all of the old or all of the new.

    `mode` sets the permissions exactly, whatever the umask. `durable` survives a power cut.
    """
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    scratch = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")
    fd = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode)
    try:
        with open(fd, "wb") as file:
            if mode is not None:
                os.fchmod(fd, mode)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(fd)
        os.replace(scratch, path)
    except OSError:
        os.unlink(scratch)
        raise
    if durable:
        sync_folder(folder)


def sync_folder(folder: StrPath) -> None:
    """Make the names in `folder` survive a power cut."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
