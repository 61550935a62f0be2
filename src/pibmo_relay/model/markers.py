"""What a set of markers means, and which of them add nothing to it."""

from collections.abc import Collection, Iterable

from pibmo_relay.model.layout import Entry


def marked_state(markers: Iterable[Entry]) -> dict[Entry, str]:
    """Each fact, as a marker with no stamp, and the stamp of its earliest marker."""
    state: dict[Entry, str] = {}
    for marker in markers:
        fact = marker._replace(stamp="")
        state[fact] = min(marker.stamp, state.get(fact, marker.stamp))
    return state


def redundant(markers: Collection[Entry]) -> list[Entry]:
    """The markers that can go. It is checked, not assumed, that the rest mean the same."""
    state = marked_state(markers)
    later = {marker for marker in markers if marker.stamp > state[marker._replace(stamp="")]}
    same = marked_state(marker for marker in markers if marker not in later) == state
    return sorted(later) if same else []
