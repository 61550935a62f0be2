"""`--attach` and `save`, and the credential check that they share with bodies."""

import os

import pytest

from pibmo_relay import RelayError
from pibmo_relay.store.changes import OpenGate
from tests.support import block_on

BYTES = bytes(range(256)) * 40
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" + "k1L2m3N4o5P6q7R8"
SEND = ("send", "--to", "analyst", "--subject", "s")


@pytest.fixture
def lead(team):
    async def allow_attachments():
        async with team.lead.open() as relay:
            await relay.replica.commit(lambda tx: tx.apply([OpenGate()]))

    block_on(allow_attachments)
    return team.lead


def test_files_arrive_byte_for_byte_and_are_listed_but_never_printed(team, lead, home):
    (home / "shot.png").write_bytes(BYTES)
    (home / "empty").touch()
    sent = lead.cli(*SEND, "--body=b", "--attach=shot.png", "--attach=empty", "--json").json
    assert sent["attachments"] == [
        {"name": "shot.png", "size": 10240},
        {"name": "empty", "size": 0},
    ]

    team.analyst.cli("save", sent["id"], "--out", "in/deep")

    assert (home / "in/deep/shot.png").read_bytes() == BYTES
    assert "2 attachments" in team.analyst.cli("list").stdout
    printed = team.analyst.cli("read", sent["id"]).stdout
    assert ("attached: shot.png (10 KB)" in printed, len(printed) < 500) == (True, True)


def test_a_name_chooses_no_path_and_no_file_is_replaced(lead, home):
    names = [
        "../../up",
        "/etc/abs",
        "a\\b",
        "..",
        ".bashrc",
        "-rf",
        "mine",
        "link",
        "é" * 255,
        "x",
        "x",
    ]
    sent = lead.send(attach=[(name, b"%d" % n) for n, name in enumerate(names)])
    out = home / "out"
    out.mkdir()
    (out / "mine").write_text("precious")
    (out / "link").symlink_to(home / "target")

    paths = lead.do("save", sent.id, out).paths

    assert [path.read_bytes() for path in paths] == [b"%d" % n for n in range(len(names))]
    assert {path.parent for path in paths} == {out}
    assert not any(path.name[0] in ".-" for path in paths)
    assert ((out / "mine").read_text(), os.listdir(home)) == ("precious", ["out"])
    assert lead.do("save", sent.id, out).paths == paths


def test_a_key_covers_the_files(lead):
    ids = [lead.send(key="k", attach=[("f", data)]).id for data in (b"1", b"1", b"2")]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("path", "code"),
    [("missing", "bad_file"), (".", "bad_file"), ("/dev/zero", "too_large"), ("a\0", "bad_path")],
)
def test_a_file_that_cannot_go_sends_nothing(lead, path, code):
    before = lead.head
    with pytest.raises(RelayError) as refusal:
        lead.send(attach=[path])
    assert (refusal.value.code, lead.head) == (code, before)


@pytest.mark.parametrize("place", ["body", "file", "batch"])
def test_a_credential_goes_to_the_team_only_when_allowed(team, lead, home, place):
    (home / "log").write_text(f"token {TOKEN}\n")
    (home / "batch").write_text(f'{{"to": "analyst", "subject": "s", "body": "{TOKEN}"}}')
    command = {
        "body": (*SEND, "--body-file=log"),
        "file": (*SEND, "--body=b", "--attach=log"),
        "batch": ("send", "--batch=batch"),
    }[place]
    refused = lead.cli(*command, "--json", expect=1)
    assert (refused.json["error"]["code"], TOKEN in refused.stderr) == ("credential", False)
    lead.cli(*command, "--allow-secret")
    assert len(team.mail()) == 1
