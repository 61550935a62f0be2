"""A snapshot with pending files laid over it: reading through them, and committing them."""

from collections.abc import Mapping

from pibmo_relay.model import gate, layout
from pibmo_relay.model.bound import BoundPath, split_lines
from pibmo_relay.model.layout import Entry
from pibmo_relay.store.commits import write_commit
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.snapshot import Snapshot


class Overlay:
    """In `files`, None removes a path. `added` has each new message's volume.

    Nothing is written until `write`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.files: dict[str, bytes | Oid | None] = {}
        self.added: dict[str, int] = {}
        self._features = snapshot.features
        self._newest = 0
        self._filling: tuple[int, int] | None = None
        self._authors: dict[str, None] = {}

    @property
    def allows_format_4(self) -> bool:
        """As `Snapshot.allows_format_4`, counting the pending changes."""
        return self._features is not None or self._exists(layout.AUTO_UPGRADE_FILE)

    @property
    def newest_volume(self) -> int:
        return max(self._newest, self.snapshot.newest_volume)

    def locate(
        self, message_id: str, first: int | None = None, *, everywhere: bool = True
    ) -> int | None:
        """As `Snapshot.locate`, counting the pending additions and purges."""
        if self.is_purged(message_id):
            return None
        if message_id in self.added:
            return self.added[message_id]
        return self.snapshot.locate(message_id, first, everywhere=everywhere)

    def is_purged(self, message_id: str) -> bool:
        return self._exists(Entry("tombstone", 0, message_id).path)

    def bound_lines(self, file: BoundPath) -> Mapping[str, bytes]:
        """A bound file's lines, with the pending changes to it."""
        content = self.files.get(file.path, self.snapshot.blob(file.path)) or b""
        cache = self.snapshot.objects.bound
        return split_lines(content) if isinstance(content, bytes) else cache.file(content).lines

    def remove(self, path: str) -> None:
        if self.snapshot.blob(path):
            self.files[path] = None
        else:
            self.files.pop(path, None)

    def write(self, summary: str) -> Oid:
        """Write the commit and return its id. No ref moves."""
        snapshot = self.snapshot
        if (version := self._version()) != snapshot.version:
            self.files[layout.VERSION_FILE] = f"{version}\n".encode()
        return write_commit(
            snapshot.objects, snapshot.commit, self.files, [*self._authors], summary
        )

    def _version(self) -> str:
        """The oldest format that can hold the result. A store never goes back to an older one."""
        # The clone that puts back a deleted version file may never have seen the gate open.
        last = next((past.version for past in self.snapshot.history() if past.version), None)
        gates = [g for g in (self._features, gate.required_features(last)) if g is not None]
        if self.snapshot.version is None and (held := self.snapshot.features_held()):
            gates.append(held)
        if gates:
            return gate.gated_version(frozenset().union(*gates))
        if self.newest_volume or last == layout.VOLUMES_VERSION:
            return layout.VOLUMES_VERSION
        return layout.FLAT_VERSION

    def _exists(self, path: str) -> bool:
        return (self.files[path] if path in self.files else self.snapshot.blob(path)) is not None

    def _content(self, entry: Entry) -> bytes | Oid | None:
        path = entry.path
        return self.files[path] if path in self.files else self.snapshot.content(entry)

    def _next_volume(self) -> int:
        if self._filling is None:
            newest = max(self.newest_volume, self.snapshot.bound.newest + 1)
            self._filling = (newest, self.snapshot.message_count(newest))
        volume, filled = self._filling
        if filled >= self.snapshot.objects.volume_size:
            volume, filled = volume + 1, 0
        self._filling = (volume, filled + 1)
        return volume
