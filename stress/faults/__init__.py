"""Every fault, by name. Each one breaks something, sees it take effect, and heals it."""

from collections.abc import Awaitable, Callable

from stress.faults import clone, network, process, remote
from stress.faults.stage import Stage
from stress.git import HarnessError
from stress.remotes import Transport

Fault = Callable[[Stage], Awaitable[None]]

OF_A_MEMBER: dict[str, Fault] = {
    "kill": process.kill_at_random,
    "kill-steps": process.kill_at_each_step,
    "pause": process.pause,
    "full-disk": process.fill_disk,
    "local-lock": clone.leave_locks,
    "local-gc": clone.collect_clone,
    "skew": clone.skew_clock,
    "person": clone.meddle,
}
OF_THE_REMOTE: dict[str, Fault] = {
    "partition": network.partition,
    "delay": network.delay,
    "http-429": network.rate_limit,
    "http-503": network.unavailable,
    "lost-reply": remote.drop_reply,
    "decline": remote.decline,
    "no-custom-refs": remote.refuse_custom_refs,
    "no-deletions": remote.refuse_deletions,
    "remote-lock": remote.lock_branch,
    "remote-gc": remote.collect_remote,
    "rewind": remote.rewind,
}
"""One of these and one of a member's can be in force together."""
ALONE: dict[str, Fault] = {"truncate": clone.truncate_object}
"""Beside a rewind or an outage, this could take away the only copy there is to mend from."""

FAULTS = OF_A_MEMBER | OF_THE_REMOTE | ALONE


def choose_faults(names: str, transport: Transport) -> tuple[str, ...]:
    """The faults meant by `all`, `none` or a list with commas. Raises `HarnessError`."""
    possible = [name for name in FAULTS if transport.is_http or not name.startswith("http-")]
    if names in ("all", "none"):
        return tuple(possible) if names == "all" else ()
    chosen = tuple(name.strip() for name in names.split(","))
    for name in chosen:
        if name not in possible:
            raise HarnessError(
                f"no fault {name!r} on {transport}. Choose from {', '.join(possible)}"
            )
    return chosen
