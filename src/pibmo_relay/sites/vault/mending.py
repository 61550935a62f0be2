"""Mending `.sg_vault/` after sgit was killed.

sgit rewrites its refs and objects in place. Killed between opening one and writing it, it leaves
an empty file, which fails every later command.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from pibmo_relay.sites.files import write_whole
from pibmo_relay.sites.vault.clone import Clone


@contextmanager
def guarded(clone: Clone) -> Iterator[None]:
    """Mend what an earlier block left, then keep a copy of the refs until this one ends well."""
    record = clone.state_dir / "refs.json"
    bare = clone.internals / "bare"
    if record.exists():
        saved = json.loads(record.read_bytes())
        for path in bare.rglob("*"):
            if path.is_file() and path.stat().st_size == 0:
                if before := saved.get(str(path.relative_to(bare))):
                    write_whole(path, bytes.fromhex(before), scratch=clone.state_dir)
                else:
                    path.unlink()
    mutable = [*bare.glob("refs/*"), *bare.glob("indexes/*")]
    saved = {str(path.relative_to(bare)): path.read_bytes().hex() for path in mutable}
    write_whole(record, json.dumps(saved).encode())
    yield
    record.unlink()
