"""What the doctor reports."""

from dataclasses import dataclass, field
from typing import Any

from pibmo_relay.model.results import Noted
from pibmo_relay.store.changes import Change

CHECKS = (
    *("version", "roster", "identity", "remote", "backlog", "hooks", "checkout"),
    *("files", "history", "index", "git"),
)

FIX = "Run `pibmo-relay doctor --fix`."


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, and its remedy. A `harmless` one costs no mail and no delay.

    `repair` is the change to the store that `--fix` makes for it, if there is one.
    """

    check: str
    problem: str
    remedy: str
    harmless: bool = False
    repair: Change | None = field(default=None, compare=False, repr=False)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "repair"}


@dataclass(frozen=True)
class Diagnosis(Noted):
    """What is wrong now, what was `fixed`, and the `checks` that were made."""

    findings: list[Finding]
    fixed: list[Finding]
    checks: tuple[str, ...]

    @property
    def problems(self) -> int:
        return sum(not finding.harmless for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {
            "problems": self.problems,
            "findings": [finding.as_json() for finding in self.findings],
            "fixed": [finding.as_json() for finding in self.fixed],
            "checks": list(self.checks),
            **self.notes_as_json(),
        }
