"""The judge of a run. It reads repositories with plain git and imports nothing of the product."""

from collections.abc import Sequence
from pathlib import Path

from stress.checker import operations, store
from stress.checker.branch import Branch
from stress.history import History, Violation


def check(branch: Branch, history: History, stores: Sequence[Path]) -> list[Violation]:
    """Every rule that a healed and flushed team breaks."""
    return [
        *operations.messages(branch, history),
        *operations.markers_and_roster(branch, history),
        *store.well_formed(branch),
        *operations.pushes(branch, history),
        *operations.reads(branch, history),
        *history.violations,
        *store.agreed(branch, history, stores),
        *store.sound([branch.origin, *stores]),
        *operations.answers(history),
    ]
