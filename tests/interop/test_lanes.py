import base64
import json
import re

import httpx
import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.lane import api, envelope, keys
from pibmo_relay.sites.vault.clone import Clone, anchor_of
from tests.sites.support import PEER, US, Identity, flush_killed_at, letter, letters_in, put
from tests.support import Team, block_on

pytestmark = pytest.mark.interop

OUTSIDER = "news.out"


def post(lane, data, expect=200):
    """Append a payload as a sender without pibmo-relay would."""
    body = {"append_token": lane["token"], "payload": base64.b64encode(data).decode()}
    url = f"{lane['url']}/api/vault/append/write/{lane['vault_id']}"
    assert httpx.post(url, json=body, trust_env=False).status_code == expect


def open_lane(member, sender, bundle, *options):
    return member.cli(
        "lane", "open", "far", "--sender", sender, "--bundle", bundle, *options, "--json"
    ).json


async def open_as_another_program(clone, token, listing_key):
    async with api.connect(clone.local("base_url"), clone.vault_id) as server:
        await server.configure(
            [anchor_of(token)], anchor_of(listing_key), clone.write_key, clone.local("token")
        )


def bundle_file(folder, identity):
    return put(folder, "bundle.json", json.dumps(identity.bundle.as_json()))


@pytest.fixture
def door(cli, home, server):
    """The postmaster's public bundle, in a file."""
    cli("lane", "keygen", "--label", "Front door")
    return put(home, "door.json", cli("lane", "export").stdout)


def test_sgit_and_we_read_each_others_keys_and_envelopes(server, cli, home, door):
    ours = keys.read_bundle(door)
    made = server.sgit(home, "pki", "keygen", "--label", "Theirs")
    theirs = re.search(r"sha256:[0-9a-f]{16}", made)[0]
    exported = put(home, "theirs.json", server.sgit(home, "pki", "export", theirs))
    assert json.loads(server.sgit(home, "pki", "export", ours.fingerprint)) == ours.as_json()
    assert cli("lane", "export", theirs).json == json.loads(exported.read_text())
    server.sgit(home, "pki", "import", exported)
    cli("lane", "import", door)
    keystore = keys.Keystore(home / ".sg-send")
    contact = keystore.find(theirs)

    put(home, "in.eml", letter())
    server.sgit(
        home, "pki", "encrypt", "in.eml", "--recipient", ours.fingerprint, "--fingerprint", theirs
    )
    sealed = (home / "in.eml.enc").read_bytes()
    private = keystore.decryption_key(ours.fingerprint)
    assert envelope.unseal(sealed, private, contact.sign) == letter()

    signer = keystore.signing_key(ours.fingerprint)
    put(home, "out.eml.enc", envelope.seal(letter("Back"), contact.encrypt, signer))
    said = server.sgit(home, "pki", "decrypt", "out.eml.enc", "--fingerprint", theirs)
    assert (home / "out.eml").read_bytes() == letter("Back")
    assert re.search(r"Signature verified.*Front door", said), said


def test_250_messages_cross_between_two_teams_despite_kills(
    lead, peer, door, cli, tmp_path, monkeypatch
):
    news = Team(tmp_path / "other team").lead
    own = ("--keystore", tmp_path / "other keys")
    cli("lane", "keygen", *own)
    bundle = put(tmp_path, "news.json", cli("lane", "export", *own).stdout)
    lane = open_lane(lead, OUTSIDER, bundle, "--to", f"{US},{PEER}", "--only-postmaster")
    monkeypatch.setenv("FAR_LANE", lane["token"])
    news.cli(
        *("lane", "add", "far", "--url", lane["url"], "--vault-id", lane["vault_id"], *own),
        *(
            "--token-env",
            "FAR_LANE",
            "--door",
            door,
            f"--as=lead={OUTSIDER}",
            f"--peer={US},{PEER}",
        ),
    )
    rows = [
        {"to": PEER if n % 5 == 0 else US, "subject": f"N {n}", "body": "x"} for n in range(250)
    ]
    news.cli("send", "--batch", "-", input="\n".join(map(json.dumps, rows)))
    flush_killed_at(news, "lane.appended")
    flushed = news.cli("flush", "--json", "-v")
    assert flushed.json["routes"][0]["sent"] == 250

    flush_killed_at(lead, "lane.collected")
    flush_killed_at(lead, "vault.pushed")
    lead.cli("flush")
    peer.pull()
    subjects = [item.message.subject for item in lead.do("list", limit=0).messages]
    assert sorted(subjects) == sorted(row["subject"] for row in rows if row["to"] == US)
    assert len(letters_in(peer.mail / "mailroom" / PEER)) == 50
    assert "lane.collected" not in lead.cli("flush", "-v").stderr

    assert lane["token"] not in flushed.stderr
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if lane["token"].encode() in path.read_bytes()]


