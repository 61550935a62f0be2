"""The demo's team: setting it up, having it talk and work, and checking the remote with git."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

from pibmo_relay.app.leases import Taken
from pibmo_relay.app.relay import open_relay
from pibmo_relay.install.store import install_store
from pibmo_relay.model.compose import Draft
from pibmo_relay.model.errors import RelayError, UnavailableError
from pibmo_relay.model.message import Message, decode, pointers
from pibmo_relay.model.roster import build_roster
from pibmo_relay.store.clone import Notify
from pibmo_relay.store.git import run_git
from pibmo_relay.sync.nursery import plain_nursery

ROLES = ("lead", "analyst", "builder", "reviewer")

_TOPICS = ("the parser", "the retry policy", "the release notes", "the flaky test", "the schema")
_PATIENCE = 120.0


async def set_up(root: Path, notify: Notify) -> None:
    """Make `remote.git` under `root`, and beside it a clone named for each role."""
    remote = root / "remote.git"
    remote.mkdir(parents=True)
    run_git(remote, "init", "--bare", "--initial-branch=main", "--object-format=sha1")
    workers = [{"role": role, "groups": ["workers"]} for role in ROLES[1:]]
    roster = build_roster({"members": [{"role": ROLES[0]}, *workers]})
    for role in ROLES:
        await install_store(root / role, roster=roster, remote_url=str(remote), notify=notify)


async def converse(root: Path, requests: int, notify: Notify) -> list[Message]:
    """Each member asks the next `requests` things, and answers the one before, all at once."""
    sent: list[Message] = []

    async def member(role: str, colleague: str) -> None:
        async with open_relay(root / role, role, on_notice=notify) as relay:
            for topic in islice(cycle(_TOPICS), requests):
                request = await relay.send(
                    to=colleague,
                    subject=f"Look at {topic}",
                    body=f"Could you check {topic} before I merge?",
                    type="request",
                )
                sent.append(request.message)
            unanswered = requests
            while unanswered:
                for item in (await relay.wait(timeout=_PATIENCE)).messages:
                    if item.message.type == "request":
                        sent.append((await relay.reply(item.message.id, body="Done.")).message)
                        unanswered -= 1
                    else:
                        await relay.read(item.message.id)
            await relay.flush()

    async with plain_nursery() as nursery:
        for role, colleague in zip(ROLES, (*ROLES[1:], ROLES[0]), strict=True):
            nursery.start_soon(member, role, colleague)
    return sent


async def drain(root: Path, notify: Notify, on_taken: Callable[[Taken], None]) -> list[Message]:
    """The lead posts tasks, and the others race to take them. Raises RelayError unless each is
    taken exactly once."""
    taken: list[str] = []
    async with open_relay(root / ROLES[0], ROLES[0], on_notice=notify) as lead:
        drafts = [
            Draft(to="@workers", subject=f"Mend {topic}", body="Whoever is free.", any=True)
            for topic in _TOPICS
        ]
        tasks = (await lead.send_batch(drafts)).ids

        async def worker(role: str) -> None:
            async with open_relay(root / role, role, on_notice=notify) as relay:
                with suppress(UnavailableError):
                    while task := await relay.take(show=on_taken):
                        taken.append(task.id)
                        await relay.reply(task.id, body="Mended.")
                await relay.flush()

        async with plain_nursery() as nursery:
            for role in ROLES[1:]:
                nursery.start_soon(worker, role)
        if sorted(taken) != sorted(tasks) or (await lead.status()).unanswered:
            raise RelayError(
                "demo_failed",
                f"{len(tasks)} tasks were taken {len(taken)} times, or not all were answered. "
                f"The repositories are in {root}.",
            )
        return [message for task in tasks for message in await lead.thread(task, offline=True)]


def check(root: Path, sent: Sequence[Message]) -> None:
    """Raise RelayError unless a fresh clone holds exactly `sent`, with every pointer."""
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        clone = Path(scratch)
        run_git(root, "-c", "core.autocrlf=false", "clone", "--quiet", "remote.git", scratch)
        found = [(decode(path.read_text()), path.parent.parent) for path in clone.rglob("*.md")]
        whole = [m for m, base in found if all((base / p.path).exists() for p in pointers(m, 0))]
    if len(found) != len(sent) or set(whole) != set(sent):
        raise RelayError(
            "demo_failed",
            f"{len(sent)} messages were sent, and the remote has {len(found)}, of which "
            f"{len(set(whole) & set(sent))} are whole. The repositories are in {root}.",
        )
