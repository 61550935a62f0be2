"""The network between members and a server: a loopback proxy that can be slow, cut or busy."""

import math
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Literal

import trio

Backend = Callable[[], AbstractAsyncContextManager[trio.SocketStream]]
"""Opens one connection to the server."""

_PACKET = 4096
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


@dataclass
class Link:
    """One route to the remote. Faults change its fields while it runs."""

    url: str = ""
    round_trip: float = 0.0
    """Seconds. Opening a connection costs one, as TCP's handshake does."""
    rate: float = math.inf
    """Bytes a second, for each connection in each direction."""
    throttled: int = 0
    """How many bytes have been slowed down."""
    outage: Literal["reset", "silence"] | HTTPStatus | None = None
    disturbed: int = 0
    """How many connections an outage has met."""
    connections: int = 0
    _open: set[trio.CancelScope] = field(default_factory=set)

    async def listen(self, nursery: trio.Nursery, backend: Backend) -> int:
        """Carry connections to `backend` until `nursery` is cancelled. Returns the port."""

        async def serve(client: trio.SocketStream) -> None:
            self.connections += 1
            with trio.CancelScope() as scope, suppress(*_GONE):
                self._open.add(scope)
                try:
                    await self._serve(client, backend)
                finally:
                    self._open.remove(scope)

        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, serve, listeners)
        return int(listeners[0].socket.getsockname()[1])

    def cut(self) -> None:
        """Break every open connection, wherever it has got to."""
        self.disturbed += len(self._open)
        for scope in self._open:
            scope.cancel()

    async def _serve(self, client: trio.SocketStream, backend: Backend) -> None:
        if (outage := self.outage) is not None:
            self.disturbed += 1
            if isinstance(outage, HTTPStatus):
                await client.receive_some()
                await client.send_all(
                    f"HTTP/1.1 {outage.value} {outage.phrase}\r\nRetry-After: 1\r\n"
                    "Content-Length: 0\r\nConnection: close\r\n\r\n".encode()
                )
            if outage != "reset":
                # Healing does not wake a silent connection: the client's own deadline must end it.
                async for _ in client:
                    pass
            return
        await trio.sleep(self.round_trip)
        async with backend() as server, trio.open_nursery() as nursery:
            nursery.start_soon(self._carry, client, server)
            await self._carry(server, client)
            nursery.cancel_scope.cancel()

    async def _carry(self, source: trio.SocketStream, sink: trio.SocketStream) -> None:
        """Copy bytes, each half a round trip late. Bytes in flight do not hold up later ones."""
        sender, in_flight = trio.open_memory_channel[tuple[float, bytes]](math.inf)

        async def receive() -> None:
            with sender, suppress(*_GONE):
                async for data in source:
                    _acknowledge_now(source)
                    sender.send_nowait((trio.current_time() + self.round_trip / 2, bytes(data)))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(receive)
            with in_flight, suppress(*_GONE):
                async for due, data in in_flight:
                    await trio.sleep_until(due)
                    await self._send(sink, data)
                await sink.send_eof()

    async def _send(self, sink: trio.SocketStream, data: bytes) -> None:
        while data and self.rate < math.inf:
            piece, data = data[:_PACKET], data[_PACKET:]
            self.throttled += len(piece)
            await trio.sleep(len(piece) / self.rate)
            await sink.send_all(piece)
        if data:
            await sink.send_all(data)


def _acknowledge_now(stream: trio.SocketStream) -> None:
    # git makes small writes with Nagle's algorithm on, so a delayed ACK adds 40 ms nobody chose.
    if hasattr(socket, "TCP_QUICKACK") and stream.socket.family == socket.AF_INET:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
