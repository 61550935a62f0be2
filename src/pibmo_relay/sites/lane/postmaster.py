"""The receiving end of lanes. A payload is marked processed only once it is safe elsewhere."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import trio
from cryptography.hazmat.primitives.asymmetric import rsa

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites import incoming
from pibmo_relay.sites.eml import Letter
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.lane import api, envelope, keys, rules
from pibmo_relay.sites.settings import Lane, Postmaster
from pibmo_relay.sites.vault.clone import Clone, anchor_of


def enum_key(clone: Clone, postmaster: Postmaster) -> str:
    """The key that lists the vault's lanes. Deriving it is slow, so call this in a thread."""
    if postmaster.enum_variable is None:
        return clone.enum_key
    if key := os.environ.get(postmaster.enum_variable, "").strip():
        return key
    raise RelayError(
        "no_enum_key", f"Set {postmaster.enum_variable} to the key that lists the lanes."
    )


@dataclass
class Collector:
    """One emptying of the lanes into `clone`'s vault.

    `forward` holds the letters for other members, each with its recipient. Their payloads stay
    on the server until `finish`.
    """

    exchange: Exchange
    clone: Clone
    postmaster: Postmaster
    forward: list[tuple[Letter, str]] = field(default_factory=list)
    _unfinished: list[api.ListedPayload] = field(default_factory=list)

    async def collect(self) -> None:
        """Deliver our own letters to the store, quarantine bad payloads, and gather the rest."""
        key = await trio.to_thread.run_sync(enum_key, self.clone, self.postmaster)
        lanes = {lane.anchor: lane for lane in self.postmaster.lanes}
        async with api.connect(self.postmaster.url, self.clone.vault_id) as server:
            # Any other lane is another postmaster's to empty.
            ours = [one for one in await server.waiting(key) if anchor_of(one.token) in lanes]
            if not ours:
                return
            keystore = keys.Keystore(Path(self.postmaster.keystore))
            private = await trio.to_thread.run_sync(keystore.decryption_key, self.postmaster.key)
            for token, file_ids in _by_lane(ours).items():
                for start in range(0, len(file_ids), api.BATCH):
                    batch = file_ids[start : start + api.BATCH]
                    payloads, deferred = await server.fetch(key, token, batch)
                    if deferred:
                        self.exchange.problems.append(
                            f"The server keeps deferring {deferred[0]}, so it stays in its lane."
                        )
                    done = await self._deliver(token, lanes[anchor_of(token)], payloads, private)
                    await server.mark_processed(key, token, done)

    async def finish(self) -> None:
        """Call this once `forward` is on the vault's server."""
        if self._unfinished:
            key = enum_key(self.clone, self.postmaster)
            async with api.connect(self.postmaster.url, self.clone.vault_id) as server:
                for token, file_ids in _by_lane(self._unfinished).items():
                    await server.mark_processed(key, token, file_ids)

    async def _deliver(
        self, token: str, lane: Lane, payloads: dict[str, bytes], private: rsa.RSAPrivateKey
    ) -> list[str]:
        """Returns the ids of the payloads that need nothing more."""
        exchange, ours = self.exchange, self.exchange.site.own_addresses
        letters = await trio.to_thread.run_sync(self._open, lane, payloads, private)
        own = [(one, to) for one in letters.values() for to in one.to if to in ours]
        exchange.received += await incoming.receive(exchange, own)
        emit("lane.collected", site=exchange.site.name, payloads=len(payloads))
        done = list(payloads)
        for file_id, letter in letters.items():
            if others := [(letter, to) for to in letter.to if to not in ours]:
                self.forward += others
                self._unfinished.append(api.ListedPayload(token, file_id))
                done.remove(file_id)
        return done

    def _open(
        self, lane: Lane, payloads: dict[str, bytes], private: rsa.RSAPrivateKey
    ) -> dict[str, Letter]:
        signer = keys.parse_bundle(lane.bundle, f"The key of {lane.sender}").sign
        letters = {}
        for file_id, data in payloads.items():
            try:
                data = envelope.unseal(data, private, signer)
                letters[file_id] = self._admit(lane, data)
            except RelayError as error:
                source = f"{file_id} in the lane of {lane.sender}"
                self.exchange.quarantine.add(
                    source, self.exchange.secrets.hide(error.message), data
                )
        return letters

    def _admit(self, lane: Lane, data: bytes) -> Letter:
        if lane.revoked:
            raise RelayError("revoked", "its lane was revoked before it was collected")
        letter = rules.admit(data, lane.sender, lane.recipients)
        incoming.check_sender(letter, self.exchange.site)
        text = data + f"\n{letter.subject}\n{letter.body}".encode()
        enters_vault = set(letter.to) - set(self.exchange.site.own_addresses)
        if enters_vault and (kind := self.exchange.secrets.find(text)):
            raise RelayError("credential", f"it holds {kind}, which must not enter the vault")
        return letter


def _by_lane(entries: Iterable[api.ListedPayload]) -> dict[str, list[str]]:
    lanes: dict[str, list[str]] = {}
    for entry in entries:
        lanes.setdefault(entry.token, []).append(entry.file_id)
    return lanes
