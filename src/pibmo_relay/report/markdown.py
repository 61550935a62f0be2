"""A message's body as HTML that can do nothing: no script, no request, no local link."""

import re
from collections.abc import Sequence
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup

from pibmo_relay.model.text import inert_block

# A reference link repeats its target, so a short text can ask for far more HTML than this.
_MAX_GROWTH = 6
_ALWAYS_FITS = 4000

# The parser drops whatever is nested this deep.
_MAX_NESTING = 20

# The page's own headings take the first three levels.
_HEADINGS = {"h1": "h4", "h2": "h5"}

_LINK = re.compile(r"https?://(?:[^/?#]*@)?([^/?#]+)|mailto:([^?]+)", re.IGNORECASE)


class _MailMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Any other link stays as typed: a relative one would lead into the reader's disk."""
        return _LINK.match(url) is not None


def to_html(body: str) -> Markup:
    """`body` rendered as Markdown, or as plain text where that would balloon or lose words."""
    text = inert_block(body)
    if not _may_be_a_vast_table(text):
        tokens = _PARSER.parse(text)
        html = _PARSER.renderer.render(tokens, _PARSER.options, {})
        is_whole = all(token.level < _MAX_NESTING - 1 for token in tokens)
        if is_whole and len(html) <= _MAX_GROWTH * len(body) + _ALWAYS_FITS:
            return Markup(html)
    return Markup('<pre class="plain">{}</pre>').format(text)


def _may_be_a_vast_table(text: str) -> bool:
    """Short rows are padded to the widest, so 2 KB can ask for 65,000 cells and a second's work."""
    blocks = [list(block) for filled, block in groupby(text.splitlines(), key=bool) if filled]
    cells = sum(len(block) * max(line.count("|") for line in block) for block in blocks)
    return cells > len(text)


def _disarm(state: StateCore) -> None:
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = _HEADINGS.get(token.tag, "h6")
        elif style := token.attrs.pop("style", None):
            # A column's alignment. The page's security policy allows no style attribute.
            token.attrs["class"] = str(style).removeprefix("text-align:")
        elif token.children:
            _disarm_links(token.children)


def _disarm_links(tokens: Sequence[Token]) -> None:
    for at, token in enumerate(tokens):
        if token.type == "image":
            token.type, token.children = "text", None
            token.content = f"[image not loaded: {token.content} {token.attrs['src']}]"
        elif token.type == "link_open":
            url = str(token.attrs["href"])
            token.attrs = {"href": url, "rel": "noreferrer", "target": "_blank"}
            # The label is the sender's to choose, so the page says where the link really goes.
            if (match := _LINK.match(url)) and tokens[at + 1].content != url:
                token.attrs["data-host"] = match[1] or match[2]


_PARSER = _MailMarkdown("commonmark", {"html": False, "breaks": True, "maxNesting": _MAX_NESTING})
_PARSER.enable(["table", "strikethrough"]).core.ruler.push("disarm", _disarm)
