"""A message's body as HTML that drops no text and can do nothing: no script, request or local link.

Agents write code outside backticks, so whatever may be either Markdown or code stays as typed.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup

from pibmo_relay.model.text import inert_block
from pibmo_relay.report.tables import table

# A reference link repeats its target, so a short text can ask for far more HTML than this.
_MAX_GROWTH = 8
_ALWAYS_FITS = 4000

# The parser drops whatever is nested this deep.
_MAX_NESTING = 20

# The page's own headings take the first three levels.
_HEADINGS = {"h1": "h4", "h2": "h5"}

# Outside a fence, the lines of a diff are a list.
_BULLETS = {"-": "minus", "+": "plus"}

_LINK = re.compile(r"https?://(?:[^/?#]*@)?([^/?#]+)|mailto:([^?]+)", re.IGNORECASE)
_IN_A_NAME = re.compile(r"[A-Za-z0-9/\\]")


class _MailMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other link stays as typed: a relative one would lead into the reader's disk."""
        return _LINK.match(url) is not None

    def normalizeLinkText(self, link: str) -> str:
        return link


def to_html(body: str) -> Markup:
    """`body` rendered as Markdown, or as plain text where that would balloon or lose words."""
    text = inert_block(body)
    tokens = _PARSER.parse(text)
    # A link's title may spell a control character as an entity.
    html = inert_block(_PARSER.renderer.render(tokens, _PARSER.options, {}))
    is_whole = all(token.level < _MAX_NESTING - 1 for token in tokens)
    if is_whole and len(html) <= _MAX_GROWTH * len(body) + _ALWAYS_FITS:
        return Markup(html)
    return Markup('<pre class="plain">{}</pre>').format(text)


def _adapt(state: StateCore) -> None:
    state.tokens = list(_blocks(state.tokens, state.src.split("\n")))


def _blocks(tokens: list[Token], lines: list[str]) -> Iterator[Token]:
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = _HEADINGS.get(token.tag, "h6")
        elif token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info
        elif token.type == "bullet_list_open" and token.markup in _BULLETS:
            token.attrs["class"] = _BULLETS[token.markup]
        elif token.type == "fence" and token.info.strip():
            yield from _note(token.info, "caption")
            token.info = ""
        elif token.type == "definition" and token.map:
            yield from _note("\n".join(lines[slice(*token.map)]), "definition")
            continue
        elif token.children:
            token.children = list(_links(_emphasis(token.children)))
        yield token


def _note(text: str, kind: str) -> Iterator[Token]:
    yield Token("paragraph_open", "p", 1, attrs={"class": kind})
    yield _text(text)
    yield Token("paragraph_close", "p", -1)


def _emphasis(tokens: list[Token]) -> list[Token]:
    """Only `**` and `~~` around words vanish. `*test*` may be a glob, so it keeps its stars."""
    texts = [*(token.content if token.type == "text" else " " for token in tokens), " "]
    shown = [[token] for token in tokens]
    opened = []
    for end, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open", "s_open"):
            opened.append(end)
        elif token.type in ("em_close", "strong_close", "s_close"):
            start, mark = opened.pop(), _text(token.markup)
            # The parser leaves an empty text beside a double mark.
            before = "".join(texts[max(start - 2, 0) : start])[-1:]
            after = "".join(texts[end + 1 : end + 3])[:1]
            edges = texts[start + 1][:1] + texts[end - 1][-1:]
            if token.markup == "__" or _IN_A_NAME.search(before + after) or "/" in edges:
                shown[start] = shown[end] = [mark]
            elif token.tag == "em":
                shown[start].append(mark)
                shown[end].insert(0, mark)
    return [token for group in shown for token in group]


def _links(tokens: list[Token]) -> Iterator[Token]:
    titles = []
    for at, token in enumerate(tokens):
        if token.type == "image":
            parts = (token.content, *map(token.attrs.get, ("src", "title")))
            yield _text(f"[image not loaded: {' '.join(str(part) for part in parts if part)}]")
            continue
        if token.type == "link_open":
            url = str(token.attrs["href"])
            titles.append(token.attrs.get("title"))
            token.attrs = {"href": url, "rel": "noreferrer", "target": "_blank"}
            # The label is the sender's to choose, so the page says where the link really goes.
            if (match := _LINK.match(url)) and tokens[at + 1].content != url:
                token.attrs["data-host"] = match[1] or match[2]
        yield token
        if token.type == "link_close" and (title := titles.pop()):
            yield _text(f' "{title}"')


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)


_PARSER = _MailMarkdown(
    "commonmark",
    {"html": False, "breaks": True, "maxNesting": _MAX_NESTING, "inline_definitions": True},
)
# `\\server\_share` and `&amp;` mean themselves.
_PARSER.enable(["table", "strikethrough"]).disable(["escape", "entity"])
_PARSER.block.ruler.at("table", table, {"alt": ["paragraph", "reference"]})
_PARSER.core.ruler.push("adapt", _adapt)
