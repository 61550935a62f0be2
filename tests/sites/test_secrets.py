import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.secrets import load_secrets
from pibmo_relay.sites.settings import Settings, VaultRoute
from pibmo_relay.sites.vault.clone import Clone
from tests.sites.support import PEER, VAULT_KEY, offline_clone


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (VAULT_KEY, "a vault key"),
        (VAULT_KEY.removeprefix("sgit_private_vault_"), "a vault key"),
        ("sgit_private_read_" + "0f" * 32, "a vault read key"),
        ("-----BEGIN OPENSSH " + "PRIVATE KEY-----\n" + "b3Bl" * 16, "a private key"),
        ("ghp_" + "a1" * 18, "a GitHub token"),
        ("AKIA" + "A1" * 8, "an AWS key"),
        ("sk-ant-" + "a1" * 20, "an API key"),
        ("Bearer " + "a1" * 16, "a bearer token"),
        ("https://me:" + "hunter2hunter2@example.test", "a password in a URL"),
        ("commit " + "0f" * 20 + ", sha256:" + "0f" * 32, None),
        ("sgit_public_read_" + "0f" * 32 + ":vault001", None),
        ("Set GITHUB_TOKEN, see task-management-for-long-running-agents and sk-learn.", None),
        ("-----BEGIN PUBLIC KEY-----", None),
    ],
)
def test_credentials_are_told_from_honest_text(tmp_path, text, kind):
    assert load_secrets(Settings(tmp_path)).find(f"Here: {text}\n") == kind


def test_the_secrets_that_we_hold_are_found_whatever_their_shape(tmp_path, monkeypatch):
    monkeypatch.setenv("SG_SEND_PASSPHRASE", "three plain words")
    settings = Settings(tmp_path)
    clone = Clone(offline_clone(tmp_path / "vault"))
    settings.save("far", VaultRoute(vault=str(clone.root)))
    find = load_secrets(settings).find
    assert find("It is three plain words.") == "the value of SG_SEND_PASSPHRASE"
    assert find("access-token-value") == "a vault's access token"
    assert find(f"W={clone.write_key}") == "a key derived from the vault key"


@pytest.mark.parametrize(
    "place", [{"body": VAULT_KEY}, {"subject": VAULT_KEY}, {"headers": {"X-Key": VAULT_KEY}}]
)
def test_a_send_to_a_peer_is_refused_before_it_is_committed(team, place):
    before = team.lead.head
    with pytest.raises(RelayError, match="holds a vault key") as refusal:
        team.lead.send("analyst", cc=PEER, **place)
    assert VAULT_KEY[-20:] not in str(refusal.value)
    assert team.lead.head == before
