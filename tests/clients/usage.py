"""What a user's type checker sees. mypy checks this file, and reports an ignore that is unused."""

from typing import assert_type

from pibmo_relay import Listing, Relay, Sent, SyncRelay, open_relay, open_relay_sync


async def under_a_loop() -> None:
    async with open_relay("store", role="lead") as relay:
        assert_type(relay, Relay)
    open_relay(rôle="lead")  # type: ignore[call-arg]


def blocking() -> None:
    with open_relay_sync("store", role="lead") as relay:
        assert_type(relay, SyncRelay)
        assert_type(relay.send(to="analyst", subject="s", priority="high"), Sent)
        assert_type(relay.list("sent", limit=3), Listing)
        assert_type(relay.view(lambda _: 1), int)
        relay.send(to="analyst")  # type: ignore[call-arg]
        relay.send(to="analyst", subject="s", priority=1)  # type: ignore[arg-type]
        relay.sned()  # type: ignore[attr-defined]
    open_relay_sync(role=1)  # type: ignore[arg-type]
