from dataclasses import replace

import pytest

from pibmo_relay import RelayError
from pibmo_relay.model.message import MAX_ATTACHED, Attachment, decode, encode
from pibmo_relay.store.changes import additions
from pibmo_relay.store.transaction import Transaction
from tests.store.building import (
    START,
    adding,
    bind_all,
    by_hand,
    commit,
    entries,
    message,
    new_store,
    paths,
    query,
    written,
)

FILES = [b"\x00\xff\r\n", b""]
SENT = message(0, files=FILES)


def attaching(tx):
    tx.add_message(SENT, attached=FILES)


@pytest.fixture
def store(tmp_path):
    return new_store(tmp_path / "store")


def test_attachments_outlast_binding_and_go_with_a_purge(store):
    commit(store, attaching, adding(*map(message, range(1, 6))))
    assert bind_all(store).version == "pibmo-relay/4 attachments bound-volumes"

    assert query(store, lambda q: [q.attachment(SENT.id, n) for n in (0, 1)]) == FILES
    assert query(store, lambda q: q.message(SENT.id)) == SENT

    commit(store, lambda tx: tx.purge(SENT.id))
    assert [path for path in paths(store) if SENT.id in path] == [f"purged/{SENT.id}"]


@pytest.mark.parametrize("order", [list, reversed])
def test_a_message_lands_with_all_of_its_attachments_or_not_at_all(store, order):
    tip = store.snapshot()
    parked = written(store, tip, attaching)
    path = f"attachments/0000/{SENT.id}.0"

    def landing(source):
        return lambda tx: tx.apply(order(additions(store.at(None), source)))

    for torn in ({path: None}, {path: b"cut"}, {f"mail/{SENT.id}.md": None}):
        assert written(store, tip, landing(written(store, parked, by_hand(torn)))) is tip
    landed = written(store, tip, landing(parked))
    assert entries(store, landed) == entries(store, parked)
    assert landed.features == {"attachments"}


def test_a_marker_owes_the_whole_of_its_queued_message(store):
    tip = store.snapshot()
    marking = Transaction(written(store, tip, attaching))
    marking.mark("analyst", SENT.id, "read", START)
    assert len(entries(store, written(store, tip, lambda tx: tx.apply(marking.asked)))) == 6


def test_an_attachment_changed_by_hand_is_not_handed_out(store):
    commit(store, attaching, by_hand({f"attachments/0000/{SENT.id}.0": b"other bytes"}))
    with pytest.raises(RelayError, match="doctor --history --fix"):
        query(store, lambda q: q.attachment(SENT.id, 0))


@pytest.mark.parametrize(
    "listed",
    [[("a", MAX_ATTACHED), ("b", 1)], [("a", 0)] * 101, [("", 1)], [("a\nb", 1)], [("\udcff", 1)]],
    ids=range(5),
)
def test_attachments_past_the_limits_are_refused(listed):
    with pytest.raises(RelayError):
        encode(replace(SENT, attachments=tuple(map(Attachment._make, listed))))


@pytest.mark.parametrize(
    "value", ["plan.pdf", "[]", "[1]", '[{"name": "a", "size": "1"}]', "[" * 9999], ids=range(5)
)
def test_an_older_header_of_the_same_name_stays_an_unknown_one(value):
    old = message(1, headers=(("attachments", value), ("expects", "an answer")))
    assert decode(encode(old).decode()) == old


@pytest.mark.parametrize("bound", [False, True])
def test_a_purge_takes_what_is_left_of_a_message_that_was_deleted_by_hand(store, bound):
    commit(store, attaching, adding(*map(message, range(1, 6))))
    if bound:
        bind_all(store)
    commit(store, by_hand({"bound/0000.jsonl" if bound else f"mail/{SENT.id}.md": None}))

    commit(store, lambda tx: tx.purge(SENT.id))

    assert [path for path in paths(store) if SENT.id in path] == [f"purged/{SENT.id}"]
