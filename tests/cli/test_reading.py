"""`read`: pages, exact bytes, and what it costs."""

import pytest

from pibmo_relay import Draft


@pytest.fixture
def lead(team):
    return team.member("lead", "shared", remote=False)


@pytest.fixture
def analyst(team):
    return team.member("analyst", "shared", remote=False)


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_pages_are_bounded_urgent_first_and_mark_only_what_they_print(lead, analyst, form):
    long = [
        lead.send(subject="😀" * 998, body="x" * 30_000, priority="urgent").id for _ in range(4)
    ]
    drafts = [Draft(to="analyst", subject="s", body="é\x01\n" * 400)] * 12
    ordinary = lead.do("send_batch", drafts).ids
    order = [lead.send(priority="high").id, *ordinary]
    while order:
        printed = analyst.cli("read", *form).stdout
        unread = analyst.inbox(unread=True)
        marked = [one for one in order if one not in unread]
        assert len(printed.encode()) <= 24_000
        assert 0 < len(marked) < 13
        assert marked == order[: len(marked)] == sorted(marked, key=printed.index)
        assert long[0] in printed
        order = order[len(marked) :]
    last = analyst.cli("read", "--json").json
    assert (last["messages"], last["remaining"], last["too_long"][0]["size"]) == ([], 4, 30_000)


def test_several_ids_are_read_together_or_not_at_all(lead, analyst):
    ids = [lead.send().id for _ in range(3)]
    assert analyst.cli("read", ids[0], "ffffffff", expect=1).stdout == ""
    read = analyst.cli("read", ids[2], ids[0], ids[2], "--json").json
    assert [message["id"] for message in read["messages"]] == [ids[2], ids[0]]
    assert analyst.inbox(unread=True) == [ids[1]]


def test_raw_is_the_exact_body_and_escaped_output_says_so(lead, analyst):
    body = "-a\n+\x0cb\r\n\x1b é"
    sent = lead.send(body=body).id
    raw = analyst.cli("read", sent, "--raw")
    assert (raw.stdout, raw.stderr) == (body, "")
    for command in ("read", "thread"):
        assert "--raw" in analyst.cli(command, sent).stderr
    assert analyst.cli("read", lead.send(body="a\tb\r\n").id).stderr == ""


async def test_a_message_that_is_here_is_shown_before_any_contact(team):
    sent = team.lead.send().id
    async with team.analyst.open() as relay:
        await relay.list()
        team.lead.do("reply", sent, body="Never mind.")
        before, at_show = repr(relay.stats), []
        read = await relay.read(sent, show=lambda _: at_show.append(repr(relay.stats)))
        assert at_show == [before] != [repr(relay.stats)]
    assert "newer replies" in read.notices[0]
    assert team.lead.do("track", sent).receipts[0].state == "read"


def test_reading_says_if_the_push_finds_the_message_purged(team):
    sent = team.lead.send().id
    team.analyst.do("list")
    team.lead.do("purge", sent)
    assert "purged" in team.analyst.do("read", sent).notices[-1]


def test_a_list_gives_the_size_of_a_large_body(lead, analyst):
    lead.send(body="x" * 369_000)
    lead.send()
    small, large = analyst.cli("list").stdout.splitlines()
    assert (small.endswith("Hello"), large.endswith("Hello  (369 KB)")) == (True, True)


def test_a_banner_puts_urgent_mail_first(lead, analyst):
    urgent = lead.send(priority="urgent").id
    lead.do("send_batch", [Draft(to="analyst", subject="s", body="b", priority="low")] * 12)
    assert urgent in analyst.do("notify").splitlines()[1]


def test_a_search_with_a_filter_needs_no_words(lead, analyst):
    asked = lead.send(type="request").id
    lead.send()
    found = analyst.cli("search", "--type", "request", "--json").json
    assert [message["id"] for message in found["messages"]] == [asked]
    assert "Give a filter" in analyst.cli("search", expect=1).stderr


@pytest.mark.parametrize("taken", ["--queue", "--json", "-q", "--priority=high"])
def test_an_option_is_never_taken_for_a_value(lead, taken):
    before, send = lead.head, ("send", "--to", "analyst", "--subject", "s")
    assert "is an option" in lead.cli(*send, "--body", taken, expect=2).stderr
    assert lead.head == before
    assert lead.do("read", lead.cli(*send, f"--body={taken}", "--json").json["id"]).body == taken
