from datetime import UTC, datetime, timedelta

import pytest

from pibmo_relay import Filters, RelayError


def found(member, words, **filters):
    return [item.message.id for item in member.do("search", words, Filters(**filters)).messages]


def test_a_match_in_the_subject_ranks_first_and_a_snippet_shows_the_body(team):
    best = team.lead.send(subject="Parser crash", body="See the log.").id
    other = team.lead.send(
        body="filler " * 50 + "The parsers at the café crash. " + "more " * 50
    ).id
    team.lead.send(subject="Parser")

    shown = team.analyst.cli("search", "parser", "crash", "--json").json

    assert [message["id"] for message in shown["messages"]] == [best, other]
    assert "café crash" in shown["messages"][1]["snippet"]
    assert len(shown["messages"][1]["snippet"]) < 200
    assert found(team.analyst, "CAFE") == [other]


def test_each_filter_narrows(team):
    first = team.lead.send(type="request").id
    second = team.builder.send(to="lead", cc="analyst").id
    team.analyst.do("archive", first)
    between = team.lead.do("thread", second)[0].date

    for filters, expected in [
        ({"sender": "lead"}, [first]),
        ({"recipient": "lead"}, [second]),
        ({"type": "request"}, [first]),
        ({"folder": "archive"}, [first]),
        ({"folder": "inbox"}, [second]),
        ({"since": between}, [second]),
        ({"until": between}, [first]),
        ({"since": datetime.now(UTC) + timedelta(days=1)}, []),
    ]:
        assert found(team.analyst, "words", **filters) == expected
    ran = team.analyst.cli("search", "words", "--from", "lead", "--since", "1h", "--json")
    assert ran.json["total"] == 1
    with pytest.raises(RelayError, match="Did you mean 'lead'"):
        found(team.analyst, "words", sender="laed")


@pytest.mark.parametrize(
    "words",
    ['"alpha', "alpha NOT", "subject:alpha", "NEAR(alpha", "alpha*", "-alpha", "alpha ' ;--"],
)
async def test_a_query_is_text_and_never_syntax(team, words):
    async with team.member("lead", remote=False).open() as relay:
        sent = await relay.send(to="analyst", subject="s", body="not near alpha, subject alpha")
        await relay.send(to="analyst", subject="alphabet", body="b")
        assert [item.message.id for item in (await relay.search(words)).messages] == [sent.id]


def test_a_long_body_has_a_snippet_of_its_first_match(team):
    team.lead.send(body="filler " * 5000 + "The Parser crashed. " + "parser " * 5000)
    (item,) = team.lead.do("search", "parser").messages
    assert "filler The Parser crashed." in item.snippet
