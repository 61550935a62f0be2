"""Faults between members and the remote."""

import math
from http import HTTPStatus

import trio

from stress.faults.remote import hook
from stress.faults.stage import Stage
from stress.history import Request
from stress.remotes import Transport

_SLOW = 0.15
_RATE = 60_000


async def partition(stage: Stage) -> None:
    """Cut half of the clones off: connections are reset or go silent, or a path is unmounted."""
    link = stage.victim.link
    if stage.cluster.remote.transport is Transport.PATH:
        mount = trio.Path(link.url)
        away = await mount.rename(mount.with_suffix(".away"))
        if not await stage.try_to_deliver():
            stage.hit("unmounted")
        await stage.linger()
        await away.rename(mount)
        return
    before = link.disturbed
    link.outage = outage = "silence" if stage.rng.random() < 0.5 else "reset"
    link.cut()
    await stage.try_to_deliver()
    link.outage = None
    stage.hit(outage, link.disturbed - before)


async def delay(stage: Stage) -> None:
    """Lengthen the round trip for half of the clones. On a path, slow every push down."""
    link = stage.victim.link
    if stage.cluster.remote.transport is Transport.PATH:
        async with hook(stage, "pre-receive", f"hit; sleep {_SLOW}"):
            await stage.perform(stage.message())
        return
    before = link.connections
    link.round_trip += _SLOW
    await stage.perform(stage.message())
    link.round_trip = max(0, link.round_trip - _SLOW)
    stage.hit(f"{_SLOW} s more", link.connections - before)


async def throttle(stage: Stage) -> None:
    """Slow half of the clones' link down until one message takes longer than a read may wait."""
    link, sender = stage.victim.link, stage.bystander()
    before, link.rate = link.throttled, _RATE

    async def caught_up() -> bool:
        return (await stage.perform(Request("list", ""))).fresh

    await stage.perform(stage.large_message(4 * _RATE), sender)
    await stage.insist("an upload that was moving never ended", lambda: stage.flushes(sender))
    # Half of the clones share this link, each wants the message, and the workload adds others.
    await stage.insist("a download that was moving never ended", caught_up, tries=20)
    link.rate = math.inf
    stage.hit(f"{link.throttled - before} bytes", link.throttled > before)


async def rate_limit(stage: Stage) -> None:
    """Answer every new connection with HTTP 429."""
    await _answer_with(stage, HTTPStatus.TOO_MANY_REQUESTS)


async def unavailable(stage: Stage) -> None:
    """Answer every new connection with HTTP 503."""
    await _answer_with(stage, HTTPStatus.SERVICE_UNAVAILABLE)


async def _answer_with(stage: Stage, status: HTTPStatus) -> None:
    links = stage.cluster.remote.links
    before = sum(link.disturbed for link in links)
    for link in links:
        link.outage = status
    await stage.try_to_deliver()
    for link in links:
        link.outage = None
    stage.hit(status.phrase, sum(link.disturbed for link in links) - before)
