"""Working out a check-in from the clone's files. Nothing here changes them."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Site
from pibmo_relay.sites import eml, incoming, outgoing
from pibmo_relay.sites.eml import Letter
from pibmo_relay.sites.outgoing import Fact, Outgoing
from pibmo_relay.sites.vault import folders
from pibmo_relay.store.queries import Queries


@dataclass(frozen=True)
class Arrival:
    """A file in the mailroom or inbox of our `address`. With no `letter`, it has a `problem`."""

    address: str
    path: str
    data: bytes
    letter: Letter | None
    problem: str = ""


def arrivals(root: Path, site: Site) -> list[Arrival]:
    """The inbox counts too: a letter may be there by hand, or from a machine that never pushed."""
    found = []
    for address in site.own_addresses:
        for folder in (folders.inbox(address), folders.mailroom(address)):
            for name in folders.names(root, folder, ""):
                path = f"{folder}/{name}"
                data = folders.read(root, path)
                try:
                    letter = eml.parse(data)
                    incoming.check_sender(letter, site)
                    found.append(Arrival(address, path, data, letter))
                except RelayError as error:
                    found.append(Arrival(address, path, data, None, error.message))
    return found


def file_arrivals(
    edits: folders.VaultEdits, q: Queries, site: Site, found: Iterable[Arrival]
) -> None:
    """Move new mail to the inbox, and mail that was archived or purged to `done/`."""
    for arrival in found:
        address, letter = arrival.address, arrival.letter
        folder, _, name = arrival.path.rpartition("/")
        is_done = letter is not None and (
            q.snapshot.is_purged(letter.id)
            or any("archived" in q.facts(letter.id, r) for r in incoming.roles_at(site, address))
        )
        target = folders.done(address) if is_done else folders.inbox(address)
        if folder != target:
            edits.move(arrival.path, arrival.data, target)
            why = f" (not imported: {arrival.problem})" if arrival.problem else ""
            edits.note(address, "closed" if is_done else "delivered", f"{name}{why}")


def post(edits: folders.VaultEdits, letters: Iterable[Outgoing]) -> list[Fact]:
    """Write the two copies of each letter, unless our outbox shows that it went before."""
    outbox = cache(partial(folders.our_mail, edits.root))
    facts = []
    for letter in letters:
        folder = folders.outbox(letter.sender, letter.peer)
        if letter.id not in outbox(folder):
            name = edits.post(letter.data, letter.title, letter.peer, folder)
            edits.note(letter.sender, "sent", f"{name} to {letter.peer}")
        facts.append(Fact(letter.id, letter.peer, "sent"))
    return facts


def follow_up(edits: folders.VaultEdits, q: Queries, site: Site) -> list[Fact]:
    """See where our earlier letters are now, and put back any that another sender overwrote."""
    ours = cache(partial(folders.our_mail, edits.root))
    facts = []
    for state in ("unsent", "sent", "delivered"):
        for message, peer in outgoing.in_state(q, site, state):
            sender = site.addresses.get(message.sender, "")
            name = sender and ours(folders.outbox(sender, peer)).get(message.id)
            if not name or message.id in ours(folders.mailroom(peer)):
                continue
            delivered = Fact(message.id, peer, "delivered")
            if message.id in ours(folders.done(peer)):
                facts += [delivered, Fact(message.id, peer, "handled")]
            elif state == "delivered":
                continue
            elif message.id in ours(folders.inbox(peer)) or not _is_taken(edits.root, peer, name):
                facts.append(delivered)
            else:
                data = folders.read(edits.root, f"{folders.outbox(sender, peer)}/{name}")
                again = edits.repost(data, name, peer)
                edits.note(sender, "resent", f"{again} to {peer}, since {name} was overwritten")
    return facts


def forward(
    edits: folders.VaultEdits, addresses: Collection[str], letters: Iterable[tuple[Letter, str]]
) -> None:
    """Put letters from lanes into mailrooms. The copies that we keep show what is a repeat."""

    @cache
    def seen(sender: str, recipient: str) -> set[str]:
        ids = set()
        for folder in (folders.forwarded(address, sender, recipient) for address in addresses):
            for name in folders.names(edits.root, folder):
                with suppress(RelayError):
                    ids.add(eml.parse(folders.read(edits.root, f"{folder}/{name}")).id)
        return ids

    postmaster = next(iter(addresses))
    for letter, recipient in letters:
        if letter.id not in seen(letter.sender, recipient):
            seen(letter.sender, recipient).add(letter.id)
            title = folders.slug(letter.subject, reply=bool(letter.references))
            folder = folders.forwarded(postmaster, letter.sender, recipient)
            name = edits.post(letter.original, title, recipient, folder)
            edits.note(postmaster, "forwarded", f"{name} from {letter.sender} to {recipient}")


def _is_taken(root: Path, peer: str, name: str) -> bool:
    return any((root / folder / name).exists() for folder in folders.homes(peer))
