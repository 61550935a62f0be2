"""Our mail to a site's peers: what is still to go, and recording how far it has got."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.roster import Site
from pibmo_relay.model.text import inert
from pibmo_relay.sites.lane.rules import MAX_LETTER
from pibmo_relay.sites.render import render
from pibmo_relay.sites.secrets import Secrets, load_secrets
from pibmo_relay.sites.settings import LaneRoute, Settings
from pibmo_relay.sites.threads import references
from pibmo_relay.sites.vault.folders import slug
from pibmo_relay.store.clone import Store
from pibmo_relay.store.queries import PeerState, Queries
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.replica import Replica


@dataclass(frozen=True)
class Outgoing:
    """One message for one `peer`, from our address `sender`. `data` is its `.eml` file."""

    id: str
    peer: str
    sender: str
    title: str
    data: bytes


class Fact(NamedTuple):
    """That the message `id` has got as far as `state` with `peer`."""

    id: str
    peer: str
    state: PeerState


@dataclass
class Backlog:
    """`ready` can go now, oldest first. `held_back` says why each of the others cannot."""

    ready: list[Outgoing] = field(default_factory=list)
    held_back: list[str] = field(default_factory=list)


def check_can_leave(message: Message, files: Sequence[tuple[str, bytes]], store: Store) -> None:
    """Raise RelayError if `message` could never leave: it holds a credential, or fits no lane."""
    settings = Settings(store.state_dir)
    if found := load_secrets(settings).locate(message, files):
        raise RelayError("credential", f"{found}, which must not leave for another site.")
    roster = store.snapshot().roster
    for peer in message.recipients:
        site = roster.site_of(peer)
        if site and isinstance(settings.load(site.name), LaneRoute):
            if files:
                raise RelayError(
                    "bad_attachment",
                    f"The lane to {peer} carries no attachments, so '{inert(files[0][0], 100)}' "
                    "cannot go. Put its text in the body.",
                )
            sender = site.addresses.get(message.sender, message.sender)
            size = len(render(message, sender, [peer], [], []))
            if size > MAX_LETTER:
                raise RelayError(
                    "too_large",
                    f"The message is {size:,} bytes as an .eml, and the lane to {peer} carries "
                    "at most 256 KiB.",
                )


def in_state(q: Queries, site: Site, state: PeerState) -> list[tuple[Header, str]]:
    """Each message and peer of `site` that has got exactly as far as `state`, oldest first."""
    # A peer that a merge of two rosters has listed twice is still served by one route.
    peers = [
        peer
        for peer in dict.fromkeys(site.peers)
        if (q.snapshot.roster.site_of(peer) or site).name == site.name
    ]
    found = [(message, peer) for peer in peers for message in q.for_peer(peer, state)]
    return sorted(found, key=lambda pair: pair[0].date)


def backlog(q: Queries, site: Site, secrets: Secrets, *, singly: bool) -> Backlog:
    """The unsent mail. `singly` names one recipient in each letter, as lanes do."""
    result = Backlog()
    for header, peer in in_state(q, site, "unsent"):
        message = q.find(header.id)
        sender = site.addresses.get(message.sender)
        try:
            files = [
                (a.name, q.attachment(message.id, n)) for n, a in enumerate(message.attachments)
            ]
        except RelayError as error:
            result.held_back.append(f"The message {message.id} to {peer} is held back. {error}")
            continue
        if sender is None:
            why = f"Give {message.sender} an address with `site add {site.name} --as ROLE=ADDRESS`"
        # It was screened when it was sent, but perhaps on a machine that holds other secrets.
        elif kind := secrets.locate(message, files):
            why = f"{kind}. Remove it with `purge {message.id}`"
        else:
            to, cc = ([peer], []) if singly else _addressees(message, site)
            parents = references(q, message)
            title = slug(message.subject, reply=bool(parents))
            data = render(message, sender, to, cc, parents, [data for _, data in files])
            result.ready.append(Outgoing(message.id, peer, sender, title, data))
            continue
        result.held_back.append(f"The message {message.id} to {peer} is held back. {why}.")
    return result


async def record(replica: Replica, facts: Iterable[Fact]) -> None:
    """Commit `facts`. Call this only once the other site's server has confirmed them."""
    facts = list(facts)

    def mark(tx: Transaction) -> None:
        now = replica.store.clock()
        for fact in facts:
            tx.mark(fact.peer, fact.id, fact.state, now, tx.snapshot.volumes[-1])

    if facts:
        await replica.commit(mark)


def _addressees(message: Message, site: Site) -> tuple[list[str], list[str]]:
    """To and Cc, without those whom the site does not know."""

    def known(names: tuple[str, ...]) -> list[str]:
        addresses = (name if is_peer(name) else site.addresses.get(name) for name in names)
        there = {*site.peers, *site.addresses.values()}
        return list(dict.fromkeys(a for a in addresses if a is not None and a in there))

    to, cc = known(message.to), known(message.cc)
    return (to, cc) if to else (cc, [])
