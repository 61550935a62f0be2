"""Our mail to a site's peers: what is still to go, and recording how far it has got."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pibmo_relay.model.errors import DamagedError, RelayError
from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header, Message
from pibmo_relay.model.roster import Site
from pibmo_relay.model.text import inert
from pibmo_relay.sites.lane.rules import MAX_LETTER
from pibmo_relay.sites.render import render
from pibmo_relay.sites.secrets import Secrets, load_secrets
from pibmo_relay.sites.settings import LANE_MARK, LaneRoute, Settings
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
    settings, roster = Settings(store.state_dir), store.snapshot().roster
    if found := load_secrets(settings).locate(message, files):
        raise RelayError("credential", f"{found}, which must not leave for another site.")
    for peer in message.recipients:
        if site := roster.site_of(peer):
            route, marked = settings.load(site.name), roster.data["sites"][site.name].get(LANE_MARK)
            if isinstance(route, LaneRoute) if route else marked:
                _check_fits_lane(message, site.addresses[message.sender], peer)


def _check_fits_lane(message: Message, sender: str, peer: str) -> None:
    if message.attachments:
        name = inert(message.attachments[0].name, 100)
        raise RelayError(
            "bad_attachment", f"The lane to {peer} carries no attachments, so '{name}' cannot go."
        )
    if (size := len(render(message, sender, [peer], [], []))) > MAX_LETTER:
        raise RelayError(
            "too_large",
            f"The message is {size:,} bytes as an .eml, and the lane to {peer} carries at most "
            "256 KiB.",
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


def backlog(q: Queries, site: Site, secrets: Secrets, *, by_lane: bool) -> Backlog:
    """The unsent mail. A letter that goes `by_lane` names only its one recipient."""

    def write(message: Message, peer: str) -> Outgoing:
        if (sender := site.addresses.get(message.sender)) is None:
            advice = f"Give {message.sender} an address with `site add {site.name} --as`."
            raise RelayError("bad_address", advice)
        files = [(a.name, q.attachment(message.id, n)) for n, a in enumerate(message.attachments)]
        # It was screened when it was sent, but perhaps on a machine that holds other secrets.
        if found := secrets.locate(message, files):
            raise RelayError("credential", f"{found}. Remove it with `purge {message.id}`.")
        if by_lane:
            _check_fits_lane(message, sender, peer)
        to, cc = ([peer], []) if by_lane else _addressees(message, site)
        parents = references(q, message)
        data = render(message, sender, to, cc, parents, [data for _, data in files])
        return Outgoing(message.id, peer, sender, slug(message.subject, reply=bool(parents)), data)

    result = Backlog()
    for header, peer in in_state(q, site, "unsent"):
        try:
            result.ready.append(write(q.find(header.id), peer))
        except DamagedError:
            raise
        except RelayError as error:
            result.held_back.append(f"The message {header.id} to {peer} is held back. {error}")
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
