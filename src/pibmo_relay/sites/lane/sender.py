"""The sending end of a lane. It is blind, so a letter goes at least once."""

import math
import os
import re
from pathlib import Path

import trio

from pibmo_relay.events import emit
from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites import outgoing
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.lane import rules
from pibmo_relay.sites.lane.extra import require_extra
from pibmo_relay.sites.outgoing import Fact, Outgoing
from pibmo_relay.sites.settings import LaneRoute
from pibmo_relay.sites.vault import folders
from pibmo_relay.store.locks import FileLock
from pibmo_relay.sync.locks import holding
lazy from pibmo_relay.sites.lane import api, envelope, keys

# A kill repeats at most this many letters, and a long queue needs few commits.
_RECORD_EVERY = 25


def read_token(variable: str) -> str:
    """The append token in an environment variable. Raises RelayError, never quoting it."""
    token = os.environ.get(variable, "").strip()
    if not token:
        raise RelayError("no_token", f"Set {variable} to the lane's append token.")
    if not re.fullmatch(r"[0-9a-f]{16,128}", token):
        raise RelayError(
            "bad_token", f"{variable} is not an append token: 16 to 128 lower-case hex digits."
        )
    return token


async def send(exchange: Exchange, route: LaneRoute) -> None:
    """Append each unsent letter in order. Raises RelayError at the first that is not confirmed."""
    async with holding(FileLock(exchange.settings.path(exchange.site.name, ".lock")), math.inf):
        letters = await _admitted(exchange, route)
        if letters:
            await _append(exchange, route, letters)


async def preview(exchange: Exchange, route: LaneRoute, folder: Path) -> dict[str, bytes]:
    """Each letter before it is encrypted, where a postmaster would put it in an empty `folder`."""
    edits = folders.VaultEdits(folder)
    for letter in await _admitted(exchange, route):
        edits.post(letter.data, letter.title, letter.peer, folders.mailroom(letter.peer))
    return edits.written


async def _admitted(exchange: Exchange, route: LaneRoute) -> list[Outgoing]:
    backlog = await exchange.replica.query(
        lambda q: outgoing.backlog(q, exchange.site, exchange.secrets, by_lane=True)
    )
    exchange.problems += backlog.held_back
    letters = []
    for letter in backlog.ready:
        try:
            rules.admit(letter.data, route.sender, exchange.site.peers)
            letters.append(letter)
        except RelayError as error:
            exchange.problems.append(
                f"The message {letter.id} is held back: {error}. Remove it with `purge`."
            )
    return letters


async def _append(exchange: Exchange, route: LaneRoute, letters: list[Outgoing]) -> None:
    require_extra()
    token = read_token(route.token_variable)
    recipient = keys.parse_bundle(
        route.door, f"The postmaster's key of {exchange.site.name!r}"
    ).encrypt
    keystore = keys.Keystore(Path(route.keystore))
    signer = await trio.to_thread.run_sync(keystore.signing_key, route.key)
    async with api.connect(route.url, route.vault_id) as server:
        for start in range(0, len(letters), _RECORD_EVERY):
            confirmed = []
            try:
                for letter in letters[start : start + _RECORD_EVERY]:
                    await server.write(token, envelope.seal(letter.data, recipient, signer))
                    confirmed.append(Fact(letter.id, letter.peer, "sent"))
                    emit("lane.appended", site=exchange.site.name, id=letter.id)
            finally:
                with trio.CancelScope(shield=True):
                    await outgoing.record(exchange.replica, confirmed)
                exchange.sent += len(confirmed)
