"""What this clone knows of its own claims, in `.git/relay/leases/`. None of it is pushed.

`<nonce>.<deadline>.claim` is locked while its caller waits for the verdict. `<nonce>.held` says
that the caller was told of the grant. `<role>.active` is touched when a holder does something,
and holds the length in seconds of its shortest lease.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pibmo_relay.store.files import read_text, write_atomically
from pibmo_relay.store.locks import FileLock
lazy from pibmo_relay.model.leases import MAX_GENERATION, Claim, Lease, decode_leases, encode_leases
lazy from pibmo_relay.store.clone import Store

# A push that was given up may land long after, so its nonce outlives any lease that it could get.
_CLAIM_KEPT = 2 * 86400


@contextmanager
def claiming(store: Store, claim: Claim) -> Iterator[None]:
    """Store a claim's nonce, for a block that must `hold` a grant or `forget` the claim.

    If it does neither, or the process dies, this clone releases whatever the claim was granted.
    """
    _folder(store).mkdir(exist_ok=True)
    with FileLock(_claim_file(store, claim.nonce, claim.deadline)).held(store.patience):
        yield


def forget(store: Store, claim: Claim) -> None:
    _claim_file(store, claim.nonce, claim.deadline).unlink(missing_ok=True)


def hold(store: Store, lease: Lease) -> None:
    write_atomically(_folder(store) / f"{lease.nonce}.held", encode_leases([lease]))
    _note_length(store, lease.holder)


def drop(store: Store, lease: Lease) -> bool:
    """Stop counting a lease as held here. Of several callers at once, only one gets True."""
    try:
        (_folder(store) / f"{lease.nonce}.held").unlink()
    except FileNotFoundError:
        return False
    for name in _names(store, (".rival", ".expired")):
        if name.startswith(lease.nonce):
            (_folder(store) / name).unlink(missing_ok=True)
    _note_length(store, lease.holder)
    return True


def note_rival(store: Store, lease: Lease, rival: Lease) -> None:
    """Remember who took a lease over, since that lease may be gone before the loser asks."""
    with suppress(OSError):
        write_atomically(_folder(store) / f"{lease.nonce}.rival", encode_leases([rival]))


def rival(store: Store, lease: Lease) -> Lease | None:
    text = read_text(_folder(store) / f"{lease.nonce}.rival")
    return next(iter(decode_leases(text.encode())), None)


def note_expiry(store: Store, lease: Lease) -> bool:
    """Whether this expiry is news. A lease that is renewed afterwards can expire again."""
    name = f"{lease.nonce}.{int(lease.until.timestamp())}.expired"
    try:
        (_folder(store) / name).touch(exist_ok=False)
    except OSError:
        return False
    return True


def abandon(store: Store, lease: Lease) -> None:
    """Have this clone release a lease with its next push."""
    # In this order, since `abandoned` removes the claim of a lease that is still held.
    drop(store, lease)
    _folder(store).mkdir(exist_ok=True)
    _claim_file(store, lease.nonce, lease.until).touch()


def held(store: Store) -> list[Lease]:
    """The leases that callers here were told of, as they were granted."""
    files = (_folder(store) / name for name in _names(store, ".held"))
    return [lease for file in files for lease in decode_leases(read_text(file).encode())]


def held_nonces(store: Store) -> set[str]:
    return {name.partition(".")[0] for name in _names(store, ".held")}


def has_claims(store: Store) -> bool:
    """Whether any claim is under way here, or ended with no verdict."""
    return bool(_names(store, ".claim"))


def abandoned(store: Store, leases: Sequence[Lease], now: datetime) -> set[str]:
    """The nonces of those `leases` that were claimed here by a caller who never heard of them."""
    granted = {lease.nonce: lease.generation for lease in leases}
    # After a rewind, a claim that is still parked can be granted again, as another generation.
    found = {
        told.nonce
        for told in (held(store) if granted else ())
        if granted.get(told.nonce, told.generation) != told.generation
    }
    for name in _names(store, ".claim"):
        nonce, _, deadline = name.removesuffix(".claim").partition(".")
        lock = FileLock(_folder(store) / name)
        if nonce not in granted:
            if not deadline.isdecimal() or int(deadline) + _CLAIM_KEPT < now.timestamp():
                lock.path.unlink(missing_ok=True)
        elif lock.try_acquire():
            lock.release()
            if (_folder(store) / f"{nonce}.held").exists():
                lock.path.unlink(missing_ok=True)
            else:
                found.add(nonce)
    return found


def note_activity(store: Store, role: str) -> None:
    """Record that `role` is at work, if it has held a lease here."""
    if (_folder(store) / f"{role}.active").exists():
        store.touch(f"leases/{role}.active")


def last_activity(store: Store, role: str) -> datetime | None:
    try:
        return datetime.fromtimestamp((_folder(store) / f"{role}.active").stat().st_mtime, UTC)
    except FileNotFoundError:
        return None


def highest_seen(store: Store) -> int:
    return parse_generation(read_text(_folder(store) / "highest"))


def note_generation(store: Store, generation: int) -> None:
    if generation > highest_seen(store):
        with suppress(OSError):  # A full disk must not fail a fetch; the next one tries again.
            write_atomically(_folder(store) / "highest", b"%d\n" % generation)


def parse_generation(text: str) -> int:
    """0 for anything that is not a generation with room above it."""
    number = int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else 0
    return number if number <= MAX_GENERATION >> 1 else 0


def _note_length(store: Store, role: str) -> None:
    shortest = min((lease.seconds for lease in held(store) if lease.holder == role), default="")
    with suppress(OSError):  # Without it, the lease only lasts no longer than was asked.
        write_atomically(_folder(store) / f"{role}.active", str(shortest).encode())
        store.touch(f"leases/{role}.active")


def _folder(store: Store) -> Path:
    return store.state_dir / "leases"


def _claim_file(store: Store, nonce: str, deadline: datetime) -> Path:
    return _folder(store) / f"{nonce}.{int(deadline.timestamp())}.claim"


def _names(store: Store, suffix: str | tuple[str, ...]) -> list[str]:
    try:
        return sorted(name for name in os.listdir(_folder(store)) if name.endswith(suffix))
    except FileNotFoundError:
        return []
