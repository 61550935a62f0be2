"""The briefing page, made from the local copy."""

from dataclasses import dataclass
from datetime import datetime

from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.store.held_back import held_back
lazy from pibmo_relay.mailbox.status import receipts, status
lazy from pibmo_relay.mailbox.workload import last_active
lazy from pibmo_relay.report.briefing import Briefing, CloneView, gather
lazy from pibmo_relay.report.page import render


@dataclass(frozen=True)
class BriefingPage:
    """One self-contained HTML document, and how many requests are open in the whole store."""

    html: str
    open_requests: int


def briefing_page(mailbox: Mailbox, since: datetime | None = None) -> BriefingPage:
    """The page as of now, with times in this machine's zone."""
    found = briefing(mailbox, since, mailbox.store.clock().astimezone())
    return BriefingPage(render(found), found.open_total)


def briefing(mailbox: Mailbox, since: datetime | None, now: datetime) -> Briefing:
    """What the page is to show."""
    state = status(mailbox)
    clone = CloneView(
        upstream=state.upstream,
        fetched=state.fetched,
        pending=state.pending,
        queued=state.queued,
        held_back=dict(held_back(mailbox.store)),
        last_active=last_active,
        receipts=lambda q, message: receipts(mailbox, q, message).receipts,
    )
    return mailbox.index.query(lambda q: gather(q, clone, since, now))
