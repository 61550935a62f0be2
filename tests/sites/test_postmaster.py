import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.lane import envelope
from pibmo_relay.sites.lane.postmaster import Collector
from pibmo_relay.sites.settings import Lane, Postmaster
from pibmo_relay.sites.vault.clone import Clone, anchor_of
from tests.sites.support import PEER, TOKEN, US, VAULT_KEY, Identity, letter, offline_clone


@pytest.fixture
def post(server, keystore, them):
    door = keystore.pair(None).encrypt
    return lambda data, token=TOKEN: server.append(envelope.seal(data, door, them.sign), token)


@pytest.fixture
def collection(server, keystore, them, tmp_path, monkeypatch):
    monkeypatch.setenv("LISTING", "a listing key")
    lane = Lane(
        sender=PEER,
        anchor=anchor_of(TOKEN),
        bundle=them.bundle.as_json(),
        recipients=[US, "b.near"],
    )
    postmaster = Postmaster(
        url=server.url,
        keystore=str(keystore.root),
        key=keystore.pair(None).fingerprint,
        enum_variable="LISTING",
        lanes=[lane],
    )

    async def begin(relay):
        exchange = Exchange.begin(
            relay.replica, (await relay.who(offline=True)).roster.sites["far"]
        )
        return Collector(exchange, Clone(offline_clone(tmp_path / "vault")), postmaster)

    return begin


async def test_each_bad_payload_is_kept_with_its_reason_and_blocks_nothing(
    team, server, post, collection, keystore, them
):
    stranger = Identity()
    server.append(b"\xff junk")
    server.append(envelope.seal(letter(), keystore.pair(None).encrypt, stranger.sign))
    server.append(envelope.seal(letter(), stranger.bundle.encrypt, them.sign))
    post(letter(sender="ana.far"))
    post(letter(to=f"{US}, data.near"))
    post(letter(Message_ID=None))
    post(letter(Content_Type="multipart/mixed; boundary=b"))
    post(letter(to="b.near", body=VAULT_KEY))
    post(letter("Good"))
    post(letter("Good"))
    async with team.lead.open() as relay:
        lanes = await collection(relay)
        await lanes.collect()
    assert [item.reason for item in lanes.exchange.quarantine.items()] == [
        "it is not an envelope",
        "it is not signed by the key registered for this lane",
        "it is not encrypted to the postmaster's key",
        f"it is from ana.far, and the lane belongs to {PEER}",
        "it is to data.near, whom the lane does not reach",
        "it has no Message-ID",
        "it has several parts, and a lane carries one",
        "it holds a vault key, which must not enter the vault",
    ]
    assert (len(team.lead.inbox()), lanes.forward, server.pending) == (1, [], {})
    assert team.lead.cli("site", "quarantine", "far", "--clear", "--json").json["total"] == 8
    assert lanes.exchange.quarantine.items() == []


async def test_a_payload_stays_on_the_server_until_it_is_safe(team, server, post, collection):
    post(letter(to=f"{US}, b.near"))
    post(letter("Another postmaster's"), token="ab" * 16)
    async with team.lead.open() as relay:
        lanes = await collection(relay)
        await lanes.collect()
        assert ([to for _, to in lanes.forward], len(server.pending)) == (["b.near"], 2)
        await lanes.finish()
    assert [token for token, _ in server.pending.values()] == ["ab" * 16]
    assert len(team.lead.inbox()) == 1


async def test_a_wrong_passphrase_costs_no_mail(team, server, post, collection, monkeypatch):
    post(letter())
    monkeypatch.setenv("SG_SEND_PASSPHRASE", "not the passphrase")
    async with team.lead.open() as relay:
        lanes = await collection(relay)
        with pytest.raises(RelayError, match="does not unlock"):
            await lanes.collect()
    assert (len(server.pending), lanes.exchange.quarantine.items()) == (1, [])


async def test_deferred_payloads_are_asked_for_again(team, server, post, collection):
    for number in range(6):
        post(letter(f"Number {number}"))
    server.per_reply, server.too_large = 2, {next(iter(server.pending))}
    async with team.lead.open() as relay:
        lanes = await collection(relay)
        await lanes.collect()
    assert (len(team.lead.inbox()), set(server.pending)) == (5, server.too_large)
    assert "keeps deferring" in lanes.exchange.problems[0]
