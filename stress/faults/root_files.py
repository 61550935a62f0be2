"""Mistakes in the files that say which team a store is for."""

import uuid

from stress.faults.stage import Stage
from stress.format import ELDER, create_store, message_files
from stress.git import BRANCH, git, read_tip
from stress.history import Request


async def break_roster(stage: Stage) -> None:
    """Someone pushes a `team.json` with a typo."""
    await _spoil(stage, "team.json", typo=True)


async def delete_roster(stage: Stage) -> None:
    """Someone pushes the deletion of `team.json`."""
    await _spoil(stage, "team.json")


async def delete_version(stage: Stage) -> None:
    """Someone pushes the deletion of `.relay-version`."""
    await _spoil(stage, ".relay-version")


async def _spoil(stage: Stage, name: str, *, typo: bool = False) -> None:
    """Just after a roster edit that the victim has not fetched, so that its own copy is stale."""
    remote = stage.cluster.remote
    await stage.perform(Request("roster", "", target=f"guest-{stage.label}"), stage.bystander())
    for _ in range(50):
        tip = read_tip(remote.bare)
        listing = (await remote.git("ls-tree", tip) or "").splitlines()
        rows = [row for row in listing if not row.endswith(f"\t{name}")]
        if typo:
            text = f"{await remote.git('cat-file', 'blob', f'{tip}:{name}')},\n"
            blob = await remote.git("hash-object", "-w", "--stdin", stdin=text.encode())
            rows.append(f"100644 blob {blob}\t{name}")
        tree = await remote.git("mktree", stdin="\n".join(rows).encode())
        commit = await remote.git("commit-tree", "-p", tip, "-m", "Tidy up", str(tree))
        if commit and await remote.git("update-ref", BRANCH, commit, tip) is not None:
            stage.cluster.history.planted.add(commit)
            stage.hit(name)
            break

    async def healed() -> bool:
        await stage.perform(stage.message())
        await stage.flushes()
        now = await remote.git("cat-file", "blob", f"{BRANCH}:{name}")
        return now is not None and not now.endswith(",")

    await stage.insist(f"{name} was not healed", healed)


async def point_at_another_team(stage: Stage) -> None:
    """A clone's remote is, for a while, that of another team whose roles have the same names."""
    victim, history = stage.victim, stage.cluster.history
    theirs = victim.store.parent / f"{stage.label}.git"
    message_id = str(uuid.UUID(int=stage.rng.getrandbits(128), version=4))
    mail = Request("send", ELDER, history.roles, (), "Not for this team", "Theirs")
    history.foreign.add(message_id)
    create_store(theirs, history.roles, more=message_files(mail, message_id))
    before = git(theirs, "for-each-ref")

    git(victim.store, "remote", "set-url", "origin", theirs)
    await stage.perform(Request("list", ""))
    await stage.command()
    if not await stage.try_to_deliver():
        stage.hit("refused")
    git(victim.store, "remote", "set-url", "origin", victim.link.url)

    await stage.insist("the clone did not return to its own remote", stage.flushes)
    crossed = git(theirs, "for-each-ref") != before
    stage.require(not crossed, "foreign", "we pushed to another team's remote")
