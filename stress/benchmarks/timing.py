"""Measuring programs, and comparing things fairly on a machine whose speed drifts."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from stress.git import HarnessError

Word = str | Path


class Sample(NamedTuple):
    """Wall time, and the peak resident bytes of the largest process involved, if that is known."""

    seconds: float
    memory: int | None = None


class Program:
    """A running program. A failure raises HarnessError.

    So does a notice, unless it holds the `expected` words: a command that could not fetch or push
    says so and exits 0, and its time would flatter it.
    """

    def __init__(self, *command: Word, expected: str | None = None) -> None:
        self._command = command
        self._expected = expected
        self._figures = tempfile.TemporaryFile()  # noqa: SIM115 - `finish` closes it
        fd = self._figures.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-SP", Path(__file__).with_name("launcher.py"), str(fd), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[fd],
        )

    def tell(self, value: object) -> None:
        """Write one line of JSON."""
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(value).encode() + b"\n")
        self._process.stdin.flush()

    def hear(self) -> Any:
        """Read one line of JSON."""
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise HarnessError(f"{self._name} ended without an answer")

    def finish(self, stdin: bytes = b"") -> tuple[Sample, str]:
        """Close its input and wait. Returns its figures and what it printed."""
        with self._figures as figures:
            output, errors = self._process.communicate(stdin)
            notices = errors.decode(errors="replace").splitlines()
            surprised = any(
                self._expected is None or self._expected not in line for line in notices
            )
            if self._process.returncode or surprised:
                said = (errors or output).decode(errors="replace")[-2000:]
                raise HarnessError(f"{self._name} exited {self._process.returncode}: {said}")
            figures.seek(0)
            seconds, memory = figures.read().split()
        return Sample(float(seconds), int(memory)), output.decode()

    @property
    def _name(self) -> str:
        return " ".join(str(word)[:100] for word in self._command)


def run(*command: Word, stdin: bytes = b"", expected: str | None = None) -> Sample:
    return Program(*command, expected=expected).finish(stdin)[0]


def interleave[K](
    rivals: Mapping[K, Callable[[], Sample]], repeats: int, warm_up: bool = True
) -> dict[K, Sample]:
    """The medians of `repeats` rounds. Each round runs every rival once, and another goes first."""
    order = list(rivals)
    samples: dict[K, list[Sample]] = {name: [] for name in order}
    for number in range(warm_up + repeats):
        first = number % len(order)
        for name in order[first:] + order[:first]:
            samples[name].append(rivals[name]())
    return {name: _median(taken[warm_up:]) for name, taken in samples.items()}


def _median(samples: list[Sample]) -> Sample:
    memory = [sample.memory for sample in samples if sample.memory is not None]
    return Sample(median(s.seconds for s in samples), int(median(memory)) if memory else None)
