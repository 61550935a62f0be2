"""Rules that hosts have, which a team must be able to live with for good."""

from dataclasses import replace

import trio

from stress.faults.remote import hook
from stress.faults.stage import Stage
from stress.git import BRANCH
from stress.history import Request

_MAX_PUSH = 400_000


async def limit_size(stage: Stage) -> None:
    """The host takes no push over a size, and a queue has built up that is twice as large."""
    remote, queued = stage.cluster.remote, []

    async def queue() -> None:
        message = replace(stage.large_message(_MAX_PUSH // 2), offline=True)
        queued.append((await stage.perform(message)).delivery == "queued")

    await remote.git("config", "receive.maxInputSize", str(_MAX_PUSH))
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(queue)
    await stage.insist("a queue over the size limit never drained", stage.flushes)
    await remote.git("config", "--unset", "receive.maxInputSize")
    stage.hit(f"{sum(queued)} messages of half the limit", sum(queued) > 2)


async def limit_refs(stage: Stage) -> None:
    """The host takes two refs in a push, or if that stops nobody, one. Everyone sends at once."""
    for most in (2, 1):
        said = f"echo 'Pushes can not update more than {most} branches or tags.' >&2"
        script = f'if [ "$(wc -l)" -gt {most} ]; then hit; {said}; exit 1; fi'
        async with hook(stage, "pre-receive", script):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stage.command, stage.losing_a_race())
                for member in stage.cluster.members[:8]:
                    nursery.start_soon(stage.perform, stage.message(), member)
            await stage.insist("nothing landed under a limit on refs", stage.flushes)
        if stage.hits:
            return


async def decline_one_message(stage: Stage) -> None:
    """A scanner declines every push that holds one message."""
    await _scan(stage, "*")


async def guard_the_branch(stage: Stage) -> None:
    """The same, but it scans only branches, so the message can be parked and reach others."""
    await _scan(stage, "refs/heads/*")


async def _scan(stage: Stage, refs: str) -> None:
    """Other mail must get past it. Then it is purged, or else the host relents."""
    word, remote = f"FORBIDDEN-{stage.label}-", stage.cluster.remote
    script = f"""while read old new ref; do
        case $new in *[!0]*) ;; *) continue ;; esac
        case $ref in {refs}) ;; *) continue ;; esac
        if git rev-list --objects --no-object-names $new --not {BRANCH} |
            git cat-file --batch | grep -qa {word}
        then hit; echo 'Push protection: a secret was found.' >&2; exit 1; fi
    done"""

    async def other_mail_lands() -> bool:
        return (await stage.perform(stage.message())).delivery == "pushed"

    async with hook(stage, "pre-receive", script):
        message = stage.message()
        message = replace(message, body=f"{message.body} {word}")
        sent = await stage.command(stage.losing_a_race(), message)
        await stage.insist("one declined message held up other mail", other_mail_lands)
        if (bystander := stage.bystander()) is not stage.victim:
            spread = "one declined message failed another clone's flush"
            await stage.insist(spread, lambda: stage.flushes(bystander))
        if sent.id and stage.rng.random() < 0.5:
            purge = await stage.perform(Request("purge", "", target=sent.id))
            parked = await remote.git("for-each-ref", "--format=%(objectname)", "refs/relay")
            left = parked and await remote.git("grep", "-l", word, *parked.split())
            stage.require(purge.warned or not left, "leaked", f"purged, and still parked: {left}")
            await stage.insist("a purge did not free the queue", stage.flushes)
    await stage.perform(Request("flush", ""))
