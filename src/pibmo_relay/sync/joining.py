"""The first look at a remote, before a store is tied to it."""

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
from pibmo_relay.store import fetches
from pibmo_relay.store.clone import Store
from pibmo_relay.store.objects import Oid
from pibmo_relay.sync.failures import SyncError, hide_credentials
from pibmo_relay.sync.policy import Policy
from pibmo_relay.sync.replay import check_is_store
from pibmo_relay.sync.transport import Stats, Transport, Upstream

# A first download can be large, and a person is there to interrupt it.
_SLOWER = 15


async def fetch_store(store: Store, url: str, roster: Roster | None, policy: Policy) -> Oid | None:
    """Download the store at `url`, on the roster's branch or else on whichever branch has one.

    Returns its tip, or None if a new store can begin there. Raises SyncError otherwise.
    """
    if roster:
        tip = await check_remote(store, url, roster, policy)
        if tip:
            return tip
    branches = await Transport(store.path, Upstream(url, ""), policy.timeout, Stats()).branches()
    # The likeliest first: a product repo may have hundreds of branches beside the store's.
    for branch in sorted(branches, key=lambda name: ("mail" not in name, name != "main", name)):
        tip = await _fetch_branch(store, url, branch, policy)
        found = store.at(tip)
        if found.version and found.roster.branch == branch:
            check_is_store(found, Upstream(url, branch))
            if roster:
                raise RelayError(
                    "branch_in_use",
                    f"The store at {hide_credentials(url)} is on the branch {branch!r}, not "
                    f"{roster.branch!r}. Join it with --remote-url alone, or name that branch.",
                )
            return tip
    if branches and not roster:
        raise SyncError(
            "remote_not_a_store",
            f"No branch of {hide_credentials(url)} has a .relay-version, so it is not a store.",
        )
    return None


async def check_remote(store: Store, url: str, roster: Roster, policy: Policy) -> Oid | None:
    """The tip of the roster's branch at `url`, if any. Raises SyncError unless it is a store."""
    tip = await _fetch_branch(store, url, roster.branch, policy)
    if tip:
        check_is_store(store.at(tip), Upstream(url, roster.branch))
    return tip


async def _fetch_branch(store: Store, url: str, branch: str, policy: Policy) -> Oid | None:
    transport = Transport(store.path, Upstream(url, branch), policy.timeout * _SLOWER, Stats())
    with fetches.namespace(store) as namespace:
        await transport.fetch(namespace)
        return fetches.read_fetched(store, namespace).tip
