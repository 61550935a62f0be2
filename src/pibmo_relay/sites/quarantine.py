"""What arrived from a site and could not be delivered, kept on this machine with the reason."""

import hashlib
import json
from pathlib import Path

from pibmo_relay.model.message import format_date
from pibmo_relay.model.site_results import Quarantined
from pibmo_relay.model.text import inert
from pibmo_relay.sites.settings import Settings
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import write_atomically


class Quarantine:
    """One site's rejects. Their names are digests, so nothing that arrives chooses a path."""

    def __init__(self, store: Store, site: str) -> None:
        self._site = site
        self._store = store
        self.folder = Settings(store.state_dir).path(site, ".quarantine")

    def add(self, source: str, reason: str, data: bytes) -> None:
        """Keep `data`, on disk when this returns, and say so the first time."""
        file = self.folder / hashlib.sha256(data).hexdigest()[:24]
        record = file.with_suffix(".json")
        if record.exists():
            return
        item = Quarantined(format_date(self._store.clock()), inert(source, 300), reason, str(file))
        write_atomically(file, data, mode=0o600, durable=True)
        write_atomically(record, json.dumps(item._asdict()).encode(), mode=0o600, durable=True)
        self._store.notify(
            f"Quarantined {item.source}: {reason}. See `site quarantine {self._site}`."
        )

    def items(self) -> list[Quarantined]:
        """Oldest first."""
        found = (
            Quarantined(**json.loads(path.read_bytes())) for path in self.folder.glob("*.json")
        )
        return sorted(found, key=lambda item: item.date)

    def clear(self, items: list[Quarantined]) -> None:
        for item in items:
            file = self.folder / Path(item.file).name
            file.with_suffix(".json").unlink(missing_ok=True)
            file.unlink(missing_ok=True)
