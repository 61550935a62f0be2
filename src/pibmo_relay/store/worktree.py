"""Bringing a checkout's files and git's index from one tree to another, with no process.

Only paths that differ are touched. A file that holds neither version is a person's, and stays.
"""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.clone import Store
from pibmo_relay.store.objects import Oid

_ENTRY = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)
# Above what hosts accept. A file is held in memory to be written.
_LARGEST = 128 << 20
_DEEPEST = 100
# The name cannot exist here, or something of a person's is in its way. No later try would do.
_UNWRITABLE = (
    errno.ENAMETOOLONG,
    errno.EILSEQ,
    errno.EINVAL,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.ELOOP,
)


class _File(NamedTuple):
    mode: int
    oid: Oid


class _Difference(NamedTuple):
    path: bytes
    old: _File | None
    new: _File | None


def update_files(
    store: Store, old: Oid | None, new: Oid | None, tick: Callable[[], None], *, whole: bool
) -> None:
    """Go from the tree `old` to `new`. With `whole`, restore every missing file as well.

    `tick` is called after each file that changed, and may raise. What was done by then stays
    done, but the index changes only when all is.
    """
    root = os.fsencode(store.path.resolve()) + b"/"

    def apply(index: pygit2.Index, differences: Iterator[_Difference]) -> None:
        for difference in differences:
            if _stage(index, difference) and _update(store, root + difference.path, difference):
                tick()

    with _next_index(store) as index:
        if whole or not len(index):
            apply(index, _differences(store, old, new, lambda path: os.path.isdir(root + path)))
            old = None
        apply(index, _differences(store, old, new))


@contextmanager
def _next_index(store: Store) -> Iterator[pygit2.Index]:
    """A copy of git's index, which replaces it after the block. Empty if it cannot be read."""
    path, lock = store.git_dir / "index", store.git_dir / "index.lock"
    copy = store.state_dir / "git-index"
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        why = f"A git command holds {lock}. If none is running, delete that file."
        raise RelayError("index_locked", why) from None
    try:
        copy.with_suffix(".lock").unlink(missing_ok=True)
        try:
            shutil.copy2(path, copy)  # By its time, git tells which files it must look into.
            index = pygit2.Index(str(copy))
        except FileNotFoundError, pygit2.GitError:
            copy.unlink(missing_ok=True)
            index = pygit2.Index(str(copy))
        yield index
        index.write()
        copy.replace(path)
    finally:
        lock.unlink(missing_ok=True)


def _differences(
    store: Store,
    old: Oid | None,
    new: Oid | None,
    wanted: Callable[[bytes], bool] = bool,
    prefix: bytes = b"",
) -> Iterator[_Difference]:
    """Unlike `Objects.diff`, this has modes, links and deep paths: the index must match HEAD."""
    before, after = (
        set(_ENTRY.findall(store.repo.odb.read(tree)[1])) if tree else set() for tree in (old, new)
    )
    gone, came = (
        {name: _File(int(mode, 8), Oid(raw=raw)) for mode, name, raw in entries}
        for entries in (before - after, after - before)
    )
    for name in sorted(gone.keys() | came.keys()):
        path, sides = prefix + name, (gone.get(name), came.get(name))
        was, now = (side if side and not stat.S_ISDIR(side.mode) else None for side in sides)
        old, new = (side.oid if side and stat.S_ISDIR(side.mode) else None for side in sides)
        if was and not now:
            yield _Difference(path, was, None)
        if (old or new) and path.count(b"/") < _DEEPEST and wanted(path):
            yield from _differences(store, old, new, wanted, path + b"/")
        if now:
            yield _Difference(path, was, now)


def _stage(index: pygit2.Index, difference: _Difference) -> bool:
    """Returns False for a path that git forbids, such as one through `.git` or `..`."""
    path, old, new = difference
    file = new or old
    assert file is not None
    try:
        # Also for a removal, since adding is what checks the path.
        index.add(pygit2.IndexEntry(path, file.oid, FileMode(file.mode)))  # type: ignore[arg-type]
    except pygit2.GitError, ValueError:
        return False
    if not new:
        index.remove(path)  # type: ignore[arg-type]
    return True


def _update(store: Store, path: bytes, difference: _Difference) -> bool:
    """Returns whether the file changed. It is never reached through a link."""
    _, old, new = difference
    folder = os.path.dirname(path)
    try:
        if not _is_replaceable(path, old, new) or os.path.realpath(folder) != folder:
            return False
        if new:
            _write(store, path, new)
        else:
            os.unlink(path)
            with suppress(OSError):
                os.removedirs(folder)
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        return False
    return True


def _is_replaceable(path: bytes, old: _File | None, new: _File | None) -> bool:
    """Whether `path` lacks the new version, and holds nothing that a person wrote."""
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return new is not None
    if stat.S_ISLNK(found.st_mode):
        return old is not None and pygit2.hash(os.readlink(path)) == old.oid
    if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
        return False
    if not found.st_size:  # As a power cut leaves it.
        return not new or new.oid != pygit2.hash(b"")
    if old is None:
        return False
    with open(path, "rb") as file:
        data = file.read()
    # git may have checked it out with core.autocrlf.
    return old.oid in (pygit2.hash(data), pygit2.hash(data.replace(b"\r\n", b"\n")))


def _write(store: Store, path: bytes, file: _File) -> None:
    """A link becomes a plain file, as with core.symlinks off, and a submodule an empty folder."""
    if file.mode == FileMode.COMMIT:
        os.makedirs(path)
    elif store.objects.size(file.oid) <= _LARGEST:
        mode = 0o777 if file.mode == FileMode.BLOB_EXECUTABLE else 0o666
        # Not beside the file, where a kill would leave it for `git status` to show.
        scratch = store.state_dir / "checkout.tmp"
        scratch.unlink(missing_ok=True)
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT, mode), "wb") as out:
            out.write(store.repo.odb.read(file.oid)[1])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(scratch, path)
