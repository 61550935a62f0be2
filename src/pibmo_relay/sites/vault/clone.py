"""What an sgit clone's own files say about it. Nothing here runs sgit."""

import hashlib
import hmac
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.files import sync_folder, write_atomically


@dataclass(frozen=True)
class Clone:
    """The working copy of a vault, in the folder `root`."""

    root: Path

    @property
    def internals(self) -> Path:
        return self.root / ".sg_vault"

    @property
    def state_dir(self) -> Path:
        """Our records of work in progress. They describe this clone, so they go with it."""
        return self.internals / "local" / "pibmo-relay"

    @property
    def merge_state(self) -> Path:
        """The file that exists while a merge has conflicts."""
        return self.internals / "local" / "merge_state.json"

    def record(self, name: str) -> Any:
        """What `keep` wrote under `name`, or None."""
        path = self.state_dir / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def keep(self, name: str, value: object) -> None:
        """Write one of our records, or with None delete it."""
        path = self.state_dir / f"{name}.json"
        if value is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, json.dumps(value).encode(), mode=0o600, durable=True)

    def replace(self, path: str | Path, data: bytes) -> None:
        """Write a file whole, leaving no temporary file for sgit to commit. Hold the lock."""
        staged, target = self.state_dir / "staged", self.root / path
        write_atomically(staged, data, durable=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)
        sync_folder(target.parent)

    def journal(self) -> tuple[str, set[str]]:
        """The server's commit that our unconfirmed edits were planned on, and their paths."""
        base, paths = self.record("journal") or ("", [])
        return base, set(paths)

    def unconfirmed(self) -> dict[str, bytes]:
        """The files of an interrupted check-in."""
        files = {path: self.root / path for path in self.journal()[1]}
        return {path: file.read_bytes() for path, file in files.items() if file.is_file()}

    def check(self) -> None:
        """Raise RelayError unless this is a whole clone that can be written to."""
        if not self.internals.is_dir():
            raise self._unfit("it has no .sg_vault/ folder")
        if not (self.local("vault_key") and self._object("config.json")):
            raise self._unfit("it is read-only, or its `sgit clone` did not finish")
        config = self._object("config.json")
        if config.get("sparse") or config.get("scope_paths"):
            raise self._unfit("it holds only part of the vault, so sent mail could go twice")

    def local(self, name: str) -> str:
        """One of the files in which sgit keeps `vault_key`, `token` and `base_url`, or ''."""
        try:
            return (self.internals / "local" / name).read_text("utf-8", "replace").strip()
        except FileNotFoundError, NotADirectoryError:
            return ""

    def conflicts(self) -> list[str]:
        paths = self._object(self.merge_state.name).get("conflict_paths")
        return [str(path) for path in paths] if isinstance(paths, list) else []

    def server_commit(self) -> str:
        """The server's newest commit as of the last pull."""
        heads = list(self._object("remote_heads.json").values())
        if len(heads) != 1:
            raise self._unfit("it was never pushed, or it follows several branches")
        return str(heads[0])

    @property
    def passphrase(self) -> str:
        key = self.local("vault_key").rpartition(":")[0]
        return re.sub(r"^sgit_(private_vault|vk1)_", "", key)

    @property
    def vault_id(self) -> str:
        return self.local("vault_key").rpartition(":")[2]

    @property
    def read_key(self) -> str:
        return _derive(self.passphrase, f"sg-vault-v1:{self.vault_id}")

    @property
    def write_key(self) -> str:
        return _derive(self.passphrase, f"sg-vault-v1:write:{self.vault_id}")

    @property
    def enum_key(self) -> str:
        """A key for listing lanes that every member can derive, so there is none more to keep."""
        return hmac.new(self.write_key.encode(), b"pibmo-relay enum key", "sha256").hexdigest()

    def _object(self, name: str) -> dict[str, object]:
        try:
            value = json.loads(self.local(name))
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}

    def _unfit(self, why: str) -> RelayError:
        return RelayError(
            "not_a_vault",
            f"{self.root} is not a usable vault clone: {why}. Make one with `sgit clone`.",
        )


def anchor_of(token: str) -> str:
    """What a server keeps in place of an append token or an enum key."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


@lru_cache
def _derive(passphrase: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", passphrase.encode(), salt.encode(), 600_000).hex()
