"""Running every check, making the repairs, and checking again."""

from collections.abc import Callable, Iterable

from pibmo_relay.doctor.clone import check_clone, check_git
from pibmo_relay.doctor.files import check_files
from pibmo_relay.doctor.findings import CHECKS, FIX, Diagnosis, Finding
from pibmo_relay.doctor.history import Original, check_history, originals
from pibmo_relay.mailbox.views import Mailbox
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.store.fetches import forget_abandoned
from pibmo_relay.sync.replica import Replica

# For each of `git fsck` and `git log`, which read all of history.
_HISTORY_TIMEOUT = 600.0


async def examine(replica: Replica, mailbox: Mailbox, *, fix: bool, offline: bool) -> Diagnosis:
    store = replica.store
    first: dict[Entry, Original] = {}

    async def attempt(check: str, look: Callable[[], Iterable[Finding]]) -> list[Finding]:
        try:
            return await replica.call(lambda: list(look()))
        except RelayError as error:
            return [Finding(check, f"This could not be checked. {error}", "See to that first.")]

    async def check_objects() -> list[Finding]:
        return await attempt("git", lambda: check_git(store, _HISTORY_TIMEOUT))

    def read_history() -> Iterable[Finding]:
        first.update(originals(store, _HISTORY_TIMEOUT))
        return ()

    async def check_store() -> list[Finding]:
        return [
            *await attempt("history", lambda: check_history(store.snapshot(), first)),
            *await attempt("files", lambda: _check_mail(mailbox)),
            *await attempt("checkout", lambda: check_clone(mailbox)),
        ]

    damage = lasting = await check_objects()
    if fix and damage:
        await replica.call(lambda: forget_abandoned(store, older_than=60))
        await replica.repair()
        lasting = await check_objects()
    if not offline and (failure := await replica.fetch(replica.policy.timeout)):
        remedy = (
            "Make `git fetch` work in the store, or run `pibmo-relay-install --remote-url URL`."
        )
        lasting = [*lasting, Finding("remote", failure, remedy)]
    lasting = lasting + await attempt("history", read_history)
    found = await check_store()
    checks = tuple(check for check in CHECKS if not (offline and check == "remote"))
    if not fix:
        return Diagnosis(lasting + found, [], checks)

    await replica.commit(lambda tx: tx.apply(f.repair for f in found if f.repair))
    if any(finding.check == "index" for finding in found):
        await replica.call(replica.index.discard)
    reachable = not offline and not any(finding.check == "remote" for finding in lasting)
    if reachable and (reason := (await replica.deliver(None)).reason):
        lasting.append(Finding("remote", reason, "Make `git push` work in the store."))
    remaining = lasting + await check_store()
    unfixed = set(remaining)
    fixed = [finding for finding in damage + found if finding not in unfixed]
    return Diagnosis(remaining, fixed, checks)


def _check_mail(mailbox: Mailbox) -> Iterable[Finding]:
    snapshot, indexed = mailbox.index.query(lambda q: (q.snapshot, q.ids()))
    readable: set[str] = set()
    yield from check_files(snapshot, readable)
    if indexed != readable:
        yield Finding("index", "The index disagrees with the store.", FIX)
