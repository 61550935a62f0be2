import pytest

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message_ids import message_id
from pibmo_relay.model.roster import build_roster
from pibmo_relay.sites import eml, settings
from pibmo_relay.sites.lane import envelope
from tests.sites.support import PEER, TOKEN, US, open_gate, put


@pytest.fixture
def lead(team, server, keystore, them, monkeypatch):
    monkeypatch.setenv("FAR_LANE", TOKEN)
    route = settings.LaneRoute(
        sender=US,
        url=server.url,
        vault_id="vault001",
        token_variable="FAR_LANE",
        door=them.bundle.as_json(),
        keystore=str(keystore.root),
        key=keystore.pair(None).fingerprint,
    )
    settings.Settings(team.lead.store / ".git/relay").save("far", route)
    return team.lead


def route_after_flush(member):
    return member.do("flush").routes[0]


def test_each_recipient_gets_the_signed_letter_that_a_dry_run_shows(
    team, server, keystore, them, their_bundle, home
):
    add = (
        *("lane", "add", "far", "--url", server.url, "--vault-id", "vault001"),
        *("--token-env", "FAR_LANE", "--door", their_bundle, "--keystore", keystore.root),
    )
    assert "belongs to one address" in team.lead.cli(*add, expect=1).stderr
    team.lead.cli(*add, f"--as=analyst={US}")
    sent = team.lead.send(PEER, cc="ana.far").message
    shown = team.lead.do("dry_run", home / "out").files
    assert server.calls == []
    assert "Set FAR_LANE" in route_after_flush(team.lead).error
    team.lead.cli("flush", env={"FAR_LANE": TOKEN})
    signer = keystore.pair(None).sign
    opened = [envelope.unseal(data, them.decrypt, signer) for _, data in server.pending.values()]
    assert sorted(opened) == sorted(path.read_bytes() for path in shown)
    assert [(one.sender, one.to, one.message_id) for one in map(eml.parse, opened)] == [
        (US, (peer,), message_id(sent)) for peer in (PEER, "ana.far")
    ]
    assert route_after_flush(team.lead).sent == 0


def test_only_ok_true_counts_as_sent(lead, server):
    lead.send(PEER)
    for answer in [
        (200, {"ok": 1}),
        (200, {"ok": True, "error": "x"}),
        (200, b"<html>"),
        (307, {"ok": True}),
        (403, {"detail": TOKEN}),
    ]:
        server.answers, server.calls = [answer], []
        report = route_after_flush(lead)
        assert (report.sent, report.pending, server.calls) == (0, 1, ["write"])
        assert TOKEN not in report.error


def test_a_failure_part_way_repeats_none_of_the_confirmed_letters(lead, server):
    for number in range(3):
        lead.send(PEER, f"Number {number}", queue=True)
    server.answers = [None, (507, {})]
    report = route_after_flush(lead)
    assert (report.sent, report.pending, "lane is full" in report.error) == (1, 2, True)
    assert (route_after_flush(lead).sent, len(server.pending)) == (2, 3)


def test_what_the_lane_cannot_carry_is_refused_or_held_back(team, lead):
    unfit = [("x\n" * 140_000, "256 KiB"), (TOKEN, "the value of FAR_LANE")]
    for body, reason in unfit:
        with pytest.raises(RelayError, match=reason):
            lead.send(PEER, body=body)
        team.member("lead", "second").send(PEER, body=body)
    team.analyst.send(PEER, "From an address that has no lane")
    lead.send(PEER, "Harmless")
    report = route_after_flush(lead)
    assert (report.sent, report.pending) == (1, 3)
    assert f"the lane belongs to {US}" in report.error
    assert all(reason in report.error for _, reason in unfit)


def test_a_broken_route_holds_up_no_other(team, lead):
    roster = lead.do("who").roster
    sites = {"broken": {"peers": ["x.broken"], "as": {"lead": US}}} | roster.data["sites"]
    lead.do("set_roster", build_roster(roster.data | {"sites": sites}))
    lead.send([PEER, "x.broken"])
    put(lead.store, ".git/relay/sites/broken.json", "{")
    broken, far = lead.do("flush").routes
    assert (broken.pending, "is damaged" in broken.error, far.sent) == (1, True, 1)


@pytest.mark.parametrize(
    "url",
    [
        "http://example.test",
        "http://127.0.0.1.example.test",
        "http://localhost@example.test",
        "https://me:secret@example.test",
        "ftp://example.test",
        "",
    ],
)
def test_a_url_on_which_a_token_would_be_exposed_is_refused(url):
    with pytest.raises(RelayError) as refusal:
        settings.check_url(url)
    assert "secret" not in str(refusal.value)


def test_a_token_given_for_a_variables_name_is_not_kept_or_shown():
    with pytest.raises(RelayError) as refusal:
        settings.check_variable(TOKEN)
    assert TOKEN not in str(refusal.value)


def test_every_member_is_told_before_the_commit_that_a_lane_takes_no_attachment(
    team, server, keystore, their_bundle
):
    open_gate(team.lead)
    place = {"url": server.url, "vault_id": "vault001", "token_env": "FAR_LANE"}
    keys = {"door": their_bundle, "keystore": keystore.root}
    team.lead.do("add_lane", "far", **place, **keys, addresses={"analyst": US})
    team.analyst.do("flush")
    for member in (team.lead, team.analyst):
        before = member.head
        with pytest.raises(RelayError, match=r"'plan\.png' cannot go"):
            member.send(PEER, attach=[("plan.png", b"12345")])
        assert member.head == before
