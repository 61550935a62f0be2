"""`python -m stress plant`: each bug in a copy of the engine, and a search for it."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import pibmo_relay
from stress.git import HarnessError
from stress.options import each
from stress.simulator.bugs import BUGS, Bug
from stress.simulator.run import Record

CPU_SECONDS = 60
_SEARCH = "simulate --json --no-shrink --operations 150 --members 3 --topology per-member"


def plant_command(
    bugs: Annotated[
        str | None, typer.Option(help=f"Some of: {', '.join(bug.name for bug in BUGS)}.")
    ] = None,
) -> None:
    """Plant bugs in the engine, one at a time. Each must be caught in a minute of CPU."""
    named = {bug.name: bug for bug in BUGS}
    chosen = each(bugs, named.__getitem__, "--bugs") if bugs else BUGS
    caught = [_hunt(bug) for bug in chosen]
    print(f"{'PASSED' if all(caught) else 'FAILED'}: {sum(caught)} of {len(caught)} were caught")
    raise typer.Exit(0 if all(caught) else 1)


def plant(bug: Bug, folder: Path) -> None:
    """Put a copy of the package, with `bug` in it, in `folder`. Raises HarnessError."""
    package = folder / "pibmo_relay"
    shutil.copytree(
        Path(pibmo_relay.__file__).parent, package, ignore=shutil.ignore_patterns("*.pyc")
    )
    for path, old, new in bug.edits:
        source = (package / path).read_text()
        if source.count(old) != 1:
            raise HarnessError(f"the bug {bug.name} no longer fits {path}: mend it in bugs.py")
        (package / path).write_text(source.replace(old, new))


def _hunt(bug: Bug) -> bool:
    with TemporaryDirectory() as folder:
        plant(bug, Path(folder))
        began = sum(os.times()[:4])
        for seed in count(1):
            result = _simulate(bug, seed, {"PYTHONPATH": folder})
            spent = sum(os.times()[:4]) - began
            # A crash could be a mistake in planting, and the sound engine must pass that seed.
            rules = sorted({found["rule"] for found in result["violations"]} - {"defect"})
            if spent > CPU_SECONDS or (rules and _simulate(bug, seed, {})["passed"]):
                break
    caught = spent <= CPU_SECONDS
    outcome = f"caught at seed {seed} as {', '.join(rules)}" if caught else "MISSED"
    print(f"{bug.name:<34}{spent:3.0f} s  {outcome}", flush=True)
    return caught


def _simulate(bug: Bug, seed: int, environment: dict[str, str]) -> Record:
    words = f"{_SEARCH} --seed {seed} {bug.options}".split()
    command = [sys.executable, "-m", "stress", *words]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if not done.stdout:
        raise HarnessError(f"the simulator could not run with {bug.name}: {done.stderr}")
    return dict(json.loads(done.stdout))
