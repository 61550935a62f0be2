import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from pibmo_relay import RelayError
from pibmo_relay.store.binding import bind
from pibmo_relay.store.locks import FileLock
from tests.store.building import START, adding, commit, indexed, message, new_store, query


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def stale(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE state SET tree = ?", ["ab" * 20])


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 1000),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:6000]),
    "from another release": foreign,
    "of a tree that is gone": stale,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_rebuilds_itself(team, damage):
    lead = team.member("lead", remote=False)
    ids = [lead.send(to="lead").id for _ in range(2)]
    lead.do("read", ids[0])

    DAMAGE[damage](lead.store / ".git" / "relay" / "index.sqlite")

    assert lead.inbox(unread=True) == ids[1:]
    assert lead.do("search", "words").total == 2


def test_unread_mail_comes_most_urgent_first_and_the_last_reading_is_known(tmp_path):
    store = new_store(tmp_path / "store")
    priorities = ["low", "normal", "urgent", "odd", "high", "urgent", "normal"]
    mail = [message(n, priority=one, body="é" * n) for n, one in enumerate(priorities)]
    later = START + timedelta(hours=1)
    commit(store, adding(*mail), lambda tx: tx.mark("analyst", mail[6].id, "read", later), bind)

    def sizes(oldest_first):
        return query(
            store, lambda q: [i.size for i in q.unread("analyst", oldest_first=oldest_first)]
        )

    assert sizes(True) == [4, 10, 8, 2, 6, 0]
    assert sizes(False) == [10, 4, 8, 6, 2, 0]
    commit(store, lambda tx: tx.mark("analyst", mail[0].id, "read", START))
    assert query(store, lambda q: q.last_read()) == {"analyst": later}


def test_the_index_waits_for_its_lock_no_longer_than_the_store_does(tmp_path):
    store = new_store(tmp_path / "store")
    store.patience = 0
    with FileLock(store.state_dir / "index.lock").held(0), pytest.raises(RelayError, match="0 s"):
        query(store, indexed)
