"""What became of a change that has left the queue. Leaving it is not the same as landing."""

from collections.abc import Sequence

from pibmo_relay.model.text import inert
from pibmo_relay.store.changes import Add, Change, changes_roster
from pibmo_relay.store.clone import Store
from pibmo_relay.store.transaction import Transaction


def refusal(store: Store, changes: Sequence[Change]) -> str | None:
    """Why `changes`, none of which is queued any more, are not on the branch. None if they are."""
    trial, lacking = _replay(store, changes)
    if reason := _overruled(trial):
        return reason
    if any(isinstance(change, Add) for change in lacking):
        return "It is neither on the branch nor in this clone. Run `pibmo-relay doctor`."
    return None


def is_on_branch(store: Store, changes: Sequence[Change]) -> bool:
    """Whether the branch, as last seen, has all of `changes`."""
    trial, lacking = _replay(store, changes)
    if trial.snapshot.commit is None or lacking or _overruled(trial):
        return False
    # A roster change may build on an earlier one, so it has landed only when they all have.
    return not (changes_roster(changes) and changes_roster(store.queued()))


def _replay(store: Store, changes: Sequence[Change]) -> tuple[Transaction, list[Change]]:
    """`changes` tried on the branch, and what of them it lacks."""
    trial = Transaction(store.base()).apply(changes)
    asked = {change.entry for change in changes if isinstance(change, Add)}

    def is_owed(change: Change) -> bool:
        # Replaying a message also adds any pointer that another program left out.
        if isinstance(change, Add) and change.entry.kind == "pointer":
            return change.entry in asked or store.snapshot().has(change.entry)
        return True

    return trial, [change for change in trial.applied if is_owed(change)]


def _overruled(trial: Transaction) -> str | None:
    for entry in (change.entry for change in trial.asked if isinstance(change, Add)):
        if entry.kind != "tombstone" and trial.snapshot.is_purged(entry.id):
            return f"The message {entry.id} was purged."
    if trial.conflicts:
        return f"The branch has another message with the id {trial.conflicts[0].entry.id}."
    if trial.roster_clashes:
        lost = inert(", ".join(trial.roster_clashes), 300)
        return f"A teammate's change to team.json stands in place of: {lost}."
    return None
