"""What git's client does, over a link that can be slow, cut or lossy.

A clone borrows the server's objects through git's alternates, so a fetch only has to write refs.
Failures are given in git's own words, which the engine's real classifier then reads.
"""

import math
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random

import pygit2
import trio
from pygit2 import Oid

from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import failure, rejection
from pibmo_relay.sync.transport import Flow, PushReport, Update
from stress.simulator.remote import Objects, Reply, Server, size_of

REFUSED = "fatal: unable to connect to host: Connection refused"
BUSY = "fatal: unable to access the remote: The requested URL returned error: 503"
HUNG_UP = "fatal: the remote end hung up unexpectedly"
SILENCE = "silence"

_ACTION = "The call to the remote"
_LATEST = 45.0
_MOST_PACK_FILES = 48


@dataclass
class Link:
    """One clone's transport. `in_flight` holds pushes, which outlive the process that sent them."""

    server: Server
    clone: Path
    rng: Random
    in_flight: trio.Nursery
    hits: Counter[str] = field(default_factory=Counter)
    round_trip: float = 0.05
    bytes_a_second: float = math.inf
    outage: str | None = None
    """What git says while the link is down, or SILENCE."""
    chances: dict[str, float] = field(default_factory=dict)
    """Of a `lost-request`, a `lost-reply` and a `late-push`."""
    losses: Sequence[str] = (HUNG_UP, HUNG_UP, SILENCE)
    """How a lost request or reply can show."""
    _downloaded: int = 0

    def __post_init__(self) -> None:
        self._objects = f"{self.clone}/.git/objects"
        self._odb = pygit2.Repository(str(self.clone)).odb

    async def list_refs(
        self, upstream: Upstream, patterns: Sequence[str], flow: Flow
    ) -> dict[str, Oid]:
        refs = await self._connect(flow)
        return {ref: oid for ref, oid in refs.items() if any(fnmatchcase(ref, p) for p in patterns)}

    async def fetch(
        self, upstream: Upstream, refspecs: Sequence[str], flow: Flow, *, depth: int | None = None
    ) -> None:
        refs = await self._connect(flow)
        targets: dict[str, Oid] = {}
        for source, target in (refspec.removeprefix("+").split(":") for refspec in refspecs):
            if source.endswith("*"):
                names = (ref for ref in refs if ref.startswith(source[:-1]))
                targets |= {target[:-1] + ref.removeprefix(source[:-1]): refs[ref] for ref in names}
            elif source in refs:
                targets[target] = refs[source]
            else:
                return
        received = self.server.received
        await self._transfer(received - self._downloaded, flow, download=True)
        await self._travel("lost-reply")
        self._downloaded = received
        if depth:
            self.cut_history([*targets.values()], depth)
        for name, oid in targets.items():
            path = f"{self.clone}/.git/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:  # noqa: ASYNC230 - A thread would spoil the seed.
                file.write(f"{oid}\n".encode())

    async def push(
        self, upstream: Upstream, updates: Sequence[Update], flow: Flow, *, atomic: bool
    ) -> PushReport:
        refs = await self._connect(flow)
        moving = [u for u in updates if u.new is None or u.new != refs.get(u.ref)]
        stale = [u.ref for u in moving if (u.new or u.old) and u.old != refs.get(u.ref)]
        verdicts, said = dict.fromkeys(stale, "[rejected] (stale info)"), ""
        sent = [u._replace(old=refs.get(u.ref)) for u in moving if u.ref not in stale]
        if sent and not (atomic and stale):
            rejected, said = await self._send(sent, flow, atomic)
            verdicts |= {ref: f"[remote rejected] ({why})" for ref, why in rejected.items()}
        if atomic and verdicts:
            cause = min(verdicts.values(), key=lambda verdict: "atomic" in verdict)
            verdicts = {update.ref: cause for update in updates}
        return PushReport({r: rejection(_ACTION, why, said) for r, why in verdicts.items()}, refs)

    async def reset(self) -> None:
        """No connection is kept between calls."""

    def cut_history(self, tips: Sequence[Oid], depth: int) -> None:
        """Make the clone shallow, with `depth` commits behind each of `tips`."""
        lines = (self.server.ancestors(tip, depth + 1) for tip in tips)
        ends = "".join(f"{line[-2]}\n" for line in lines if len(line) > depth)
        shallow = self.clone / ".git" / "shallow"
        shallow.write_text(ends)
        if not ends:
            shallow.unlink()

    def unpack(self) -> None:
        """In place of a repack: once packs are many, keep only what the server lacks, loose."""
        names = os.listdir(f"{self._objects}/pack")
        if len(names) > _MOST_PACK_FILES:
            packs, loose = pygit2.Odb(), pygit2.Odb()
            packs.add_backend(pygit2.OdbBackendPack(self._objects), 1)
            loose.add_backend(pygit2.OdbBackendLoose(self._objects, 1, False), 1)
            for oid in packs:
                if oid.raw not in self.server.stored:
                    loose.write(*packs.read(oid))
            shutil.rmtree(f"{self._objects}/pack")
            os.mkdir(f"{self._objects}/pack")
            self._odb = pygit2.Odb(self._objects)

    async def _connect(self, flow: Flow) -> dict[str, Oid]:
        await self._travel("lost-request")
        refs = self.server.advertise()
        await self._travel()
        flow.heard()
        return refs

    async def _send(self, updates: Sequence[Update], flow: Flow, atomic: bool) -> Reply:
        objects = self.server.lacks(self._odb, updates)
        await self._transfer(size_of(objects), flow)
        await self._break("lost-request")
        answer, answers = trio.open_memory_channel[Reply](1)
        self.in_flight.start_soon(self._arrive, updates, objects, atomic, answer)
        reply = await answers.receive()
        await self._travel("lost-reply")
        flow.heard()
        return reply

    async def _arrive(
        self,
        updates: Sequence[Update],
        objects: Objects,
        atomic: bool,
        answer: trio.MemorySendChannel[Reply],
    ) -> None:
        late = self._strikes("late-push")
        await trio.sleep(self.rng.uniform(0, _LATEST) if late else self._one_way())
        answer.send_nowait(self.server.receive(updates, objects, atomic=atomic))

    async def _transfer(self, size: int, flow: Flow, *, download: bool = False) -> None:
        while size > self.bytes_a_second:
            self.hits["slow-link"] += 1
            size -= (part := int(self.bytes_a_second))
            await trio.sleep(1)
            flow.heard(part if download else 0)

    async def _travel(self, loss: str = "") -> None:
        await trio.sleep(self._one_way())
        await self._break(loss)

    async def _break(self, loss: str) -> None:
        """Fail or hang, if the link is down or `loss` strikes."""
        if outage := self.outage:
            self.hits["host-busy" if outage == BUSY else "partition"] += 1
        elif self._strikes(loss):
            outage = self.rng.choice(self.losses)
        if outage == SILENCE:
            await trio.sleep_forever()
        if outage:
            raise failure(_ACTION, outage)

    def _strikes(self, mishap: str) -> bool:
        struck = mishap in self.chances and self.rng.random() < self.chances[mishap]
        if struck:
            self.hits[mishap] += 1
        return struck

    def _one_way(self) -> float:
        return self.round_trip / 2 * self.rng.lognormvariate(0, 0.5)


def make_clone(server: Server, path: Path, settings: str = "") -> None:
    """An empty repository whose remote is `server`, and whose config ends with `settings`."""
    files = {
        "HEAD": "ref: refs/heads/main\n",
        "config": "[core]\nlogAllRefUpdates = false\n"
        f'[remote "origin"]\nurl = simulated:mail\n{settings}',
        "objects/info/alternates": f"{server.bare}/objects\n",
    }
    for folder in ("objects/info", "objects/pack", "refs/heads", "refs/remotes/origin"):
        (path / ".git" / folder).mkdir(parents=True)
    for name, text in files.items():
        (path / ".git" / name).write_text(text)
