"""A body becomes HTML that can do nothing."""

from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibmo_relay.report.markdown import to_html

TAGS = {
    *("a", "blockquote", "br", "code", "em", "h4", "h5", "h6", "hr", "li", "ol", "p", "pre", "s"),
    *("strong", "table", "tbody", "td", "th", "thead", "tr", "ul"),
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
        assert attributes.keys() <= {"href", "rel", "target", "data-host", "class", "start"}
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


def test_ordinary_markdown_is_rendered():
    found = elements(to_html("# Plan\r\n\r\n**a**\r\nb\r\n\r\n| n |\r\n|--:|\r\n| 1 |\r\n"))
    assert [tag for tag, _ in found[:5]] == ["h4", "p", "strong", "br", "table"]
    assert ("td", {"class": "right"}) in found


@pytest.mark.parametrize(
    "body",
    [
        "[a] " * 500 + f"\n\n[a]: https://x.example/{'y' * 2000}",
        "|a" * 20 + "\n" + "|-" * 20 + "\na" * 10,
        "- " * 10 + "lost words",
    ],
    ids=["repeated link", "ragged table", "deep list"],
)
def test_a_body_that_would_balloon_or_lose_words_is_shown_as_text(body):
    assert to_html(body) == f'<pre class="plain">{body}</pre>'
