"""What the suite prints, and the journal in which long jobs keep their results."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stress.git import HarnessError
from stress.history import History

_EXAMPLES = 3


class Progress:
    """One line on stderr: redrawn on a terminal, and otherwise repeated every ten seconds."""

    def __init__(self, operations: int) -> None:
        self._operations = operations
        self._live = sys.stderr.isatty()
        self._due = 0.0

    def __call__(self, history: History) -> None:
        now = history.now()
        if self._live or now >= self._due:
            self._due = now + 10
            done = sum(entry.fault is None for entry in history.entries)
            healed = history.injections
            faults = f", {len(healed)} faults healed (last: {healed[-1].fault})" if healed else ""
            line = f"{now:4.0f} s  {done}/{self._operations} operations{faults}"
            print(f"\r\033[K{line}" if self._live else f"{line}\n", end="", file=sys.stderr)

    def clear(self) -> None:
        if self._live:
            print("\r\033[K", end="", file=sys.stderr)


def counts(numbers: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {number}" for name, number in numbers.items()) or "none"


def describe_run(result: Mapping[str, Any]) -> str:
    def milliseconds(which: str) -> str:
        return counts({k: f"{v * 1000:.0f} ms" for k, v in result["latency"][which].items()})

    rows = {
        "Operations": f"{result['operations']} in {result['seconds']} s, "
        f"{result['operations_per_second']} a second ({counts(result['outcomes'])})",
        "Latency": milliseconds("all"),
        "Online sends": f"{milliseconds('sends')} ({counts(result['deliveries'])})",
        "Rounds per send": counts(result["rounds_per_send"]),
        "Format 4": f"{result['bound_files']} bound files, {result['leases_granted']} leases",
        "Fault hits": counts(result["fault_hits"]),
    }
    return "".join(f"{name:<16}{text}\n" for name, text in rows.items()) + verdict(result)


def verdict(result: Mapping[str, Any]) -> str:
    """A few examples of each rule that was broken, and how to see it again."""
    lines = ["PASSED: nothing lost, doubled or torn."]
    if not result["passed"]:
        seen: Counter[str] = Counter()
        lines = []
        for violation in result["violations"]:
            seen[violation["rule"]] += 1
            if seen[violation["rule"]] <= _EXAMPLES:
                lines.append("  {rule}: {detail}".format(**violation))
        lines = [f"FAILED: {counts(seen)}", *lines, f"Repeat the plan: {result['command']}"]
    if result["kept"]:
        lines.append(f"Repositories, history and notices: {result['kept']}")
    return "\n".join(lines)


class Journal:
    """Results as JSON Lines, each written as it comes, so that a job can be cut and resumed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.records: list[dict[str, Any]] = []
        if path is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            try:
                self.records += [dict(json.loads(line))] if line.strip() else []
            except ValueError, TypeError:
                raise HarnessError(f"{path}, line {number} is not a result. Remove it.") from None

    def add(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps(record), file=file)
