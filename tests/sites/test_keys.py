import json

import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.lane.keys import Keystore, read_bundle
from tests.sites.support import put


def test_private_keys_are_encrypted_and_private(keystore):
    files = list(keystore.root.glob("keys/*/*private*.pem"))
    assert len(files) == 2
    for path in files:
        assert "ENCRYPTED" in path.read_text().splitlines()[0]
        assert path.stat().st_mode & 0o777 == 0o600


def test_no_key_is_made_without_a_passphrase(home, monkeypatch):
    monkeypatch.delenv("SG_SEND_PASSPHRASE", raising=False)
    with pytest.raises(RelayError, match="Set SG_SEND_PASSPHRASE"):
        Keystore(home).generate("x")
    assert list(home.iterdir()) == []


def test_an_exported_bundle_imports_as_windows_saves_it(cli, keystore, home):
    exported = cli("lane", "export", "--keystore", keystore.root).stdout
    assert "PRIVATE" not in exported
    put(home, "a bundle.json", "\ufeff" + exported.replace("\n", "\r\n"))
    fingerprint = cli("lane", "import", "a bundle.json").stdout.strip()
    assert Keystore(home / ".sg-send").find(fingerprint) == keystore.pair(None)
    assert cli("lane", "keys").stdout == f"contact  {fingerprint}  Ours\n"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda b: b | {"fingerprint": "sha256:" + "0" * 16}, "was altered"),
        (lambda b: b | {"sign": b["encrypt"]}, "not ECDSA"),
        (lambda b: b | {"encrypt": None}, "needs public keys"),
        (lambda b: [b], "not a JSON object"),
        (lambda b: b | {"label": "x" * 70_000}, "64 KiB"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_reason(them, home, change, reason):
    path = put(home, "bundle.json", json.dumps(change(them.bundle.as_json())))
    with pytest.raises(RelayError, match=reason):
        read_bundle(path)
