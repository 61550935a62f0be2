"""Every fault, by name. Each one breaks something, sees it take effect, and heals it."""

from collections.abc import Awaitable, Callable

from stress.faults import clone, disk, host, network, process, remote, root_files
from stress.faults.stage import Stage
from stress.git import HarnessError
from stress.remotes import Transport

Fault = Callable[[Stage], Awaitable[None]]

OF_A_MEMBER: dict[str, Fault] = {
    "kill": process.kill_at_random,
    "kill-steps": process.kill_at_each_step,
    "kill-take": process.kill_a_taker,
    "pause": process.pause,
    "full-disk": process.fill_disk,
    "local-lock": clone.leave_locks,
    "local-gc": clone.collect_clone,
    "repack": clone.provoke_repack,
    "skew": clone.skew_clock,
    "person": clone.meddle,
}
OF_THE_REMOTE: dict[str, Fault] = {
    "partition": network.partition,
    "delay": network.delay,
    "slow-link": network.throttle,
    "http-429": network.rate_limit,
    "http-503": network.unavailable,
    "lost-reply": remote.drop_reply,
    "decline": remote.decline,
    "no-custom-refs": remote.refuse_custom_refs,
    "no-deletions": remote.refuse_deletions,
    "size-limit": host.limit_size,
    "ref-limit": host.limit_refs,
    "decline-one": host.decline_one_message,
    "guard-branch": host.guard_the_branch,
    "broken-roster": root_files.break_roster,
    "no-roster": root_files.delete_roster,
    "no-version": root_files.delete_version,
    "remote-lock": remote.lock_branch,
    "remote-gc": remote.collect_remote,
    "rewind": remote.rewind,
}
"""One of these and one of a member's can be in force together."""
ALONE: dict[str, Fault] = {
    "truncate": clone.truncate_object,
    "other-team": root_files.point_at_another_team,
    "full-tmpfs": disk.fill_file_system,
}
"""These need a remote that works: to mend from, to tell apart, or to empty a clone into."""

LIMITS = ("no-custom-refs", "no-deletions", "size-limit", "ref-limit", "decline", "decline-one")
"""Those from which a clone may learn to do without parking, or to push less at once."""

FAULTS = OF_A_MEMBER | OF_THE_REMOTE | ALONE


def choose_faults(names: str, transport: Transport, members: int) -> tuple[str, ...]:
    """The faults meant by `all`, `none` or a list with commas. Raises `HarnessError`."""
    if names == "none":
        return ()
    possible = [name for name in FAULTS if transport.is_http or not name.startswith("http-")]
    if transport is Transport.PATH:
        possible.remove("slow-link")
    if members == 1:
        possible.remove("kill-take")
    chosen = possible if names == "all" else [name.strip() for name in names.split(",")]
    for name in chosen:
        if name not in possible:
            raise HarnessError(
                f"no fault {name!r} on {transport} for this team. Choose from {', '.join(possible)}"
            )
    if "full-tmpfs" in chosen and (obstacle := disk.obstacle()):
        if names != "all":
            raise HarnessError(f"the fault 'full-tmpfs' cannot run here: {obstacle}")
        chosen.remove("full-tmpfs")
    return tuple(chosen)
