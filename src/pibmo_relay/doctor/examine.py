"""Running every check, making the repairs, and checking again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from pibmo_relay.doctor.clone import check_clone, check_git
from pibmo_relay.doctor.files import Survey, check_files
from pibmo_relay.doctor.findings import CHECKS, FIX, Diagnosis, Finding
from pibmo_relay.doctor.history import Original, check_history, originals
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import Entry
from pibmo_relay.store.fetches import forget_abandoned
from pibmo_relay.store.files import read_text, write_atomically
from pibmo_relay.store.index import Index
from pibmo_relay.sync.replica import Replica

# For each of `git fsck` and `git log`, which may read all of history.
_HISTORY_TIMEOUT = 600.0
_RECENT_COMMITS = 200


async def examine(
    replica: Replica,
    check_setup: Callable[[], Iterable[Finding]],
    *,
    fix: bool,
    offline: bool,
    history: bool,
) -> Diagnosis:
    """`check_setup` looks at what lies outside the store: who the session is, and its hooks."""
    store = replica.store
    first: dict[Entry, Original] = {}
    restore = "Run `pibmo-relay doctor --history --fix`." if history else FIX

    async def attempt(check: str, look: Callable[[], Iterable[Finding]]) -> list[Finding]:
        try:
            return await replica.call(lambda: list(look()))
        except RelayError as error:
            return [Finding(check, f"This could not be checked. {error}", "See to that first.")]

    async def check_objects() -> list[Finding]:
        return await attempt("git", lambda: check_git(store, _HISTORY_TIMEOUT, history=history))

    def read_history() -> Iterable[Finding]:
        first.update(originals(store, _HISTORY_TIMEOUT, None if history else _RECENT_COMMITS))
        return ()

    async def check_store() -> list[Finding]:
        return [
            *await attempt("history", lambda: check_history(store.snapshot(), first, restore)),
            *await attempt("files", lambda: _check_mail(replica.index, afresh=history)),
            *await attempt("checkout", lambda: check_clone(store, fix=fix)),
            *await attempt("identity", check_setup),
        ]

    damage = lasting = await check_objects()
    if fix and damage:
        await replica.call(lambda: forget_abandoned(store, older_than=60))
        await replica.repair()
        lasting = await check_objects()
    if not offline:
        lasting = lasting + await _fetch(replica, history=history)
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


async def _fetch(replica: Replica, *, history: bool) -> list[Finding]:
    failure = await replica.fetch(replica.policy.timeout)
    if history and not failure:
        failure = await replica.deepen()
    remedy = "Make `git fetch` work in the store, or run `pibmo-relay-install --remote-url URL`."
    return [Finding("remote", failure, remedy)] if failure else []


def _check_mail(index: Index, *, afresh: bool) -> Iterator[Finding]:
    memory = index.store.state_dir / "sound-volumes"
    survey = Survey(set() if afresh else set(read_text(memory).split()))
    snapshot = index.query(lambda q: q.snapshot)
    yield from check_files(snapshot, survey)
    # The local ref may have moved meanwhile, and then the two cannot be compared.
    if index.query(lambda q: q.snapshot.tree == snapshot.tree and not q.mirrors(survey.readable)):
        yield Finding("index", "The index disagrees with the store.", FIX)
    else:
        with suppress(OSError):
            write_atomically(memory, "\n".join(sorted(survey.sound)).encode())
