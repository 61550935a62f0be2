from dataclasses import replace

import pytest

from pibmo_relay.model.layout import Entry
from pibmo_relay.model.message import encode
from pibmo_relay.store import refs
from pibmo_relay.store.changes import Add
from pibmo_relay.store.outcomes import is_on_branch, refusal
from tests.store.building import adding, by_hand, commit, message, new_store


def test_a_pointer_that_another_program_left_out_is_owed_only_once_it_is_repaired(tmp_path):
    store, mail = new_store(tmp_path / "store"), message(1, keyed=True)
    commit(store, adding(mail))
    tip = commit(store, by_hand({f"roles/analyst/inbox/{mail.id}.ref": None}))
    refs.move_ref(store.repo, refs.BASE, tip.commit, None)
    changes = [Add(Entry("message", 0, mail.id), encode(mail))]

    assert (is_on_branch(store, changes), refusal(store, changes)) == (True, None)

    commit(store, adding(mail))
    assert not is_on_branch(store, changes)


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ({"cc": ("builder", "newcomer")}, True),
        ({"headers": (("X-B", "2"), ("X-A", "1"))}, True),
        ({"headers": (("X-A", "1"),)}, False),
        ({"body": "Other words."}, False),
    ],
)
def test_a_keyed_repeat_clashes_only_in_what_its_id_stands_for(tmp_path, other, same):
    store = new_store(tmp_path / "store")
    first = message(1, keyed=True, cc=("builder",), headers=(("X-A", "1"), ("X-B", "2")))
    refs.move_ref(store.repo, refs.BASE, commit(store, adding(first)).commit, None)

    repeat = Add(Entry("message", 0, first.id), encode(replace(first, **other)))

    assert (refusal(store, [repeat]) is None) == same
