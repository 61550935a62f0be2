"""The first look at a remote, before a store is tied to it."""

from collections.abc import Callable

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
from pibmo_relay.store import fetches
from pibmo_relay.store.clone import Store
from pibmo_relay.store.index import Progress
from pibmo_relay.store.lineage import check_is_store
from pibmo_relay.store.objects import Oid
from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import SyncError
from pibmo_relay.sync.policy import Policy, silence_limit
from pibmo_relay.sync.remote import Remote, Stats
from pibmo_relay.sync.runtime import Runtime
from pibmo_relay.sync.transport import Patience
from pibmo_relay.sync.worker import Worker

# Commits to look back through, in turn, for a sound team.json.
_DEPTHS = (1, 100, 10_000)


class Joining:
    """Only silence ends a first download, since a person is there to interrupt it."""

    def __init__(self, store: Store, url: str, policy: Policy, progress: Progress) -> None:
        self._store = store
        self._url = url
        self._progress = progress
        self._remote = Remote(Worker(store, Runtime()), Stats())
        silence = silence_limit(policy.timeout)
        self._patience = Patience(silence, silence)

    def upstream(self, branch: str) -> Upstream:
        return Upstream(None, branch, self._url, self._url)

    async def find_store(self, roster: Roster | None) -> Oid | None:
        """Download the store's tip, on the roster's branch or else on whichever branch has one.

        Returns None if a new store can begin there. Raises RelayError otherwise.
        """
        anywhere = self.upstream("")
        listed = await self._remote.list(anywhere, self._patience, "refs/heads/*")
        branches = {ref.removeprefix("refs/heads/") for ref in listed}
        if roster and roster.branch in branches:
            return await self.check(roster.branch, shallow=True)
        # The likeliest first: a product repo may have hundreds of branches beside the store's.
        for branch in sorted(branches, key=lambda name: ("mail" not in name, name != "main", name)):
            found = self._store.at(await self._download(branch, shallow=True))
            if found.version and (found.last_sound_roster or found.roster).branch == branch:
                check_is_store(found, anywhere)
                if roster:
                    raise RelayError(
                        "branch_in_use",
                        f"The store at {anywhere} is on the branch {branch!r}, not "
                        f"{roster.branch!r}. Join it with --remote-url alone, or name that branch.",
                    )
                return found.commit
        if branches and not roster:
            raise SyncError(
                "remote_not_a_store",
                f"No branch of {anywhere} has a .relay-version, so it is not a store.",
            )
        return None

    async def check(self, branch: str, *, shallow: bool = False) -> Oid | None:
        """Download the tip of `branch`, if there is one. Raises RelayError unless it is a store."""
        tip = await self._download(branch, shallow=shallow)
        if tip:
            check_is_store(self._store.at(tip), self.upstream(branch))
        return tip

    async def _download(self, branch: str, *, shallow: bool) -> Oid | None:
        store, tip = self._store, None
        for depth in _DEPTHS if shallow else [None]:
            with (
                fetches.namespace(store) as namespace,
                self._progress("Downloading mail", 100) as step,
            ):
                flow, shown = self._patience.begin(), 0

                def advance(percent: int, step: Callable[[], None] = step) -> None:
                    nonlocal shown
                    while shown < percent:
                        shown += 1
                        step()

                flow.on_percent = advance
                await self._remote.download(self.upstream(branch), flow, namespace, depth=depth)
                advance(100)
                store.reopen()
                tip = fetches.read_fetched(store, namespace).tip
            if not store.at(tip).version or store.at(tip).last_sound_roster:
                break
        return tip
