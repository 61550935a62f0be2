"""Stores written straight through transactions, with no remote and no event loop."""

import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

from pibmo_relay.model import layout
from pibmo_relay.model.message import Attachment, Message
from pibmo_relay.store import refs
from pibmo_relay.store.binding import bind
from pibmo_relay.store.changes import Put
from pibmo_relay.store.create import create_repository
from pibmo_relay.store.differences import differences
from pibmo_relay.store.index import Index
from pibmo_relay.store.transaction import Transaction
from tests.support import ROLES, git, roster_of

START = datetime(2027, 1, 1, tzinfo=UTC)


def message(number, *, keyed=False, files=(), **fields):
    """The same message for the same arguments. `files` are the bytes of its attachments."""
    seed = uuid.uuid5(uuid.NAMESPACE_OID, str(number))
    message_id = str(seed if keyed else uuid.UUID(int=seed.int, version=4))
    usual = {"sender": "lead", "to": ("analyst",), "subject": f"No. {number}", "body": "Words."}
    return Message(
        **usual | {"thread": message_id, "date": START + timedelta(seconds=number)} | fields,
        id=message_id,
        attachments=tuple(Attachment(f"{n}.bin", len(data)) for n, data in enumerate(files)),
    )


def new_store(path, volume_size=2, *, made_by_this_release=True):
    store = create_repository(path, print)
    store.objects.volume_size = volume_size
    tx = Transaction(store.at(None))
    tx.set_roster(roster_of(*ROLES))
    if made_by_this_release:
        tx.apply([Put(layout.AUTO_UPGRADE_FILE, b"")])
    publish(store, tx)
    return store


def written(store, snapshot, *steps):
    """The snapshot that follows `snapshot` once each step has had the same transaction."""
    tx = Transaction(snapshot)
    for step in steps:
        step(tx)
    return store.at(tx.write("Test")) if tx.files else snapshot


def publish(store, tx):
    move(store, store.at(tx.write("Test")))


def move(store, snapshot):
    refs.move_ref(store.repo, refs.LOCAL, snapshot.commit, store.ref(refs.LOCAL))
    return snapshot


def commit(store, *steps):
    return move(store, written(store, store.snapshot(), *steps))


def adding(*messages):
    return lambda tx: [tx.add_message(one) for one in messages]


def by_hand(files):
    return lambda tx: tx.files.update(files)


def bind_all(store):
    while (before := store.snapshot().commit) != commit(store, bind).commit:
        assert before
    return store.snapshot()


def paths(store, snapshot=None):
    listed = git(store.path, "ls-tree", "-r", "--name-only", (snapshot or store.snapshot()).commit)
    return listed.splitlines()


def entries(store, snapshot):
    """Every entry with its bytes, wherever it is."""
    found = differences(store.at(None), snapshot)
    return {entry: store.objects.read(content, 1 << 30) for entry, _, content in found}


def query(store, ask, **options):
    with closing(Index(store)) as index:
        return index.query(ask, **options)


def indexed(q):
    return {one for (one,) in q.db.execute("SELECT id FROM messages")}
