"""Markdown tables in which each row has the cells that were typed.

The parser's own rule splits code at a `|`, drops the cells that the heading lacks, and pads short
rows, which lets 2 KB ask for 65,000 cells.
"""

import re
from itertools import chain, repeat

from markdown_it.rules_block import StateBlock

_RULE = re.compile(r"(:?)-+(:?)")
_ALIGNMENTS = {("", ":"): "right", (":", ":"): "center"}
_PIECE = re.compile(r"\\\||(`++).*?(?<!`)\1(?!`)|`+|[^`|\\]+|.")


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A block rule of markdown-it. `silent` only asks whether a table starts here."""

    def row(line: int) -> list[str]:
        if line >= end or state.sCount[line] < state.blkIndent or state.is_code_block(line):
            return []
        text = state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]
        return _cells(text) if "|" in text else []

    rules = [_RULE.fullmatch(cell) for cell in row(start + 1)]
    if not rules or not all(rules) or len(heading := row(start)) != len(rules):
        return False
    if silent:
        return True
    alignments = [_ALIGNMENTS.get((rule[1], rule[2])) for rule in rules if rule]
    other_blocks = state.md.block.ruler.getRules("blockquote")

    state.push("table_open", "table", 1)
    _push_row(state, "th", heading, alignments)
    line = start + 2
    while (cells := row(line)) and not any(rule(state, line, end, True) for rule in other_blocks):
        _push_row(state, "td", cells, alignments)
        line += 1
    state.push("table_close", "table", -1)
    state.line = line
    return True


def _cells(text: str) -> list[str]:
    cells = [""]
    for piece in _PIECE.finditer(text.strip().removeprefix("|")):
        if piece[0] == "|":
            cells.append("")
        else:
            cells[-1] += piece[0].replace("\\|", "|")
    return [cell.strip() for cell in (cells if cells[-1] else cells[:-1])]


def _push_row(state: StateBlock, tag: str, cells: list[str], alignments: list[str | None]) -> None:
    state.push("tr_open", "tr", 1)
    for cell, alignment in zip(cells, chain(alignments, repeat(None)), strict=False):
        # A class, since the page's security policy allows no style attribute.
        state.push(f"{tag}_open", tag, 1).attrs = {"class": alignment} if alignment else {}
        content = state.push("inline", "", 0)
        content.content, content.children = cell, []
        state.push(f"{tag}_close", tag, -1)
    state.push("tr_close", "tr", -1)
