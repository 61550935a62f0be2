"""One run's settings and stores. A measure gets copies, so the cached stores stay as built."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pibmo_relay.model.bound import BOUND_FOLDER
from stress.benchmarks.programs import INSTALL, command
from stress.benchmarks.results import Results
from stress.benchmarks.scale.build import Spec, cached_remote
from stress.benchmarks.scale.traffic import RARE_WORD, READER, Shape
from stress.benchmarks.timing import Sample, Word, run
from stress.git import git
from stress.options import say

# Past this, the words are left unindexed: only `search` needs them.
_SEARCHED_UP_TO = 200_000


class Clone(NamedTuple):
    """The reader's clone of a store, with its index built, and a path remote of its own."""

    spec: Spec
    path: Path
    remote: Path

    def command(self, name: str, *words: Word) -> tuple[Word, ...]:
        return command(self.path, READER, name, *words)

    def run(
        self, name: str, *words: Word, stdin: bytes = b"", expected: str | None = None
    ) -> Sample:
        return run(*self.command(name, *words), stdin=stdin, expected=expected)


@dataclass
class Bench:
    """`sizes` ascend. `scratch` is on the same file system as `cache`, to allow hard links."""

    cache: Path
    scratch: Path
    sizes: Sequence[int]
    roles: tuple[int, int]
    shape: Shape
    repeats: int
    batch_lines: int
    rejoin: bool
    runs: int
    crowd: int
    watch: float
    window: float
    out: Path | None
    results: Results = field(default_factory=lambda: Results(""))
    _ready: set[Spec] = field(default_factory=set)

    @property
    def small(self) -> Spec:
        return Spec(self.sizes[0], self.roles[0], self.shape)

    @property
    def large(self) -> Spec:
        return self.small._replace(messages=self.sizes[-1])

    @property
    def specs(self) -> list[Spec]:
        """Every size with the small team, and the smallest and largest with the big one."""
        sized = [self.small._replace(messages=size) for size in self.sizes]
        crowded = [spec._replace(roles=self.roles[1]) for spec in (self.small, self.large)]
        return list(dict.fromkeys(sized + crowded))

    @property
    def sizes_compared(self) -> str:
        return f"{self.large.messages:,} against {self.small.messages:,}"

    @property
    def few(self) -> int:
        """The repeats for what is slow, or has no target."""
        return min(self.repeats, 3)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as name:
            yield Path(name)

    @contextmanager
    def clones(self, *specs: Spec) -> Iterator[list[Clone]]:
        with self.folder() as folder:
            copies = [self._copy(spec, folder / str(n)) for n, spec in enumerate(specs)]
            # Otherwise the first fsyncs would also pay for the copying.
            os.sync()
            yield copies

    @cached_property
    def flat_clone(self) -> tuple[Path, Sample]:
        """A plain clone of the largest store's flat twin, and what making it took."""
        remote, clone = self.scratch / "flat.git", self.scratch / "flat"
        _copy_repository(cached_remote(self.cache, self.large._replace(flat=True)), remote)
        os.sync()
        return clone, run("git", "clone", "--quiet", remote.as_uri(), clone)

    def cached_clone(self, spec: Spec) -> Path:
        """A clone that the product joined, with an index that is current for this release."""
        remote = cached_remote(self.cache, spec)
        clone = Clone(spec, remote.with_name("clone"), remote)
        if spec not in self._ready:
            if self.rejoin or not clone.path.exists():
                say(f"Joining the store of {spec.label}")
                shutil.rmtree(clone.path, ignore_errors=True)
                join(remote, clone.path)
            words = ("search", RARE_WORD) if spec.messages <= _SEARCHED_UP_TO else ("list",)
            clone.run(*words, "--offline")
            self._ready.add(spec)
        return clone.path

    def _copy(self, spec: Spec, folder: Path) -> Clone:
        copy = Clone(spec, folder / "clone", folder / "remote.git")
        _copy_repository(self.cached_clone(spec), copy.path)
        _copy_repository(cached_remote(self.cache, spec), copy.remote)
        git(copy.path, "remote", "set-url", "origin", copy.remote)
        return copy


def join(remote: Path, store: Path) -> Sample:
    return run(INSTALL, "--store", store, "--remote-url", remote.as_uri())


def _copy_repository(source: Path, target: Path) -> None:
    def link_or_copy(old: str, new: str) -> None:
        # Objects and bound volumes are replaced and never changed, so they can be shared.
        shared = {"objects", BOUND_FOLDER} & {*Path(old).relative_to(source).parts[:2]}
        (os.link if shared else shutil.copy2)(old, new)

    shutil.copytree(source, target, copy_function=link_or_copy)
