import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
import trio

import pibmo_relay
from pibmo_relay import Draft, RelayError, open_relay
from pibmo_relay.model.errors import EXTRAS, install_advice


def test_the_public_names_are_these():
    assert set(pibmo_relay.__all__) == {
        *("Changed", "Draft", "Filters", "Flushed", "Header", "Listing", "Message", "Policy"),
        *("Relay", "RelayError", "Roster", "Sent", "TimedOutError", "TopologyGuardError"),
        *("log_to", "open_keystore", "open_relay", "parse_roster"),
        *("Event", "Lease", "NoVerdictError", "Taken", "UnavailableError"),
        *("SyncRelay", "open_relay_sync"),
    }
    for name in pibmo_relay.__all__:
        assert getattr(pibmo_relay, name).__doc__


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_advice_for_an_extra_names_what_the_extra_holds(extra):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    needed = project["project"]["optional-dependencies"][extra]
    assert shlex.split(install_advice(extra))[-len(needed) :] == needed


def test_the_version_is_the_distributions():
    assert pibmo_relay.__version__ == version("pibmo-relay")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (
            ["list", "--offline"],
            {"trio", "tenacity", "structlog", "rich", "jinja2"}
            | {f"pibmo_relay.mailbox.{name}" for name in ("status", "results", "paging")},
        ),
        (
            ["send", "--to", "lead", "--subject", "s", "--body", "b"],
            {"structlog", "rich", "jinja2", "pibmo_relay.mailbox.status"},
        ),
    ],
)
def test_a_command_loads_nothing_that_it_does_not_use(team, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "pibmo_relay", *arguments]
    done = subprocess.run(
        [*command, "--store", team.lead.store, "--role", "lead"], capture_output=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "pygit2" in loaded
    assert not loaded & unwanted


async def test_an_error_leaves_the_block_as_itself(team):
    with pytest.raises(RelayError) as caught:
        async with open_relay(team.lead.store, role="lead") as relay:
            await relay.send(to=["nobody"], subject="s", body="b")
    assert caught.value.code == "unknown_recipient"


async def test_one_refused_write_does_not_hold_up_those_committed_with_it(team):
    outcomes = {}

    async def send(to):
        try:
            outcomes[to] = (await relay.send(to=to, subject="s", body="b")).delivery
        except RelayError as error:
            outcomes[to] = error.code

    async with team.lead.open() as relay, trio.open_nursery() as nursery:
        for to in ("analyst", "nobody", "builder"):
            nursery.start_soon(send, to)

    assert outcomes == {"analyst": "pushed", "nobody": "unknown_recipient", "builder": "pushed"}
    assert len(team.mail()) == 2


async def test_a_batch_is_sent_whole_or_not_at_all(team):
    good = Draft(to="analyst", subject="s", body="b")
    async with team.lead.open() as relay:
        with pytest.raises(RelayError, match="line 2"):
            await relay.send_batch([good, Draft(to="analyst", subject="s")])
        sent = await relay.send_batch([good, good])
    assert team.mail() == sorted(sent.ids)


async def test_a_long_lived_relay_has_refreshed_the_checkout_when_it_closes(team):
    async with team.lead.open() as relay:
        sent = await relay.send(to="analyst", subject="s", body="b")
    assert (team.lead.store / "mail" / f"{sent.id}.md").is_file()
    assert team.lead.git("status", "--porcelain") == ""
