"""The simulator's faults. Each is in force for a block, and more than one can be at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from random import Random

import pygit2
from pygit2.enums import FileMode

from pibmo_relay.store.files import read_text
from pibmo_relay.store.refs import BASE
from pibmo_relay.sync.transport import Update
from stress.git import BRANCH, REWOUND
from stress.history import History, Rewind
from stress.simulator.machine import Machine, true_time
from stress.simulator.network import BUSY, REFUSED, SILENCE
from stress.simulator.remote import Hook, Server

_LABEL = re.compile(rb"\n---\nop(\d+) ")


@dataclass(frozen=True)
class Target:
    """What one fault may strike. `number` is that of the operation that comes next."""

    server: Server
    machines: Sequence[Machine]
    history: History
    hits: Counter[str]
    rng: Random
    number: int

    def victims(self) -> list[Machine]:
        """One machine, half of them or all."""
        total = len(self.machines)
        return self.rng.sample(self.machines, self.rng.choice((1, (total + 1) // 2, total)))


@contextmanager
def _setting(things: Sequence[object], name: str, value: object) -> Iterator[None]:
    before = [getattr(thing, name) for thing in things]
    for thing in things:
        setattr(thing, name, value)
    yield
    for thing, old in zip(things, before, strict=True):
        setattr(thing, name, old)


def _machines(name: str, values: Sequence[object], target: Target) -> AbstractContextManager[None]:
    return _setting(target.victims(), name, target.rng.choice(values))


def _links(name: str, values: Sequence[object], target: Target) -> AbstractContextManager[None]:
    return _setting([machine.link for machine in target.victims()], name, target.rng.choice(values))


@contextmanager
def _mishap(name: str, target: Target) -> Iterator[None]:
    victims, chance = target.victims(), target.rng.choice((0.05, 0.2, 0.5))
    for machine in victims:
        machine.link.chances[name] = chance
    yield
    for machine in victims:
        del machine.link.chances[name]


def _skew(target: Target) -> AbstractContextManager[None]:
    seconds = target.rng.choice((3, 90, 90, 13 * 3600, 11 * 365 * 86400))
    target.hits["skew"] += 1
    skew = timedelta(seconds=seconds * target.rng.choice((1, -1)))
    return _setting([target.rng.choice(target.machines).clock], "skew", skew)


@contextmanager
def _hook(
    target: Target, hooks: list[Hook], name: str, declines: Callable[[Sequence[Update]], object]
) -> Iterator[None]:
    def hook(updates: Sequence[Update]) -> str | None:
        if not declines(updates):
            return None
        target.hits[name] += 1
        return "This push breaks a rule of the host's."

    hooks.append(hook)
    yield
    hooks.remove(hook)


def _decline(target: Target) -> AbstractContextManager[None]:
    share = target.rng.choice((0.3, 1))
    return _hook(
        target, target.server.pre_receive, "decline", lambda _: target.rng.random() < share
    )


def _limit_refs(target: Target) -> AbstractContextManager[None]:
    most = target.rng.choice((1, 2))
    return _hook(target, target.server.pre_receive, "ref-limit", lambda refs: len(refs) > most)


def _refuse_custom_refs(target: Target) -> AbstractContextManager[None]:
    return _hook(target, target.server.update, "no-custom-refs", lambda one: one[0].ref != BRANCH)


def _refuse_deletions(target: Target) -> AbstractContextManager[None]:
    return _hook(target, target.server.update, "no-deletions", lambda one: not one[0].new)


def _scan(name: str, prefix: str, target: Target) -> AbstractContextManager[None]:
    """A scanner declines every fifth new message, on the refs that begin with `prefix`."""

    def finds(updates: Sequence[Update]) -> bool:
        commits = (u.new for u in updates if u.new and u.ref.startswith(prefix))
        files = (data for commit in commits for data in target.server.new_files(commit))
        numbers = (int(found[1]) for found in map(_LABEL.search, files) if found)
        return any(number >= target.number and number % 5 == 0 for number in numbers)

    return _hook(target, target.server.pre_receive, name, finds)


def _limit_size(target: Target) -> AbstractContextManager[None]:
    target.hits["size-limit"] += 1
    return _setting([target.server], "max_bytes", target.rng.choice((15_000, 50_000)))


def _lock_branch(target: Target) -> AbstractContextManager[None]:
    target.hits["remote-lock"] += 1
    return _setting([target.server], "locked", {BRANCH})


@contextmanager
def _rewind(target: Target) -> Iterator[None]:
    server, tip = target.server, target.server.refs[BRANCH]
    if earlier := server.ancestors(tip, target.rng.choice((2, 10, 60)))[1:]:
        server.refs |= {f"{REWOUND}/{tip}": tip, BRANCH: target.rng.choice(earlier)}
        target.history.rewinds.append(Rewind(target.history.now(), str(tip)))
        target.hits["rewind"] += 1
    yield


@contextmanager
def _spoil(name: str, path: str, content: bytes | None, target: Target) -> Iterator[None]:
    """Someone pushes a commit that breaks or deletes a file at the root."""
    repo, tip = target.server.repo, target.server.refs[BRANCH]
    tree = repo.TreeBuilder(repo[tip].peel(pygit2.Tree))
    if tree.get(path) is not None:
        tree.remove(path)
        if content:
            tree.insert(path, repo.create_blob(content), FileMode.BLOB)
        person = pygit2.Signature(
            "Stress", "stress@example.invalid", int(true_time().timestamp()), 0
        )
        commit = repo.create_commit(None, person, person, "Tidy up\n", tree.write(), [tip])
        target.server.refs[BRANCH] = commit
        target.history.planted.add(str(commit))
        target.hits[name] += 1
    yield


@contextmanager
def _reboot(target: Target) -> Iterator[None]:
    for machine in target.victims():
        machine.reboot()
        target.hits["reboot"] += 1
    yield


@contextmanager
def _make_shallow(target: Target) -> Iterator[None]:
    """A clone is left as one that has only just joined: with no history behind the tip it saw."""
    machine = target.rng.choice(target.machines)
    base = read_text(machine.store / ".git" / BASE)
    if base and base in target.server.repo and base not in target.history.planted:
        machine.reboot()
        machine.link.cut_history([pygit2.Oid(hex=base)], 1)
        target.hits["shallow"] += 1
    yield


FAULTS: dict[str, Callable[[Target], AbstractContextManager[None]]] = {
    "crash": partial(_machines, "crash_chance", (0.003, 0.01, 0.03)),
    "reboot": _reboot,
    "shallow": _make_shallow,
    "pause": partial(_machines, "pause_chance", (0.05, 0.3)),
    "skew": _skew,
    "partition": partial(_links, "outage", (REFUSED, REFUSED, SILENCE)),
    "host-busy": partial(_links, "outage", (BUSY,)),
    "slow-link": partial(_links, "bytes_a_second", (4_000, 20_000)),
    "lost-request": partial(_mishap, "lost-request"),
    "lost-reply": partial(_mishap, "lost-reply"),
    "late-push": partial(_mishap, "late-push"),
    "decline": _decline,
    "decline-one": partial(_scan, "decline-one", "refs/"),
    "guard-branch": partial(_scan, "guard-branch", BRANCH),
    "no-custom-refs": _refuse_custom_refs,
    "no-deletions": _refuse_deletions,
    "ref-limit": _limit_refs,
    "size-limit": _limit_size,
    "remote-lock": _lock_branch,
    "rewind": _rewind,
    "broken-roster": partial(_spoil, "broken-roster", "team.json", b'{"members": [,]}\n'),
    "no-roster": partial(_spoil, "no-roster", "team.json", None),
    "no-version": partial(_spoil, "no-version", ".relay-version", None),
}
WEIGHTS = dict.fromkeys(FAULTS, 1) | {"crash": 6, "partition": 3, "lost-reply": 3, "rewind": 3}
