"""The judge of a run. It reads repositories with plain git and imports nothing of the product."""

from collections.abc import Sequence
from pathlib import Path

from stress.checker import leases, operations, progress, purges, reads, roster, store
from stress.checker.branch import Branch
from stress.history import History, Violation

_RULES = (
    operations.messages,
    operations.markers_and_roster,
    operations.pushes,
    roster.edits_stand,
    roster.broadcasts,
    purges.stay_away,
    purges.stay_out_of_history,
    reads.shown,
    reads.fresh,
    leases.linearizable,
    progress.queues_drain,
    progress.answers,
)


def check(branch: Branch, history: History, stores: Sequence[Path]) -> list[Violation]:
    """Every rule that a healed and flushed team breaks. The clones in `stores` are examined too."""
    return [
        *store.well_formed(branch),
        *(violation for rule in _RULES for violation in rule(branch, history)),
        *history.violations,
        *store.agreed(branch, history, stores),
        *store.sound([branch.origin, *stores]),
    ]
