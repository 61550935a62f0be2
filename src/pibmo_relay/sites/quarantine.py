"""What arrived from a site and could not be delivered, kept on this machine with the reason."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pibmo_relay.model.message import format_date
from pibmo_relay.model.text import inert
from pibmo_relay.sites.files import write_whole
from pibmo_relay.sites.settings import Settings
from pibmo_relay.store.clone import Store


@dataclass(frozen=True)
class Item:
    """`source` says where it came from, and `file` is the path of its bytes."""

    date: str
    source: str
    reason: str
    file: str


class Quarantine:
    """One site's rejects. Their names are digests, so nothing that arrives chooses a path."""

    def __init__(self, store: Store, site: str) -> None:
        self._site = site
        self._notify = store.notify
        self.folder = Settings(store.state_dir).path(site, ".quarantine")

    def add(self, source: str, reason: str, data: bytes) -> None:
        """Keep `data`, on disk when this returns, and say so the first time."""
        file = self.folder / hashlib.sha256(data).hexdigest()[:24]
        record = file.with_suffix(".json")
        if record.exists():
            return
        item = Item(format_date(datetime.now(UTC)), inert(source, 300), reason, str(file))
        write_whole(file, data)
        write_whole(record, json.dumps(vars(item), indent=2).encode())
        self._notify(f"Quarantined {item.source}: {reason}. See `site quarantine {self._site}`.")

    def items(self) -> list[Item]:
        """Oldest first."""
        found = (Item(**json.loads(path.read_bytes())) for path in self.folder.glob("*.json"))
        return sorted(found, key=lambda item: item.date)

    def clear(self, items: list[Item]) -> None:
        for item in items:
            file = self.folder / Path(item.file).name
            file.with_suffix(".json").unlink(missing_ok=True)
            file.unlink(missing_ok=True)
