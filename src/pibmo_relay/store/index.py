"""The SQLite index under `.git/`: opening it, keeping it current, and rebuilding it.

It is only a cache of the local ref. Deleting it loses nothing.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pibmo_relay.events import emit
from pibmo_relay.model.layout import VOLUME_SIZE
from pibmo_relay.store.clone import Store
from pibmo_relay.store.failures import disk_error, explained
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.snapshot import Snapshot
lazy from pibmo_relay.store import index_schema, index_update
lazy from pibmo_relay.store.catalogue import is_environmental

# Given a label and a number of steps, a context whose value is called after each step.
type Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def no_progress(label: str, steps: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


class Index:
    """Answers queries about the store's current commit, for one thread at a time."""

    def __init__(self, store: Store, progress: Progress = no_progress) -> None:
        self.store = store
        self.path = store.state_dir / "index.sqlite"
        self.progress = progress
        self._db: sqlite3.Connection | None = None

    def query[T](self, ask: Callable[[Queries], T], *, words: bool = False) -> T:
        """Call `ask` on the index as of one commit. `words` makes full-text search current too.

        A missing, stale or corrupt index is rebuilt first, so `ask` may be called twice.
        """
        with explained(self.store.path):
            try:
                return self._query(ask, words)
            except sqlite3.DatabaseError as error:
                self.close()
                if is_environmental(error):
                    raise disk_error(self.store.path, error) from error
                emit("index.discarded", cause=str(error))
            self.discard()
            try:
                return self._query(ask, words)
            except sqlite3.DatabaseError as error:
                raise disk_error(self.store.path, error) from error

    def discard(self) -> None:
        """Delete the index. The next query rebuilds it."""
        self.close()
        with self._writing():
            for suffix in ("-wal", "-shm", ""):
                self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _query[T](self, ask: Callable[[Queries], T], words: bool) -> T:
        db = self._db or self._connect()
        with _transaction(db, "BEGIN"):
            snapshot = self.store.snapshot()
            current = db.execute("SELECT tree FROM state").fetchone() == (str(snapshot.tree),)
            if current and not (words and index_update.unsearchable(db)):
                return ask(Queries(db, snapshot))
        with self._writing():
            # Read the ref only now, so that a process that waited cannot move the index back.
            queries = Queries(db, self.store.snapshot())
            with _transaction(db, "BEGIN IMMEDIATE"):
                self._advance(queries, words)
            return ask(queries)

    def _advance(self, queries: Queries, words: bool) -> None:
        db, snapshot = queries.db, queries.snapshot
        (stamp,) = db.execute("SELECT tree FROM state").fetchone()
        if stamp and stamp not in self.store.repo:
            raise sqlite3.DatabaseError("the tree that it reflects is gone")
        old = Snapshot(snapshot.objects, None, Oid(hex=stamp) if stamp else None)
        volumes = snapshot.newest_volume - old.newest_volume + 1
        progress = self.progress if volumes > 2 else no_progress
        with progress("Indexing mail", volumes) as step:
            index_update.advance(db, old, snapshot, step)
        rows = index_update.unsearchable(db) if words else []
        starts = range(0, len(rows), VOLUME_SIZE)
        progress = self.progress if len(starts) > 1 else no_progress
        with progress("Indexing words", len(starts)) as step:
            for start in starts:
                index_update.index_words(db, snapshot, rows[start : start + VOLUME_SIZE])
                step()

    def _connect(self) -> sqlite3.Connection:
        # Opening is locked too, so that nobody opens files that another is still deleting.
        with self._writing():
            self._db = db = sqlite3.connect(
                self.path,
                timeout=self.store.patience,
                isolation_level=None,
                check_same_thread=False,
            )
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute("PRAGMA cache_size = -32000")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version == 0:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(
                    f"BEGIN; {index_schema.TABLES} "
                    f"PRAGMA user_version = {index_schema.SCHEMA_VERSION}; COMMIT;"
                )
            elif version != index_schema.SCHEMA_VERSION:
                raise sqlite3.DatabaseError("another release built it")
        return db

    def _writing(self) -> AbstractContextManager[None]:
        return FileLock(self.store.state_dir / "index.lock").held(
            self.store.patience, self.store.tick
        )


@contextmanager
def _transaction(db: sqlite3.Connection, begin: str) -> Iterator[None]:
    db.execute(begin)
    with db:
        yield
