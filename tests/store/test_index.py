import sqlite3
from contextlib import closing

import pytest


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
