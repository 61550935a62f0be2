"""The secrets of this machine's routes, which nothing that leaves may hold."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pibmo_relay.model import credentials
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import Message
from pibmo_relay.sites.settings import PASSPHRASE_VARIABLE, LaneRoute, Settings
from pibmo_relay.sites.vault.clone import Clone, anchor_of

# A shorter value is a word: it would match honest text, and the refusal would give it away.
_SHORTEST = 8


@dataclass(frozen=True, repr=False)
class Secrets:
    """`values` maps each secret to a description that is safe to show."""

    values: dict[bytes, str]
    clones: list[Clone]
    anchors: set[str]

    def find(self, text: str | bytes) -> str | None:
        """The kind of credential in `text`, if there is one."""
        data = credentials.to_bytes(text) if isinstance(text, str) else text
        found = credentials.find_credential(data, self.values)
        return found.kind if found else self._find_among_hashes(data)

    def locate(self, message: Message, files: Sequence[tuple[str, bytes]]) -> str | None:
        """Such as `The body holds an append token`."""
        parts = credentials.parts(message, files)
        found = (f"{place} holds {kind}" for place, data in parts if (kind := self.find(data)))
        return next(found, None)

    def hide(self, text: str) -> str:
        """`text`, or a stand-in if it holds a credential."""
        return f"(not shown: it holds {kind})" if (kind := self.find(text)) else text

    def _find_among_hashes(self, data: bytes) -> str | None:
        # These look like any hash, and deriving a vault's keys is slow, so look before deriving.
        hashes = {found.decode() for found in re.findall(rb"[0-9a-f]{16,}", data.lower())}
        if any(anchor_of(found) in self.anchors for found in hashes):
            return "an append token"
        long = " ".join(found for found in hashes if len(found) >= 64)
        for clone in self.clones if long else ():
            if any(key in long for key in (clone.write_key, clone.read_key, clone.enum_key)):
                return "a key derived from the vault key"
        return None


def load_secrets(settings: Settings) -> Secrets:
    """What the routes use, and what the environment holds."""
    variables = {PASSPHRASE_VARIABLE}
    values, clones, anchors = {}, [], set()
    for site in settings.names():
        # A damaged route is reported when it is used. It must not hold up the others.
        with suppress(RelayError, OSError):
            route = settings.load(site)
            if isinstance(route, LaneRoute):
                variables.add(route.token_variable)
            elif route:
                clones.append(clone := Clone(Path(route.vault)))
                values[clone.passphrase] = "a vault key"
                values[clone.local("token")] = "a vault's access token"
                if route.postmaster:
                    variables.add(route.postmaster.enum_variable or PASSPHRASE_VARIABLE)
                    anchors |= {lane.anchor for lane in route.postmaster.lanes}
    values |= {os.environ.get(name, "").strip(): f"the value of {name}" for name in variables}
    known = {credentials.to_bytes(v): kind for v, kind in values.items() if len(v) >= _SHORTEST}
    return Secrets(known | credentials.environment_secrets(os.environ), clones, anchors)
