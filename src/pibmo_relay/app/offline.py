"""Reading the local copy with no event loop, and the types that such reads give.

Nothing here imports trio, so that a command that stays offline does not pay for loading it.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pibmo_relay.app.notices import Notifier, recording
from pibmo_relay.locate import checkout_root, current_folder, find_store
from pibmo_relay.mailbox import addressed
from pibmo_relay.mailbox.views import DEFAULT_LIMIT, FOLDERS, Listing, Mailbox, Who, open_mailbox
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.clone import Notify, Store
from pibmo_relay.store.failures import explained
from pibmo_relay.store.index import Progress, no_progress
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.queries import Filters
lazy from pibmo_relay.mailbox import status as tracking
lazy from pibmo_relay.mailbox.paging import Page
lazy from pibmo_relay.mailbox.results import Flushed, Sent, Written
lazy from pibmo_relay.mailbox.status import Status, Tracked, track
lazy from pibmo_relay.sites.tasks import find_tasks
lazy from pibmo_relay.store.held_back import held_back
lazy from pibmo_relay.store.local_ref import local_commit

__all__ = [
    "DEFAULT_LIMIT",
    "FOLDERS",
    "Filters",
    "Flushed",
    "Listing",
    "Mailbox",
    "Page",
    "Sent",
    "Status",
    "Tracked",
    "Who",
    "Written",
    "has_remote",
    "own_checkout",
    "state_lock",
    "status",
    "track",
    "view_offline",
]

type Location = str | os.PathLike[str] | None


def has_remote(store: Location) -> bool:
    """Raises RelayError if `store` is not a repository."""
    return Store(Path(find_store(store)), lambda _: None).has_remote()


def own_checkout() -> Path | None:
    """The root of the git checkout that this process runs in."""
    root = checkout_root(current_folder())
    return Path(root) if root else None


def view_offline[T](
    store: Location,
    role: str | None,
    look: Callable[[Mailbox], T],
    on_notice: Notify | None = None,
    progress: Progress = no_progress,
    *,
    heard: bool = True,
) -> T:
    """As `Relay.view(look, offline=True)`, except that damaged objects raise DamagedError."""
    path = Path(find_store(store))
    notifier = Notifier(path, on_notice)
    with recording() as call:
        with open_mailbox(path, role, notifier, progress) as mailbox:
            notifier.show_stored()
            if addressed.remembered(mailbox):
                addressed.review(mailbox)
            seen = mailbox.look(look, heard=heard)
        return call.stamp(seen)


def status(mailbox: Mailbox) -> Status:
    """Where this member's mail stands, with the task files of this machine's vaults."""
    store, tasks = mailbox.store, []
    if store.snapshot().roster.sites:
        tasks = find_tasks(store)
    return tracking.status(mailbox, tasks, held_back(store))


@contextmanager
def state_lock(store: Path, path: Path, *, wait: bool) -> Iterator[bool]:
    """Hold a lock among the store's local files. Gives False if it is taken, unless it `wait`s."""
    if local_commit(store) is None:
        open_store(store, Notifier(store, None))  # Nothing is written in what is not a store.
    with explained(store):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
        if wait:
            with lock.held(math.inf):
                yield True
        else:
            try:
                yield lock.try_acquire()
            finally:
                lock.release()
