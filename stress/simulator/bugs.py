"""Bugs to plant in the real engine, which show that the simulator and the checker find bugs."""

from typing import NamedTuple


class Edit(NamedTuple):
    """`old` is in the module at `path` exactly once."""

    path: str
    old: str
    new: str


class Bug(NamedTuple):
    """`options` say where to look: they narrow the simulator's plans, and name no seed."""

    name: str
    options: str
    edits: tuple[Edit, ...]


def _bug(name: str, options: str, *edits: tuple[str, str, str]) -> Bug:
    return Bug(name, options, tuple(Edit(*edit) for edit in edits))


BUGS = (
    _bug(
        "skipped-compare",
        "--faults none",
        (
            "sync/pushing.py",
            "push.commit, push.parent)",
            "push.commit, (await self.remote.list_refs(upstream, self.patience)).tip)",
        ),
    ),
    _bug(
        "sweep-before-landing",
        "--faults decline,lost-request,remote-lock --members 6",
        ("sync/pushing.py", "atomic=bool(sweeps)", "atomic=False"),
        (
            "sync/steps.py",
            "await self.parking.follow(self.upstream)\n",
            "await self.parking.follow(self.upstream)\n"
            "        if self._place == 'follower':\n"
            "            self.outbox.settle(self.outbox.wanted)\n"
            "            self.outbox.outcome = lambda: (True, None)\n",
        ),
    ),
    _bug(
        "dropped-tombstone",
        "--faults none --leases 0",
        (
            "store/changes.py",
            "        if old is None or before is None:\n",
            "        if entry.kind == 'tombstone' and base.tree != tip.tree:\n"
            "            continue\n"
            "        if old is None or before is None:\n",
        ),
    ),
    _bug(
        "silence-taken-for-success",
        "--faults lost-request,lost-reply,partition",
        (
            "sync/pushing.py",
            "            self.error = failure\n",
            "            self.error = failure\n"
            "            await self.worker.call(\n"
            "                lambda: replay.take_pushed(self.worker.store, upstream, push)\n"
            "            )\n"
            "            self.has_landed = True\n",
        ),
    ),
    _bug(
        "rewind-not-healed",
        "--faults rewind",
        (
            "store/changes.py",
            "        if old is None or before is None:\n",
            "        if before is None:\n",
        ),
    ),
    _bug(
        "late-marker-replaces-bound-ones",
        "--faults none --leases 0 --volume 3",
        ("store/binding.py", "markers = {*old.markers, ", "markers = {"),
    ),
    _bug(
        "key-sought-in-one-volume",
        "--faults partition --leases 0 --volume 3",
        ("store/transaction.py", "add.lost or not layout.is_random(entry.id)", "add.lost"),
    ),
    _bug(
        "stale-inbox-unmentioned",
        "--faults partition,host-busy --leases 0",
        ("app/core.py", "            self._say_stale(failure)\n", "            pass\n"),
    ),
    _bug(
        "live-lease-taken-for-expired",
        "--faults none --leases 0.4",
        (
            "store/leases.py",
            "for lease in self.leases if lease.until > self.now]",
            "for lease in self.leases if lease.since > self.now]",
        ),
    ),
    _bug(
        "watcher-forgets-the-queue",
        "--faults partition --leases 0",
        ("sync/watcher.py", "nursery.start_soon(push, abandoned)", "pass"),
    ),
)
