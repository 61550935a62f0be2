from hypothesis import given
from hypothesis import strategies as st

from pibmo_relay.model.layout import Entry
from pibmo_relay.model.markers import redundant

markers = st.sets(
    st.builds(
        Entry,
        st.just("marker"),
        st.just(0),
        st.sampled_from(["m1", "m2"]),
        st.sampled_from(["lead", "analyst"]),
        st.sampled_from(["read", "archived", "starred"]),
        st.sampled_from([f"2027010{day}T000000Z" for day in range(1, 6)]),
    )
)


def meaning(found):
    """The earliest stamp of each fact, worked out apart from the code under test."""
    return {(m.id, m.owner, m.name): m.stamp for m in sorted(found, reverse=True)}


@given(markers)
def test_collapsing_keeps_the_state_and_one_marker_for_each_fact(found):
    kept = found - set(redundant(found))
    assert meaning(kept) == meaning(found)
    assert len(kept) == len(meaning(found))


@given(markers, markers)
def test_two_members_who_collapse_different_views_at_once_keep_the_state(ours, theirs):
    kept = (ours | theirs) - set(redundant(ours)) - set(redundant(theirs))
    assert meaning(kept) == meaning(ours | theirs)
