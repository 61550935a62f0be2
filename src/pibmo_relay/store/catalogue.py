"""Which bound files hold an id, so that finding one opens one file however many there are.

It is a cache under `.git/`, and only ever grows. It may name files that no longer hold the id, so
it serves every commit at once: the local one, the remote's tip, and any in between.
"""

import sqlite3
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from zlib import crc32

from pygit2 import Oid

from pibmo_relay.model.bound import BoundPath
from pibmo_relay.store.failures import disk_error

_SCHEMA = """
PRAGMA cache_size = -16000;
CREATE TABLE IF NOT EXISTS seen (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ids (
    hash INTEGER, volume INTEGER, number INTEGER, PRIMARY KEY (hash, volume, number)) WITHOUT ROWID;
"""
# Each write is this many ids at most, so that another process waits for well under a second.
_BATCH = 100_000
_PATIENCE = 30.0
_ENVIRONMENT = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")


def is_environmental(error: sqlite3.DatabaseError) -> bool:
    """Whether the disk or another process is at fault, so that deleting the file would not help."""
    return getattr(error, "sqlite_errorname", "").startswith(_ENVIRONMENT)


class Catalogue:
    """`ids_in(blob)` gives the ids in a bound file. It is asked once for each."""

    def __init__(self, path: Path, ids_in: Callable[[Oid], Iterable[str]]) -> None:
        self._path = path
        self._ids_in = ids_in
        self._db: sqlite3.Connection | None = None
        self._complete: Oid | None = None
        self._unsaved: dict[tuple[BoundPath, Oid], list[int]] = {}
        self._unsaved_ids = 0

    def find(self, message_id: str, tree: Oid, files: Mapping[BoundPath, Oid]) -> list[BoundPath]:
        """Those of `files`, the bound files in `tree`, that may hold the message."""

        def ask(db: sqlite3.Connection) -> list[BoundPath]:
            if self._complete != tree:
                self._complete_for(db, tree, files)
            query = "SELECT volume, number FROM ids WHERE hash = ?"
            found = map(BoundPath._make, db.execute(query, [_hash(message_id)]).fetchall())
            return [file for file in found if file in files]

        return self._use(ask)

    def note(self, file: BoundPath, blob: Oid) -> None:
        """Take in a file that has just been read anyway. `save` makes that last."""
        if self._remember(file, blob):
            self.save()

    def save(self) -> None:
        if self._unsaved:
            self._use(self._save)

    def _complete_for(
        self, db: sqlite3.Connection, tree: Oid, files: Mapping[BoundPath, Oid]
    ) -> None:
        def seen(name: str) -> bool:
            return bool(db.execute("SELECT 1 FROM seen WHERE name = ?", [name]).fetchall())

        if not seen(str(tree)):
            self._save(db)
            for file, blob in files.items():
                if not seen(_name(file, blob)) and self._remember(file, blob):
                    self._save(db)
            self._save(db, str(tree))
        self._complete = tree

    def _remember(self, file: BoundPath, blob: Oid) -> bool:
        """Returns whether it is time to save."""
        self._unsaved[file, blob] = hashes = [_hash(one) for one in self._ids_in(blob)]
        self._unsaved_ids += len(hashes)
        return self._unsaved_ids >= _BATCH

    def _save(self, db: sqlite3.Connection, *also_seen: str) -> None:
        names = [*(_name(*key) for key in self._unsaved), *also_seen]
        with db:
            for (file, _), hashes in self._unsaved.items():
                db.execute(
                    "INSERT OR IGNORE INTO ids SELECT value, ?, ? FROM json_each(?)",
                    [*file, str(hashes)],
                )
            db.executemany("INSERT OR IGNORE INTO seen VALUES (?)", zip(names))
        self._unsaved, self._unsaved_ids = {}, 0

    def _use[T](self, ask: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return ask(self._db or self._connect())
        except sqlite3.DatabaseError as error:
            if not is_environmental(error):
                self._path.unlink(missing_ok=True)
        try:
            return ask(self._connect())
        except sqlite3.DatabaseError as error:
            raise disk_error(self._path.parent, error) from error

    def _connect(self) -> sqlite3.Connection:
        if self._db:
            self._db.close()
        self._db = self._complete = None
        self._path.parent.mkdir(exist_ok=True)
        db = sqlite3.connect(self._path, timeout=_PATIENCE, check_same_thread=False)
        weakref.finalize(self, db.close)
        db.executescript(_SCHEMA)
        self._db = db
        return db


def _hash(message_id: str) -> int:
    return crc32(message_id.encode())


def _name(file: BoundPath, blob: Oid) -> str:
    return f"{file.path} {blob}"
