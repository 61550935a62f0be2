"""The index's answer to a search."""

import sqlite3
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pibmo_relay.model.message import format_date
lazy from pibmo_relay.model.words import BREAK, readable, searchable


class Filters(NamedTuple):
    """What a search is narrowed to. `since` is inclusive and `until` is not."""

    sender: str | None = None
    recipient: str | None = None
    type: str | None = None
    folder: str | None = None
    since: datetime | None = None
    until: datetime | None = None


_FILTERS = {
    "sender": "m.sender = :sender",
    "recipient": "instr(m.recipients, json_quote(:recipient))",
    "type": "m.type = :type",
    "folder": "EXISTS (SELECT 1 FROM boxes WHERE n = m.n AND owner = :role AND folder = :folder)",
    "since": "m.date >= :since",
    "until": "m.date < :until",
}

# Of more matches than this, those in the subject come first, and then the best of the newest so
# many. Scoring every match of a common word would cost as much as the store is large.
_RANKED = 500

# snippet() is quadratic in the hits within one body, so a long one is cut at its first.
_SNIPPET = """CASE WHEN length(body) <= 20000 THEN snippet(words, 1, '', '', '...', :width)
    ELSE '...' || substr(body, max(instr(lower(body), lower(:first)) - 40, 1), 120) || '...' END"""


def search(
    db: sqlite3.Connection, words: Sequence[str], filters: Filters, role: str | None, limit: int
) -> tuple[dict[int, str | None], int]:
    """The rows of the best messages, each with its snippet, and how many match in all."""
    given = {name: value for name, value in filters._asdict().items() if value is not None}
    values: dict[str, object] = {
        **{k: format_date(v) if isinstance(v, datetime) else v for k, v in given.items()},
        "role": role,
        "limit": limit or -1,
    }
    narrowed = " AND ".join(_FILTERS[name] for name in given) or "1"
    if not words:
        matches = f"FROM messages m WHERE {narrowed}"
        (total,) = db.execute(f"SELECT count(*) {matches}", values).fetchone()
        rows = db.execute(f"SELECT n {matches} ORDER BY date DESC, n DESC LIMIT :limit", values)
        return {n: None for (n,) in rows}, total

    terms = [searchable(word) for word in words]
    # Quoted, each word is a phrase of plain text and cannot be read as FTS syntax.
    phrases = " ".join('"' + term.replace('"', '""') + '"' for term in terms)
    # A snippet is counted in words, which in an unspaced script are characters.
    width = 48 if BREAK in searchable(" ".join(["", *words])) else 16
    values |= {"phrases": phrases, "first": terms[0], "width": width}
    joined = f"FROM words CROSS JOIN messages m ON m.n = words.rowid WHERE {narrowed} AND"
    matches = f"{joined if given else 'FROM words WHERE'} words MATCH :phrases"
    (total,) = db.execute(f"SELECT count(*) {matches}", values).fetchone()

    def newest(score: str, query: str, most: int) -> list[int]:
        rows = db.execute(
            f"SELECT {score}, date, n {joined} words MATCH :query "
            "ORDER BY words.rowid DESC LIMIT :most",
            values | {"query": query, "most": most},
        )
        return [n for _, _, n in sorted(rows, reverse=True)]

    most = max(_RANKED, limit) if limit else total
    best = newest("0", f"subject: ({phrases})", most) if total > most else []
    if not 0 < limit <= len(best):
        best += newest("-bm25(words, 5.0, 1.0)", phrases, most)
    best = [*dict.fromkeys(best)][: limit or None]
    snippets = f"SELECT {_SNIPPET} FROM words WHERE words MATCH :phrases AND rowid = :n"
    return {
        n: readable(db.execute(snippets, values | {"n": n}).fetchone()[0])[:240] for n in best
    }, total
