"""Rendering a briefing as one self-contained page."""

import base64
import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pibmo_relay.mailbox.briefing import Briefing, Thread, waiting_on
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import TYPES, Header
from pibmo_relay.model.text import count, duration, inert
from pibmo_relay.report.markdown import to_html

MAX_BYTES = 5_000_000
MAX_MEMBERS = 200

# Links to threads, and the figures for what is left out, are added after the threads are chosen.
_RESERVE = 100_000

_OVERDUE, _SLOW = timedelta(days=1), timedelta(hours=1)


def render(briefing: Briefing) -> str:
    """The page, under `MAX_BYTES` as UTF-8. Threads that would not fit are left out and counted."""
    environment = _environment(briefing)
    page, one_thread = map(environment.get_template, ("page.html", "thread.html"))

    def with_threads(shown: list[tuple[Thread, Markup]]) -> str:
        messages = [letter.message for thread, _ in shown for letter in thread.letters]
        since = briefing.since
        return page.render(
            threads=[html for _, html in shown],
            shown={message.id for message in messages},
            shown_since=sum(not since or message.date >= since for message in messages),
        )

    room = MAX_BYTES - _RESERVE - len(with_threads([]).encode())
    shown = []
    for thread in briefing.threads:
        html = Markup(one_thread.render(thread=thread))
        if (size := len(html.encode())) <= room:
            room -= size
            shown.append((thread, html))
    return with_threads(shown)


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
        return date.astimezone(now.tzinfo).strftime(pattern)

    environment = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "age": lambda date: duration((now - date).total_seconds()),
        "counted": count,
        "duration": duration,
        "line": lambda text: inert(text[:300], 200),
        "local": local,
        "markdown": to_html,
        "names": _names,
        "number": "{:,}".format,
        "sites": sites,
        "urgency": urgency,
    }
    environment.filters.update(filters)
    style, script = map(_asset, ("page.css", "page.js"))
    environment.globals.update(
        briefing._asdict(),
        max_members=MAX_MEMBERS,
        peers=list(site_names),
        policy=(
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "base-uri 'none'; form-action 'none'"
        ),
        script=script,
        style=style,
        types=TYPES,
        waiting_on=waiting_on,
    )
    return environment


def _names(names: Iterable[str], limit: int = 3) -> str:
    """`a, b, c +4`."""
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:limit]) + (f" +{len(unique) - limit:,}" if unique[limit:] else "")


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("assets", name).read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
