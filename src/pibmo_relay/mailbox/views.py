"""Reading the local copy. Everything here blocks, and nothing here fetches or marks.

trio is not imported, so that a command that stays offline does not pay for loading it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pibmo_relay.locate import find_caller
from pibmo_relay.model.banner import BANNER_LINES, banner
from pibmo_relay.model.errors import RelayError, check_choice
from pibmo_relay.model.identity import Identity, identify, identity_notices, require_role
from pibmo_relay.model.message import TYPES, Message
from pibmo_relay.model.requests import CANCEL
from pibmo_relay.model.results import Noted
from pibmo_relay.model.roster import Roster
from pibmo_relay.store.adopt import open_store, uncommitted_roster_edit
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.grants import held_nonces
from pibmo_relay.store.index import Index, Progress, no_progress
from pibmo_relay.store.queries import Listed, Queries
from pibmo_relay.store.upkeep import tidy
lazy from pibmo_relay.mailbox import requests
lazy from pibmo_relay.mailbox.workload import lost_leases
lazy from pibmo_relay.model.threads import thread_order
lazy from pibmo_relay.store.search import Filters
lazy from pibmo_relay.store.selections import Selection, select

FOLDERS = ("inbox", "archive", "sent")
DEFAULT_LIMIT = 50
_MAX_QUERY = 1000


@dataclass(frozen=True)
class Listing(Noted):
    """Some messages, out of `total`. `stale` says why they may be out of date, if they may."""

    messages: list[Listed]
    total: int

    def as_json(self) -> dict[str, Any]:
        messages = [item.as_json() for item in self.messages]
        return {"messages": messages, "total": self.total, **self.notes_as_json()}


class Unread(NamedTuple):
    """The most urgent unread mail, and the same as a banner."""

    listing: Listing
    banner: str


class Located(NamedTuple):
    """A message's id, and the volume that its markers belong in."""

    id: str
    volume: int


class Opened(NamedTuple):
    """A message about to be read. `unread` says whether this member should now mark it.

    `notice` is what the reader of a task should know.
    """

    message: Message
    place: Located
    unread: bool
    notice: str | None = None


@dataclass(frozen=True)
class Who(Noted):
    """The store, its roster, and which member this session is. `upstream` is None if local."""

    store: Path
    upstream: str | None
    roster: Roster
    identity: Identity | None

    @property
    def problems(self) -> list[str]:
        """What is probably not meant, in the roster or in who this session says it is."""
        found = self.roster.problems
        if self.identity:
            try:
                self.roster.check_member(self.identity.role)
            except RelayError as error:
                found.append(error.message)
        return found

    def as_json(self) -> dict[str, Any]:
        return {
            "store": str(self.store),
            "upstream": self.upstream,
            "topology": self.roster.topology,
            "identity": self.identity and self.identity._asdict(),
            "members": [member._asdict() for member in self.roster.members.values()],
            "sites": self.roster.data.get("sites", {}),
            "problems": self.problems,
            **self.notes_as_json(),
        }


