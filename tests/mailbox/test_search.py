from datetime import UTC, datetime, timedelta
from unicodedata import normalize

import pytest

from pibmo_relay import Filters, RelayError
from pibmo_relay.store.binding import bind
from tests.store.building import adding, commit, message, new_store, query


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


SCRIPTS = {
    "認証モジュールを修正しました": ["認証", "モジュール", "修正", "正", "ﾓｼﾞｭｰﾙ"],
    "请检查parser的输出": ["parser", "parsers", "输出", "查parser", "ｐａｒｓｅｒ"],  # noqa: RUF001
    "데이터베이스를 고쳤습니다": ["데이터베이스", normalize("NFD", "베이스")],
    "แก้ไขฐานข้อมูลแล้ว": ["ฐานข้อมูล"],
    "ແກ້ໄຂຖານຂໍ້ມູນແລ້ວ": ["ຖານຂໍ້ມູນ"],
    "បានជួសជុលមូលដ្ឋានទិន្នន័យ": ["ទិន្នន័យ"],
    "ဒေတာဘေ့စ်ကိုပြင်ပြီး": ["ဒေတာဘေ့စ်"],
    "གཞི་གྲངས་མཛོད་བཅོས།": ["གྲངས་མཛོད"],
    "𠮷野家": ["𠮷"],
    "डेटाबेस ठीक किया": ["डेटाबेस"],
    "⚠️warning 1️⃣first 🦄new": ["warning", "first", "new"],
}


def test_words_are_found_in_every_script_that_has_no_spaces(tmp_path):
    store = new_store(tmp_path / "store")
    commit(store, adding(*(message(n, body=body) for n, body in enumerate(SCRIPTS))), bind)

    for number, (body, words) in enumerate(SCRIPTS.items()):
        for word in words:
            (item,) = search(store, word)[0]
            assert item.message.subject == f"No. {number}", word
            assert item.snippet == body or "warning" in body
    for absent in ("証認", "認モ", "베이터", "ฐานขอมูล", "डेटा"):
        assert search(store, absent) == ([], 0)


def search(store, *words, limit=50, **filters):
    return query(store, lambda q: q.search(words, Filters(**filters), None, limit), words=True)


def test_filters_need_no_words(tmp_path):
    store = new_store(tmp_path / "store")
    mail = [message(n, sender=["lead", "builder"][n % 2]) for n in range(7)]
    commit(store, adding(*mail), bind)
    newest, total = search(store, sender="builder", limit=2)
    assert ([item.message.id for item in newest], total) == ([mail[5].id, mail[3].id], 3)


def test_a_common_word_is_counted_whole_and_an_old_subject_still_ranks_first(tmp_path):
    store = new_store(tmp_path / "store", volume_size=100)
    old = message(0, subject="The parser", body="Nothing more.")
    rest = [message(n, body="A word on the parser, among several others.") for n in range(1, 700)]
    commit(store, adding(old, *rest), bind)

    best, total = search(store, "parser", limit=3)

    assert [item.message.id for item in best] == [old.id, rest[-1].id, rest[-2].id]
    assert total == len(search(store, "parser", limit=0)[0]) == 700
