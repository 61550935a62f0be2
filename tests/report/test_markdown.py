"""A body becomes HTML that can do nothing."""

import re
from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibmo_relay.report.markdown import to_html

TAGS = {
    *("a", "blockquote", "br", "code", "em", "h4", "h5", "h6", "hr", "li", "ol", "p", "pre", "s"),
    *("strong", "table", "td", "th", "tr", "ul"),
}
PIECES = (
    *"[]()<>!\"'`*_#|-:\\&\n ",
    *(
        "](",
        "![",
        "[a]: ",
        "[a]",
        "```",
        "|-:|",
        "1. ",
        "&#106;",
        "&#x202e;",
        "%E2%80%AE",
        "\x00",
        "\u202e",
        "https://x.example",
    ),
    *("javascript:x", "JaVaScRiPt:x", "data:text/html,x", "file:///x", "//x", " onclick=x"),
    *("<script>", "<img src=x>", "</div>", "<!--"),
)


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_only_harmless_elements_come_out(body):
    html = to_html(body)
    assert not {"\x00", "\u202e"} & set(html)
    for tag, attributes in elements(html):
        assert tag in TAGS
        assert attributes.keys() <= {
            "href",
            "rel",
            "target",
            "data-host",
            "class",
            "start",
            "value",
        }
        assert attributes.get("href", "https://").startswith("https://")


@pytest.mark.parametrize(
    "target",
    [
        "javascript:go()",
        "&#106;avascript:go()",
        "data:image/png;base64,AA",
        "../notes.txt",
        "//x",
        "#top",
    ],
)
def test_a_link_that_is_not_to_the_web_stays_text(target):
    html = to_html(f"[here]({target}) ![here]({target}) <{target}>")
    assert elements(html) == [("p", {})]
    assert "[here](" in html


def test_a_link_shows_where_it_really_goes():
    (_, (_, link)) = elements(
        to_html("[https://bank.example](https://bank.example@other.example/a)")
    )
    assert (link["data-host"], link["rel"]) == ("other.example", "noreferrer")


def test_an_image_is_named_and_not_loaded():
    html = to_html("![a <b> chart](https://x.example/c.png)")
    assert html == "<p>[image not loaded: a &lt;b&gt; chart https://x.example/c.png]</p>\n"


def shown(html):
    return unescape(re.sub("<[^>]*>", "", html)).strip()


@pytest.mark.parametrize(
    "body",
    [
        "src/__init__.py and __main__, _private_ or a_b_c",
        "*.pyc and *.log, src/*.py and lib/*.so, find -name *test*",
        "2*3*4 or 2**3**4, f(*args, **kwargs), a/**/b/**/c, **/x and y/**",
        r"\\server\share\_x and \.\* in a regex",
        "&#x202e; &amp; &lt; &nbsp;",
        "[1]: https://example.com/x 'A title'",
    ],
)
def test_code_outside_backticks_stays_as_typed(body):
    assert shown(to_html(body)) == body


@pytest.mark.parametrize(
    "body",
    [
        '[a](https://x.example "&#x202e;")',
        '![a](https://x.example "&#x202e;")',
        "<https://x.example/%E2%80%AE>",
        "```&#x202e;\n```",
    ],
)
def test_a_control_character_cannot_be_spelled_out(body):
    assert "\u202e" not in to_html(body)


SYNTAX = (
    *("\n", "\n", "\n\n", " ", " ", "|", "|", "\n|-|-|\n", "`", "\n```", "*", "**", "_", "~~"),
    *("\n- ", "\n> ", "\n# ", "\n    ", "[", "]", "![", "]: https://x.example ", '"', "\\"),
    *("](https://x.example)", '](https://x.example "', '")', "\n[a]: https://x.example '", "'"),
)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(SYNTAX), st.booleans()), max_size=14))
def test_no_word_is_dropped(parts):
    body = "".join(f"{mark}{f'w{n}w' * has_word}" for n, (mark, has_word) in enumerate(parts))
    assert set(re.findall(r"w\d+w", body)) == set(re.findall(r"w\d+w", to_html(body)))


def test_a_table_has_the_cells_that_were_typed():
    html = to_html(
        "Fields:\n| a | b |\n|---|---|\n| total | `int | None` | DO NOT MERGE |\n"
        "| x \\| y |\n|| 1\nAfter"
    )
    rows = [re.findall("<t[dh]>(.*?)</t[dh]>", row) for row in html.split("<tr>")[1:]]
    assert rows == [
        ["a", "b"],
        ["total", "<code>int | None</code>", "DO NOT MERGE"],
        ["x | y"],
        ["", "1"],
    ]
    assert html.endswith("<p>After</p>\n")


def test_short_rows_are_not_padded():
    assert to_html("|a" * 200 + "\n" + "|-" * 200 + "\n|a" * 300).count("<td") == 300


def test_many_bars_in_a_code_block_are_no_table():
    regex = "|".join("abcdefghijklmnopqrs")
    html = to_html(f"**See**\n```\n{regex}\n" + "x\n" * 30 + "```")
    assert [tag for tag, _ in elements(html)] == ["p", "strong", "pre", "code"]


def test_what_markdown_would_hide_is_shown():
    assert "DO NOT RUN" in shown(to_html("```sh DO NOT RUN\nmake\n```"))
    assert shown(to_html('[a](https://x.example "b")')) == 'a "b"'
    assert ("li", {"value": "7"}) in elements(to_html("1. a\n7. b"))
    assert ("ul", {"class": "plus"}) in elements(to_html("- old\n+ new"))


def test_words_are_still_emphasised_and_references_still_link():
    html = to_html("**Done.** 这是**重要**的 *very* ~~old~~ [it][1]\n\n[1]: https://x.example")
    assert [tag for tag, _ in elements(html)] == ["p", "strong", "strong", "em", "s", "a", "p"]
    assert shown(html).startswith("Done. 这是重要的 *very* old it")


def test_ordinary_markdown_is_rendered():
    found = elements(to_html("# Plan\r\n\r\n**a**\r\nb\r\n\r\n| n |\r\n|--:|\r\n| 1 |\r\n"))
    assert [tag for tag, _ in found[:5]] == ["h4", "p", "strong", "br", "table"]
    assert ("td", {"class": "right"}) in found


@pytest.mark.parametrize(
    "body",
    [
        "[a] " * 500 + f"\n\n[a]: https://x.example/{'y' * 2000}",
        "- " * 10 + "lost words",
    ],
    ids=["repeated link", "deep list"],
)
def test_a_body_that_would_balloon_or_lose_words_is_shown_as_text(body):
    assert to_html(body) == f'<pre class="plain">{body}</pre>'
