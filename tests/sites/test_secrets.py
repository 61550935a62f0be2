import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites.secrets import load_secrets
from pibmo_relay.sites.settings import Settings, VaultRoute
from pibmo_relay.sites.vault.clone import Clone
from tests.sites.support import PEER, VAULT_KEY, offline_clone, open_gate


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


def test_a_vaults_secrets_stay_out_of_team_mail_too(team, tmp_path):
    route = VaultRoute(vault=str(offline_clone(tmp_path / "vault")))
    Settings(team.lead.store / ".git/relay").save("far", route)
    with pytest.raises(RelayError, match="The body holds a vault's access token on line 2"):
        team.lead.send("analyst", body="Use\naccess-token-value")


def test_a_secret_may_be_allowed_within_the_team_and_never_beyond(team):
    assert team.lead.send("analyst", body=VAULT_KEY, allow_secret=True).delivery == "pushed"
    with pytest.raises(RelayError, match="must not leave"):
        team.lead.send("analyst", cc=PEER, body=VAULT_KEY, allow_secret=True)


@pytest.mark.parametrize("to", ["analyst", PEER])
def test_attached_bytes_are_checked(team, to):
    open_gate(team.lead)
    with pytest.raises(RelayError, match=r"The attachment 'run\.log' holds a vault key"):
        team.lead.send(to, attach=[("run.log", b"\xff\0 " + VAULT_KEY.encode())])
