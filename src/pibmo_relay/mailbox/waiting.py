"""Blocking until mail arrives."""

import random
from collections.abc import Callable

import trio

from pibmo_relay.mailbox.flushing import flush
from pibmo_relay.mailbox.views import Listing, Mailbox
from pibmo_relay.store import refs
from pibmo_relay.store.queries import Queries
from pibmo_relay.sync.nursery import plain_nursery
from pibmo_relay.sync.replica import Replica

_LOCAL_POLL = 0.04
# Hosts limit how often a repository may be read, so the remote is asked less and less often.
_FIRST_REMOTE_POLL = 0.5
_SLOWEST_REMOTE_POLL = 15.0
_FIRST_FLUSH = 2.0
_SLOWEST_FLUSH = 60.0


def replies_to(mailbox: Mailbox, message_id: str) -> Listing:
    """The answers to a message, oldest first. Its sender's own follow-ups are not answers."""

    def ask(q: Queries) -> Listing:
        parent = q.find(message_id)
        replies = q.replies(parent.id, mailbox.viewer(q.snapshot.roster))
        answers = [reply for reply in replies if reply.message.sender in parent.recipients]
        answers = answers or [reply for reply in replies if reply.message.sender != parent.sender]
        return Listing(answers, len(answers))

    return mailbox.index.query(ask)


async def wait_for(
    replica: Replica, look: Callable[[], Listing], timeout: float, *, offline: bool, abroad: bool
) -> Listing:
    """Call `look` now and whenever the store changes, until it finds mail or time runs out.

    `abroad` says that the mail is to come from another site, which only a flush can bring.
    On a timeout the listing is empty, and its `stale` says if the remote could not be reached.
    """
    found = await replica.call(look)
    if found.total:
        return found
    failure: str | None = None

    async def poll_remote() -> None:
        nonlocal failure
        pause = _FIRST_REMOTE_POLL
        while True:
            # No answer can come to a request that is still queued here.
            backlog = await replica.call(replica.store.queued)
            failure = await replica.fetch()
            if backlog and not failure and (reason := (await replica.deliver(backlog)).reason):
                replica.store.notify(f"Mail is still queued here. {reason}")
            await trio.sleep(pause * random.uniform(0.8, 1.2))
            pause = min(pause * 1.3, _SLOWEST_REMOTE_POLL)

    with trio.move_on_after(timeout):
        async with plain_nursery() as nursery:
            if not offline and replica.has_remote():
                nursery.start_soon(poll_remote)
            seen, flush_at, pause = None, trio.current_time(), _FIRST_FLUSH
            while not found.total:
                if abroad and trio.current_time() >= flush_at:
                    # Here and not in a task, so that the answer does not cut its check-in short.
                    for route in (await flush(replica, replica.policy.timeout)).routes:
                        if route.error:
                            replica.store.notify(f"{route.site}: {route.error}")
                    flush_at, pause = trio.current_time() + pause, min(pause * 1.5, _SLOWEST_FLUSH)
                await trio.sleep(_LOCAL_POLL)
                commit = await replica.call(lambda: replica.store.ref(refs.LOCAL))
                if commit != seen:
                    seen, found = commit, await replica.call(look)
            nursery.cancel_scope.cancel()
    return found if found.total else found._replace(stale=failure)
