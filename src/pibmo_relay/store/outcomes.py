"""What became of a change that has left the queue. Leaving it is not the same as landing."""

from collections.abc import Sequence

from pibmo_relay.model.text import inert
from pibmo_relay.store.changes import Add, Change, changes_roster
from pibmo_relay.store.clone import Store
from pibmo_relay.store.transaction import Transaction


def refusal(store: Store, changes: Sequence[Change]) -> str | None:
    """Why `changes`, none of which is queued any more, are not on the branch. None if they are."""
    base = store.base()
    for entry in (change.entry for change in changes if isinstance(change, Add)):
        if entry.kind != "tombstone" and base.is_purged(entry.id):
            return f"The message {entry.id} was purged."
    trial = Transaction(base).apply(changes)
    if trial.conflicts:
        return f"The branch has another message with the id {trial.conflicts[0].entry.id}."
    if trial.roster_clashes:
        lost = inert(", ".join(trial.roster_clashes), 300)
        return f"A teammate's change to team.json stands in place of: {lost}."
    # Replaying a message also adds any pointer that another program left out, which nobody owes.
    asked = {change.entry for change in changes if isinstance(change, Add)}
    if any(isinstance(change, Add) and change.entry in asked for change in trial.applied):
        return "It is neither on the branch nor in this clone. Run `pibmo-relay doctor`."
    return None


def is_on_branch(store: Store, changes: Sequence[Change]) -> bool:
    """Whether the branch, as last seen, has all of `changes`."""
    base = store.base()
    if base.commit is None or Transaction(base).apply(changes).files:
        return False
    # A roster change may build on an earlier one, so it has landed only when they all have.
    waiting = changes_roster(changes) and changes_roster(store.queued())
    return not waiting and refusal(store, changes) is None
