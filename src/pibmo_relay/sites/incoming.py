"""Turning letters from another site into ordinary messages."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import MAX_BODY, MAX_ORIGINAL, PRIORITIES, TYPES, Header, Message
from pibmo_relay.model.roster import Site
from pibmo_relay.sites.eml import Letter
from pibmo_relay.sites.render import KIND_HEADER, PRIORITY_HEADER, TYPE_HEADER
from pibmo_relay.sites.threads import MAX_REFERENCES, named_by
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.transaction import Transaction
from pibmo_relay.sync.replica import Replica

_TYPES = {
    **dict.fromkeys(("task", "question", "handoff"), "request"),
    **dict.fromkeys(("reply", "debrief"), "report"),
}
# The rest of a body is left for the lines that say what is not shown.
_LONGEST = MAX_BODY - (16 << 10)
_MAX_NAMED = 20


def roles_at(site: Site, address: str) -> list[str]:
    """The roles that speak as `address`."""
    return [role for role, theirs in site.addresses.items() if theirs == address]


def check_sender(letter: Letter, site: Site) -> None:
    """Raise RelayError for a letter that claims to be from one of us.

    No letter can name a role, since its sender always has a dot.
    """
    if roles_at(site, letter.sender):
        raise RelayError("bad_eml", f"it claims to be from {letter.sender}, our own address")


async def receive(replica: Replica, site: Site, letters: Sequence[tuple[Letter, str]]) -> int:
    """Commit each letter to the inbox of the address beside it. Returns how many were new.

    A letter that is in the store already, or was purged, is passed over.
    """

    def prepare(q: Queries) -> list[tuple[Message, bytes | None, list[str]]]:
        made: dict[str, list[Header]] = {}
        wanted = []
        for letter, address in _parents_first(letters):
            roles = [role for role in roles_at(site, address) if not q.folders_of(letter.id, role)]
            if roles and not q.snapshot.is_purged(letter.id):
                message = _message(letter, site, roles, _parent(q, letter, made))
                made.setdefault(letter.message_id or "", []).append(message)
                whole = message.body == letter.body and not letter.multipart
                wanted.append((message, None if whole else letter.original, roles))
        return wanted

    def add(tx: Transaction) -> int:
        new = 0
        for message, original, roles in wanted:
            if not tx.is_purged(message.id):
                new += tx.locate(message.id) is None
                stored = tx.add_message(message, original)
                for role in roles:
                    tx.point(role, stored)
        return new

    wanted = await replica.query(prepare) if letters else []
    return (await replica.commit(add)).value if wanted else 0


def original_of(q: Queries, prefix: str) -> bytes:
    """The letter that a message was made from. Raises RelayError if the message shows all of it."""
    found = q.resolve(prefix)
    try:
        data = q.snapshot.read(Entry("original", q.volume(found), found).path, MAX_ORIGINAL)
    except ValueError:
        raise RelayError("too_large", "The original is over the limit of 16 MiB.") from None
    if data is None:
        raise RelayError("no_original", f"No .eml is kept for {found}: `read` shows all of it.")
    return data


def _parents_first(letters: Sequence[tuple[Letter, str]]) -> list[tuple[Letter, str]]:
    """File names and dates come from many senders, so neither gives the order of a thread."""
    present = {letter.message_id for letter, _ in letters}

    def nearest(letter: Letter) -> str | None:
        return next((link for link in reversed(letter.references) if link in present), None)

    parent_of = {letter.message_id: nearest(letter) for letter, _ in letters}

    def depth(item: tuple[Letter, str]) -> int:
        chain = set()
        link = nearest(item[0])
        while link and link not in chain:
            chain.add(link)
            link = parent_of[link]
        return len(chain)

    return sorted(letters, key=depth)


def _parent(q: Queries, letter: Letter, made: dict[str, list[Header]]) -> Header | None:
    """The nearest ancestor that we have. Senders number their own ids, so two may share one."""
    for reference in letter.references[-MAX_REFERENCES:][::-1]:
        found = [
            m for m in (*named_by(q, reference), *made.get(reference, ())) if m.id != letter.id
        ]
        if found:
            return max(found, key=lambda m: (letter.sender in (m.sender, *m.recipients), m.date))
    return None


def _message(letter: Letter, site: Site, roles: list[str], parent: Header | None) -> Message:
    def local(addresses: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for a in addresses for name in roles_at(site, a) or [a])

    to = local(letter.to)
    cc = tuple(name for name in local(letter.cc) if name not in to)
    # The mailroom decides who gets a letter, whatever its headers say.
    to += tuple(role for role in roles if role not in to + cc)
    to, cc = (to, cc) if to else (cc, ())
    kind, priority = letter.header(TYPE_HEADER), letter.header(PRIORITY_HEADER)
    now = datetime.now(UTC)
    identity = [("Message-ID", letter.message_id)] if letter.message_id else []
    return Message(
        id=letter.id,
        sender=letter.sender,
        to=to,
        cc=cc,
        subject=letter.subject or "(no subject)",
        type=kind if kind in TYPES else _TYPES.get(letter.header(KIND_HEADER), "info"),
        priority=priority if priority in PRIORITIES else "normal",
        thread=parent.thread if parent else letter.id,
        in_reply_to=parent.id if parent else None,
        # A date in the future would pin the letter to the top of every list.
        date=min(letter.date or now, now),
        headers=(*identity, *letter.headers),
        body=_body(letter),
    )


def _body(letter: Letter) -> str:
    """The text, followed by a line for whatever it does not show faithfully."""
    body, data = letter.body, letter.body.encode()
    remarks = [f"Not shown: {part}" for part in letter.hidden[:_MAX_NAMED]]
    if len(letter.hidden) > _MAX_NAMED:
        remarks.append(f"Not shown: {len(letter.hidden) - _MAX_NAMED} more parts")
    if "\ufffd" in letter.subject + body:
        remarks.append("Some bytes are not text in the letter's charset, UTF-8 unless it names one")
    if letter.stray_line:
        remarks.append("The first line above stood among the headers, so it ended them")
    if len(data) > _LONGEST:
        body = data[:_LONGEST].decode(errors="ignore")
        remarks.append(f"Cut short: the text is {len(data):,} bytes")
    if not remarks:
        return body
    remarks.append(f"For the whole letter: pibmo-relay site original {letter.id} --out FILE")
    return body.rstrip("\n") + "\n\n" + "".join(f"[{remark}]\n" for remark in remarks)
