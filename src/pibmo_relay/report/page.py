"""Rendering a briefing as one self-contained page."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib.resources import files
from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import TYPES, Header
from pibmo_relay.model.text import byte_size, count, duration, inert, inert_block
from pibmo_relay.model.threads import thread_order
from pibmo_relay.report.briefing import Briefing, Excerpt
from pibmo_relay.report.markdown import to_html

MAX_BYTES = 5_000_000
MAX_MEMBERS = 200

# A page that came out too large aims this far below the bound, so that it takes few tries.
_MARGIN = 100_000

_OVERDUE, _SLOW = timedelta(days=1), timedelta(hours=1)


@dataclass(frozen=True)
class _Thread:
    """The part of a conversation that is shown, each parent before its replies.

    `gaps` counts the messages left out before each excerpt, and then after the last.
    """

    excerpts: list[Excerpt]
    gaps: list[int]
    size: int
    latest: datetime


def render(briefing: Briefing) -> str:
    """The page, under `MAX_BYTES` as UTF-8. The least needed messages give way, and are counted."""
    page, article = map(_environment(briefing).get_template, ("page.html", "message.html"))
    articles, room = {}, MAX_BYTES
    for excerpt in briefing.excerpts:
        html = Markup(article.render(vars(excerpt)))
        if (room := room - len(html.encode())) < 0:
            break
        articles[excerpt.message.id] = html

    kept, since = briefing.excerpts[: len(articles)], briefing.since
    while True:
        whole = page.render(
            threads=_threads(kept),
            shown={excerpt.message.id: articles[excerpt.message.id] for excerpt in kept},
            shown_since=sum(not since or excerpt.message.date >= since for excerpt in kept),
        )
        size = len(whole.encode())
        if size < MAX_BYTES or not kept:
            return whole
        kept = kept[: len(kept) * (MAX_BYTES - _MARGIN) // size]


def _threads(excerpts: list[Excerpt]) -> list[_Thread]:
    """The last to be active first."""
    grouped: dict[str, dict[str, Excerpt]] = defaultdict(dict)
    for excerpt in excerpts:
        grouped[excerpt.message.thread][excerpt.message.id] = excerpt
    threads = []
    for by_id in grouped.values():
        ordered = [by_id[m.id] for m in thread_order(e.message for e in by_id.values())]
        size = ordered[0].thread_size
        edges = [-1, *sorted(excerpt.position for excerpt in ordered), size]
        gaps = [after - before - 1 for before, after in pairwise(edges)]
        threads.append(_Thread(ordered, gaps, size, max(e.message.date for e in ordered)))
    return sorted(threads, key=lambda thread: thread.latest, reverse=True)


def _environment(briefing: Briefing) -> Environment:
    now, roster = briefing.now, briefing.roster
    site_names = {peer: site.name for site in roster.sites.values() for peer in site.peers}

    def sites(message: Header) -> str:
        """The sites that a message touches, or `.`, which names no site, for ours alone."""
        peers = list(filter(is_peer, (message.sender, *message.recipients)))
        return " ".join({site_names.get(peer, ""): None for peer in peers}) if peers else "."

    def urgency(date: datetime) -> str:
        return "overdue" if now - date >= _OVERDUE else "slow" if now - date >= _SLOW else "fresh"

    def local(date: datetime, pattern: str = "%a %-d %b %Y, %H:%M") -> str:
        return date.astimezone().strftime(pattern)

    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "age": lambda date: _age(now - date),
        "counted": count,
        "duration": duration,
        "inert": inert_block,
        "left": lambda date: _age(date - now),
        "line": lambda text, limit=200: inert(text[: limit + 100], limit),
        "local": local,
        "markdown": to_html,
        "names": _names,
        "number": "{:,}".format,
        "sites": sites,
        "size": byte_size,
        "urgency": urgency,
    }
    environment.filters.update(filters)
    style, script = map(_asset, ("page.css", "page.js"))
    environment.globals.update(
        vars(briefing),
        max_members=MAX_MEMBERS,
        peers=list(site_names),
        policy=(
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "base-uri 'none'; form-action 'none'"
        ),
        script=script,
        style=style,
        types=TYPES,
    )
    return environment


def _age(span: timedelta) -> str:
    """`1 d 23 h`, `2 h 5 min`, `40 s`."""
    seconds = span.total_seconds()
    for unit, smaller in ((86400, 3600), (3600, 60)):
        if seconds >= unit:
            rest = seconds % unit
            return duration(seconds - rest) + (f" {duration(rest)}" if rest >= smaller else "")
    return duration(seconds)


def _names(names: Iterable[str], limit: int = 3) -> Markup:
    """`a, b, c +4`. A line may break between the names, and not inside one."""
    unique = list(dict.fromkeys(names))
    shown = Markup(", ").join(map(Markup('<span class="name">{}</span>').format, unique[:limit]))
    return shown + (f" +{len(unique) - limit:,}" if unique[limit:] else "")


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("assets", name).read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