def test_bad_payloads_are_quarantined_and_block_nothing(lead, door, home):
    sender, forger = Identity(), Identity()
    lane = open_lane(lead, OUTSIDER, bundle_file(home, sender), "--only-postmaster")
    recipient = keys.read_bundle(door).encrypt

    def sealed(data, signer=sender):
        return envelope.seal(data, recipient, signer.sign)

    good = letter("Good", sender=OUTSIDER)
    unsigned = json.loads(base64.b64decode(sealed(letter("Unsigned", sender=OUTSIDER))))
    del unsigned["s"], unsigned["f"]
    bad = {
        "not signed by the key": sealed(letter("Forged", sender=OUTSIDER), forger),
        "it is not signed\n": base64.b64encode(json.dumps(unsigned).encode()),
        "at most 256 KiB": sealed(letter("Big", "x\n" * 140_000, sender=OUTSIDER)),
        "the lane belongs to": sealed(letter("Posing")),
        "not an envelope": b"junk",
    }
    for payload in (*bad.values(), sealed(good), sealed(good)):
        post(lane, payload)
    assert lead.cli("flush", "--json").json["routes"][0]["received"] == 1
    held = lead.cli("site", "quarantine", "far").stdout
    assert [reason for reason in bad if reason not in held] == []

    post(lane, sealed(good))
    assert lead.cli("flush").stderr == ""
    assert len(lead.inbox()) == 1


def test_lanes_open_and_close_without_dropping_the_others(
    team, lead, peer, door, home, tmp_path, monkeypatch
):
    sender = Identity()
    bundle = bundle_file(home, sender)
    foreign = "ab" * 16
    monkeypatch.setenv("LISTING", "the other program's key")
    listing = "--enum-key-env=LISTING"
    block_on(open_as_another_program, Clone(peer.root), foreign, "the other program's key")
    with pytest.raises(RelayError, match="--enum-key-env"):
        lead.do("open_lane", "far", sender=OUTSIDER, bundle=bundle, keep=[anchor_of(foreign)])
    first = open_lane(lead, OUTSIDER, bundle, "--keep", anchor_of(foreign), listing)
    other = peer.admit(team.member("lead", "second"), tmp_path / "second vault")
    second = open_lane(other, "wire.out", bundle, listing)
    recipient = keys.read_bundle(door).encrypt
    post(first, envelope.seal(letter(sender=OUTSIDER), recipient, sender.sign))

    lead.cli("lane", "revoke", "far", OUTSIDER)
    post(first, b"x", expect=403)
    post(first | {"token": foreign}, b"x")
    post(second, envelope.seal(letter(sender="wire.out"), recipient, sender.sign))
    assert "revoked" in lead.cli("lane", "list", "far").stdout
    assert "its lane was revoked" in lead.cli("flush").stderr
    other.cli("flush")
    assert [item.message.sender for item in lead.do("list").messages] == ["wire.out"]

    open_lane(other, "third.out", bundle)
    post(first, b"x", expect=403)
    news = Team(tmp_path / "other team").lead
    news.cli(
        *("lane", "add", "far", "--url", first["url"], "--vault-id", first["vault_id"]),
        *("--token-env", "FAR_LANE", "--door", door, f"--as=lead={OUTSIDER}", f"--peer={US}"),
    )
    news.send(US)
    refused = news.cli("flush", env={"FAR_LANE": first["token"]}, expect=75).stderr
    assert "wrong or revoked" in refused


def test_no_lane_opens_at_the_cost_of_another_postmaster(
    team, lead, peer, door, home, tmp_path, monkeypatch
):
    lane = {"sender": OUTSIDER, "bundle": bundle_file(home, Identity())}
    with pytest.raises(RelayError, match="--only-postmaster"):
        lead.do("open_lane", "far", **lane)
    assert lead.do("lanes", "far") == []

    monkeypatch.setenv("LISTING", "a key of our own")
    lead.do("open_lane", "far", **lane, only_postmaster=True, enum_key_env="LISTING")
    other = peer.admit(team.member("lead", "second"), tmp_path / "second vault")
    with pytest.raises(RelayError, match="--enum-key-env"):
        other.do("open_lane", "far", **lane)
    other.do("open_lane", "far", **lane, enum_key_env="LISTING")
    assert lead.do("flush").routes[0].error is None
