"""The append-lane API of an SG/Send server.

Tokens and keys travel in request bodies and headers. Replies can echo them, so no error here
quotes a reply.
"""

import base64
import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import inert
from pibmo_relay.sites.settings import check_url, is_loopback

# The server takes up to 100 ids, but each payload may be 5 MiB.
BATCH = 20
_PAGE = 200
_MAX_REPLY = BATCH * (7 << 20)
_FILE_ID = re.compile(r"[0-9]{13}_[0-9a-f]{24}\.enc")

_STATUSES = {
    400: "the server found the request malformed",
    401: "the server refused the access token",
    403: "the server refused the token or key: it is wrong or revoked, or the vault is unknown",
    404: "the server has no such lane: the URL, vault id or token is wrong, or it was revoked",
    413: "the server found the payload too large",
    507: "the lane is full until its postmaster empties it",
}


@dataclass(frozen=True)
class ListedPayload:
    """A payload that is not yet processed. The server names its lane by the raw token."""

    token: str = field(repr=False)
    file_id: str


@dataclass(frozen=True)
class LaneApi:
    """One vault's lanes. Every method raises RelayError unless the server confirms."""

    _client: httpx.AsyncClient
    _url: str
    _vault_id: str

    async def write(self, token: str, envelope: bytes) -> None:
        body = {"append_token": token, "payload": base64.b64encode(envelope).decode()}
        reply = await self._post("write", body, {})
        if reply.keys() != {"ok"} or reply["ok"] is not True:
            raise self._failure('the server did not answer {"ok": true}')

    async def configure(
        self, anchors: Iterable[str], enum_key_hash: str, write_key: str, access_token: str
    ) -> None:
        """Replace the whole set of open lanes with `anchors`."""
        body = {"append_anchors": sorted(anchors), "enum_key_hash": enum_key_hash}
        keys = {"x-sgraph-access-token": access_token, "x-sgraph-vault-write-key": write_key}
        if (await self._post("configure", body, keys)).get("status") != "configured":
            raise self._failure("the server did not confirm the change")

    async def waiting(self, enum_key: str) -> list[ListedPayload]:
        """Every page of the listing, oldest first."""
        found: list[ListedPayload] = []
        while True:
            after = {"after_file_id": found[-1].file_id} if found else {}
            reply = await self._ask("list", {"limit": _PAGE, **after}, enum_key)
            page = [ListedPayload(*row) for row in self._rows(reply, "entries", "inbox", "file_id")]
            if not all(_FILE_ID.fullmatch(entry.file_id) for entry in page):
                raise self._failure("the server listed a malformed file id")
            if found and page and page[-1].file_id <= found[-1].file_id:
                raise self._failure("the server's listing does not advance")
            found += page
            if not (page and reply.get("truncated")):
                return found

    async def fetch(
        self, enum_key: str, token: str, file_ids: Sequence[str]
    ) -> tuple[dict[str, bytes], list[str]]:
        """Up to BATCH payloads by id, and the ids that the server would only ever defer.

        Those processed in the meantime are in neither.
        """
        payloads: dict[str, bytes] = {}
        while True:
            reply = await self._ask("fetch", {"inbox": token, "file_ids": file_ids}, enum_key)
            rows = self._rows(reply, "files", "file_id", "content")
            try:
                payloads |= {name: base64.b64decode(t) for name, t in rows if name in file_ids}
                # A server that caps the size of a reply lists what it left out.
                left_out = reply.get("deferred") or ()
                deferred = [name for name in file_ids if name in left_out and name not in payloads]
            except ValueError, TypeError:
                raise self._failure("the server's reply is malformed") from None
            if len(deferred) in (0, len(file_ids)):
                return payloads, deferred
            file_ids = deferred

    async def mark_processed(self, enum_key: str, token: str, file_ids: Sequence[str]) -> None:
        """After this the payloads can no longer be fetched."""
        for start in range(0, len(file_ids), 100):
            body = {"inbox": token, "file_ids": file_ids[start : start + 100]}
            await self._ask("mark-processed", body, enum_key)

    async def _ask(self, operation: str, body: dict[str, Any], enum_key: str) -> dict[str, Any]:
        reply = await self._post(operation, body, {"x-sgraph-vault-enum-key": enum_key})
        if reply.get("status") != "ok":
            raise self._failure(f"the server did not confirm `{operation}`")
        return reply

    async def _post(self, operation: str, body: object, keys: dict[str, str]) -> dict[str, Any]:
        url = f"{self._url}/api/vault/append/{operation}/{self._vault_id}"
        headers = {name: value.encode() for name, value in keys.items()}
        data = bytearray()
        try:
            async with self._client.stream("POST", url, json=body, headers=headers) as response:  # type: ignore[arg-type]
                if (status := response.status_code) != 200:
                    cause = "redirects are not followed" if 300 <= status < 400 else "it failed"
                    raise self._failure(f"{_STATUSES.get(status, cause)} (HTTP {status})")
                async for chunk in response.aiter_bytes():
                    data += chunk
                    if len(data) > _MAX_REPLY:
                        raise self._failure("the server's reply is too large")
            reply = json.loads(data)
        except httpx.ConnectError as error:
            raise self._failure(f"cannot connect ({inert(str(error), 200)})") from None
        except httpx.HTTPError as error:
            raise self._failure(f"the request failed ({type(error).__name__})") from None
        except ValueError, RecursionError:
            reply = None
        if not isinstance(reply, dict):
            raise self._failure("the server's reply is not a JSON object")
        return reply

    def _rows(self, reply: dict[str, Any], name: str, *columns: str) -> list[list[str]]:
        try:
            return [[str(row[column]) for column in columns] for row in reply[name]]
        except KeyError, TypeError:
            raise self._failure("the server's reply is malformed") from None

    def _failure(self, cause: str) -> RelayError:
        return RelayError("lane_failed", f"{self._url}: {cause}.")


@asynccontextmanager
async def connect(url: str, vault_id: str) -> AsyncIterator[LaneApi]:
    """A client with no timeout of its own: the caller's cancel scope is the deadline."""
    url = check_url(url)
    # A proxy from the environment would see a loopback request's token in the clear.
    options = {"trust_env": not is_loopback(url), "follow_redirects": False}
    async with httpx.AsyncClient(timeout=None, **options) as client:  # type: ignore[arg-type]
        yield LaneApi(client, url, vault_id)
