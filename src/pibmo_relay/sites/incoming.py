"""Turning letters from another site into ordinary messages."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import (
    MAX_ATTACHED,
    MAX_ATTACHMENT_NAME,
    MAX_ATTACHMENTS,
    MAX_BODY,
    PRIORITIES,
    TYPES,
    Attachment,
    Header,
    Message,
)
from pibmo_relay.model.message_ids import AWAITED_PARENT
from pibmo_relay.model.requests import CANCEL
from pibmo_relay.model.roster import Site
from pibmo_relay.model.text import inert
from pibmo_relay.sites.eml import HiddenPart, Letter
from pibmo_relay.sites.exchange import Exchange
from pibmo_relay.sites.render import KIND_HEADER, PRIORITY_HEADER, TYPE_HEADER
from pibmo_relay.sites.threads import MAX_REFERENCES, named_by
from pibmo_relay.store.queries import Queries
from pibmo_relay.store.transaction import Transaction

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


class _Import(NamedTuple):
    """`original` is the letter's file, if `message` and `attached` do not show all of it."""

    message: Message
    original: bytes | None = None
    attached: Sequence[bytes] = ()


async def receive(exchange: Exchange, letters: Sequence[tuple[Letter, str]]) -> int:
    """Commit each letter to the inbox of the address beside it. Returns how many were new.

    A letter that is in the store already, or was purged, is passed over.
    """
    replica, site = exchange.replica, exchange.site

    def prepare(q: Queries) -> list[tuple[_Import, list[str]]]:
        made: dict[str, list[Header]] = {}
        wanted = []
        for letter, address in _parents_first(letters):
            roles = [role for role in roles_at(site, address) if not q.folders_of(letter.id, role)]
            if roles and (known := q.message(letter.id)):
                wanted.append((_Import(known), roles))
            elif roles and not q.snapshot.is_purged(letter.id):
                parent = _parent(q, letter, made)
                message = _message(letter, site, roles, parent, replica.store.clock())
                made.setdefault(letter.message_id or "", []).append(message)
                files = _files(letter) if q.snapshot.allows_format_4 else []
                wanted.append(
                    (_screened(exchange, letter, _with_content(message, letter, files)), roles)
                )
        return wanted

    def add(tx: Transaction) -> int:
        new = 0
        for one, roles in wanted:
            if not tx.is_purged(one.message.id):
                new += (is_new := tx.locate(one.message.id) is None)
                stored = tx.add_message(*one) if is_new else one.message
                for role in roles:
                    tx.point(role, stored)
        return new

    wanted = await replica.query(prepare) if letters else []
    return (await replica.commit(add)).value if wanted else 0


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


def _message(
    letter: Letter, site: Site, roles: list[str], parent: Header | None, now: datetime
) -> Message:
    def local(addresses: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for a in addresses for name in roles_at(site, a) or [a])

    to = local(letter.to)
    cc = tuple(name for name in local(letter.cc) if name not in to)
    # The mailroom decides who gets a letter, whatever its headers say.
    to += tuple(role for role in roles if role not in to + cc)
    to, cc = (to, cc) if to else (cc, ())
    kind, priority = letter.header(TYPE_HEADER), letter.header(PRIORITY_HEADER)
    identity = [("Message-ID", letter.message_id)] if letter.message_id else []
    if letter.references and not parent:
        identity.append((AWAITED_PARENT, letter.references[-1]))
    return Message(
        id=letter.id,
        sender=letter.sender,
        to=to,
        cc=cc,
        subject=letter.subject or "(no subject)",
        type=kind if kind in (*TYPES, CANCEL) else _TYPES.get(letter.header(KIND_HEADER), "info"),
        priority=priority if priority in PRIORITIES else "normal",
        thread=parent.thread if parent else letter.id,
        in_reply_to=parent.id if parent else None,
        # A date in the future would pin the letter to the top of every list.
        date=min(letter.date or now, now),
        headers=(*identity, *letter.headers),
        body=letter.body,
    )


def _screened(exchange: Exchange, letter: Letter, whole: _Import) -> _Import:
    """`whole`, or a notice in its place if it would put a credential into git's history."""
    secrets, message = exchange.secrets, whole.message
    parts = [(part.name, part.data) for part in letter.hidden]
    found = secrets.locate(message, parts)
    if not found and (kind := secrets.find(whole.original or b"")):
        found = f"The letter holds {kind}"
    if not found:
        return whole
    source = f"the letter {letter.id} from {letter.sender}"
    exchange.quarantine.add(source, found[0].lower() + found[1:], letter.original)
    notice = (
        f"[Withheld. {found}, which git's history would keep for good. The machine that fetched "
        f"the letter has it: pibmo-relay site quarantine {exchange.site.name}]\n"
    )
    headers = tuple(h for h in message.headers if not secrets.find(": ".join(h)))
    subject = secrets.hide(message.subject)
    return _Import(replace(message, subject=subject, headers=headers, body=notice, attachments=()))


def _files(letter: Letter) -> list[HiddenPart]:
    """The parts that become attachments: as many files as one message may carry."""
    files: list[HiddenPart] = []
    room = MAX_ATTACHED
    for part in letter.hidden:
        if part.is_file and len(part.data) <= room and len(files) < MAX_ATTACHMENTS:
            files.append(part)
            room -= len(part.data)
    return files


def _with_content(message: Message, letter: Letter, files: Sequence[HiddenPart]) -> _Import:
    """`message` with `files` attached, and a line for whatever it does not show faithfully."""
    body, data = letter.body, letter.body.encode()
    hidden = [part for part in letter.hidden if part not in files]
    remarks = [
        f"Not shown: {inert(part.name or 'unnamed', 100)} "
        f"({inert(part.content_type, 80)}, {len(part.data):,} bytes)"
        for part in hidden[:_MAX_NAMED]
    ]
    if len(hidden) > _MAX_NAMED:
        remarks.append(f"Not shown: {len(hidden) - _MAX_NAMED} more parts")
    if "\ufffd" in letter.subject + body:
        remarks.append("Some bytes are not text in the letter's charset, UTF-8 unless it names one")
    if letter.stray_line:
        remarks.append("The first line above stood among the headers, so it ended them")
    if len(data) > _LONGEST:
        body = data[:_LONGEST].decode(errors="ignore")
        remarks.append(f"Cut short: the text is {len(data):,} bytes")
    if remarks:
        remarks.append(f"For the whole letter: pibmo-relay site original {letter.id} --out FILE")
        body = body.rstrip("\n") + "\n\n" + "".join(f"[{remark}]\n" for remark in remarks)
    attachments = tuple(
        Attachment(inert(part.name or f"part-{n}", MAX_ATTACHMENT_NAME), len(part.data))
        for n, part in enumerate(files, 1)
    )
    whole = not remarks and bool(files or not letter.multipart)
    message = replace(message, body=body, attachments=attachments)
    return _Import(message, None if whole else letter.original, [part.data for part in files])
