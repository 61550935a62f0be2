"""The manual's examples, run as they are printed."""

import re
import sys
from pathlib import Path

import pytest

from pibmo_relay import parse_roster
from pibmo_relay.model.message import decode, encode
from tests.support import git, run

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d)?Z"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def general(text):
    return re.sub(TIME, "TIME", re.sub(UUID, "ID", text))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/concepts.md", "docs/cli.md", "docs/troubleshooting.md"]
)
def test_commands_print_what_the_page_shows(team, page):
    examples = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    real_ids = {}
    assert examples
    for command, shown in examples:
        for printed, real in real_ids.items():
            command = command.replace(printed[:8], real[:8])
        refusal = shown.startswith("pibmo-relay:")
        ran = run(
            "sh", "-c", command, env={"RELAY_STORE_DIR": team.lead.store}, expect=int(refusal)
        )
        assert general(ran.stdout + ran.stderr) == general(shown)
        real_ids.update(zip(re.findall(UUID, shown), re.findall(UUID, ran.stdout), strict=True))


@pytest.mark.parametrize(
    "program", blocks("docs/api.md", "python"), ids=["tour", "tasks", "blocking", "errors"]
)
def test_python_examples_run(team, program):
    assert run(sys.executable, "-c", program, env={"RELAY_STORE_DIR": team.lead.store}).stderr == ""


def test_the_example_roster_and_message_are_well_formed():
    (roster,) = blocks("docs/configuration.md", "json")
    assert parse_roster(roster.encode(), strict=True).addressable == ("architect", "builder")
    message = blocks("docs/format.md", "text")[1]
    assert encode(decode(message)).decode() == message


def test_the_steps_to_rewrite_history_remove_the_secret_and_nothing_else(team, home):
    kept, secret = team.lead.send().id, team.lead.send(body="hunter2").id
    team.lead.git("push", "origin", f"HEAD:refs/relay/parked/main/{team.lead.head}")
    team.hook("update", 'case "$1" in refs/relay/*) exit 1; esac')
    team.lead.do("purge", secret)
    team.hook("update", None)
    git(home, "clone", team.remote, "plain")
    git(home, "config", "--global", "user.name", "person")
    git(home, "config", "--global", "user.email", "person@example.invalid")

    run("sh", "-ec", *blocks("docs/troubleshooting.md", "sh"), cwd=home / "plain")

    assert "hunter2" not in git(team.remote, "log", "--all", "-p")
    assert team.analyst.inbox() == [kept]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