class Mailbox:
    """A store as one session sees it. Without a `role`, the environment and folder decide."""

    def __init__(self, store: Store, index: Index, role: str | None) -> None:
        self.store = store
        self.index = index
        self._caller = find_caller(role)
        self._resolved: tuple[Roster, Identity | None] | None = None

    def check(self) -> None:
        """Apply the topology guard, and point out what is set up but not obeyed."""
        roster = self.store.snapshot().roster
        roster.check_topology()
        if uncommitted_roster_edit(self.store):
            self.store.notify(
                f"{self.store.path}/team.json has an uncommitted edit, which is not obeyed. "
                "Apply it with `pibmo-relay-install --config FILE`."
            )

    def look[T](self, see: Callable[[Mailbox], T], *, heard: bool = True) -> T:
        """Call `see`, having told this member if it is retired or has lost a lease.

        A lost lease is told only once, so it waits for a look whose notices are `heard`.
        """
        roster = self.store.snapshot().roster
        self.tell_identity(roster)
        if heard and held_nonces(self.store) and (me := self.identity(roster)):
            for line in self.index.query(lambda q: [*lost_leases(self.store, q, me.role)]):
                self.store.notify(line)
        return see(self)

    def tell_identity(self, roster: Roster) -> None:
        for line in identity_notices(roster, self._caller, self.identity(roster)):
            self.store.notify(line)

    def identity(self, roster: Roster) -> Identity | None:
        if self._resolved is None or self._resolved[0] is not roster:
            self._resolved = (roster, identify(roster, self._caller))
        return self._resolved[1]

    def role(self, roster: Roster) -> str:
        """This session's role. Raises RelayError if it has none, or one that is not a member."""
        identity = self.identity(roster)
        if identity and identity.role in roster.members:
            return identity.role
        return require_role(roster, self._caller)

    def viewer(self, roster: Roster) -> str | None:
        """The role, for commands that also work without one."""
        return self.role(roster) if self.identity(roster) else None

    def who(self) -> Who:
        roster, upstream = self.store.snapshot().roster, None
        try:
            upstream = str(found) if (found := self.store.upstream()) else None
        except RelayError as error:
            upstream = f"{roster.remote}/{roster.branch}"
            self.store.notify(error.message)
        return Who(self.store.path, upstream, roster, self.identity(roster))

    def unread(self, command: str = "pibmo-relay", limit: int | None = BANNER_LINES) -> Unread:
        """`command` is how the banner's reader runs pibmo-relay."""

        def ask(q: Queries) -> Unread:
            role = self.role(q.snapshot.roster)
            shown = list(islice(q.unread(role, oldest_first=False), limit))
            total = q.total(role, "inbox", unread=True)
            text = banner(role, [item.message for item in shown[:BANNER_LINES]], total, command)
            return Unread(Listing(shown, total), text)

        return self.index.query(ask)

    def open(self, message_ids: Sequence[str]) -> list[Opened]:
        """Any messages in the store, by their ids or unique prefixes, once each."""

        def ask(q: Queries) -> list[Opened]:
            return [self.opened(q, one) for one in dict.fromkeys(map(q.resolve, message_ids))]

        return self.index.query(ask)

    def opened(self, q: Queries, message_id: str) -> Opened:
        role, message = self.role(q.snapshot.roster), q.find(message_id)
        return Opened(
            requests.as_read(q, message),
            Located(message_id, q.volume(message_id)),
            not q.folders_of(message_id, role).get("inbox", True),
            requests.task_notice(q, message, role, self.store.clock()),
        )

    def open_unread(self) -> list[Opened]:
        """All unread mail, oldest first."""

        def ask(q: Queries) -> list[Opened]:
            unread = q.folder(self.role(q.snapshot.roster), "inbox", unread=True)
            return [self.opened(q, m.id) for m in thread_order(item.message for item in unread)]

        return self.index.query(ask)

    def received(self, message_ids: Sequence[str]) -> list[Located]:
        """Where these messages are. Raises RelayError for one that this member was not sent."""

        def ask(q: Queries) -> list[Located]:
            role = self.role(q.snapshot.roster)
            ids = list(dict.fromkeys(map(q.resolve, message_ids)))
            for one in ids:
                if not q.folders_of(one, role).keys() & {"inbox", "archive"}:
                    raise RelayError(
                        "not_received", f"{role} did not receive {one}, and so cannot archive it."
                    )
            return [Located(one, q.volume(one)) for one in ids]

        return self.index.query(ask)

    def thread(self, message_id: str) -> list[Message]:
        """The conversation that a message is part of, each parent before its replies."""

        def ask(q: Queries) -> list[Message]:
            ids = q.thread(q.find(message_id).thread)
            return thread_order(message for one in ids if (message := q.message(one)))

        return self.index.query(ask)

    def replies_to(self, message_id: str) -> Listing:
        """What ends a wait for a reply to a message. Raises RelayError if nothing ever will."""

        def ask(q: Queries) -> Listing:
            parent, role = q.find(message_id), self.viewer(q.snapshot.roster)
            ending = requests.ending_wait(q, parent, role, self.store.clock())
            if ending and (notice := requests.wait_notice(q, parent, ending[0].message)):
                self.store.notify(notice)
            return Listing(ending, len(ending))

        return self.index.query(ask)

    def search(self, words: str, filters: Filters, limit: int = DEFAULT_LIMIT) -> Listing:
        """Messages anywhere in the store that hold all of `words`, best first."""
        terms = [word for word in words.replace("\0", " ").split() if re.search(r"[^\W_]", word)]
        usable = terms or (any(filters) and not words.strip())
        if not usable or len(words) > _MAX_QUERY or re.search("[\ud800-\udfff]", words):
            raise RelayError(
                "bad_query",
                f"Give a filter, or at least one word in at most {_MAX_QUERY:,} characters.",
            )
        _check_limit(limit)
        check_choice("type", filters.type, (*TYPES, CANCEL))
        check_choice("folder", filters.folder, FOLDERS)

        def ask(q: Queries) -> Listing:
            roster = q.snapshot.roster
            _check_addresses(q, filters.sender, filters.recipient)
            role = self.role(roster) if filters.folder else self.viewer(roster)
            return Listing(*q.search(terms, filters, role, limit))

        return self.index.query(ask, words=bool(terms))

    def list(
        self,
        folder: str = "inbox",
        *,
        unread: bool = False,
        sender: str | None = None,
        type: str | None = None,
        open: bool = False,
        limit: int = DEFAULT_LIMIT,
    ) -> Listing:
        """One of this member's folders, newest first. A `limit` of 0 means all."""
        check_choice("folder", folder, FOLDERS)
        check_choice("type", type, (*TYPES, CANCEL))
        _check_limit(limit)

        def ask(q: Queries) -> Listing:
            role = self.role(q.snapshot.roster)
            if sender or type or open:
                _check_addresses(q, sender)
                return Listing(
                    *select(q, role, folder, Selection(unread, sender, type, open), limit)
                )
            return Listing(
                q.folder(role, folder, unread=unread, limit=limit),
                q.total(role, folder, unread=unread),
            )

        return self.index.query(ask)


@contextmanager
def open_mailbox(
    path: Path, role: str | None, notify: Notify, progress: Progress = no_progress
) -> Iterator[Mailbox]:
    """The local copy of the store at `path`, for reading without an event loop."""
    store = open_store(path, notify)
    with closing(Index(store, progress)) as index, explained(path):
        mailbox = Mailbox(store, index, role)
        mailbox.check()
        yield mailbox
        tidy(store, patience=0)


def _check_addresses(q: Queries, *addresses: str | None) -> None:
    for address in addresses:
        if address and address not in q.snapshot.roster.members and not q.has_address(address):
            q.snapshot.roster.check_member(address)


def _check_limit(limit: int) -> None:
    if not 0 <= limit < 1 << 31:
        raise RelayError("bad_limit", "The limit must be a count of messages, or 0 for all.")
