"""The index's tables."""

from pibmo_relay.store import open_requests

# Raise this whenever the tables or their meaning change: an older index is then rebuilt.
SCHEMA_VERSION = 3

# `messages` mirrors the store. Its `facts` are a message's pointers and markers, each by its short
# name; `orphans` keeps those that have no readable message. `boxes` is derived from them: a row for
# each message in each owner's folder. A role has inbox, archive and sent, and a peer has one folder
# for each state of delivery.
TABLES = (
    """
CREATE TABLE state (tree TEXT, searchable INTEGER NOT NULL);
INSERT INTO state VALUES (NULL, 0);
CREATE TABLE messages (
    n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, volume INTEGER, facts TEXT,
    sender TEXT, recipients TEXT, date TEXT, urgency INTEGER, "to" TEXT, type TEXT, thread TEXT,
    parent TEXT, size INTEGER, keyed_subject TEXT, head TEXT);
CREATE INDEX messages_by_subject ON messages (sender, keyed_subject)
    WHERE keyed_subject IS NOT NULL;
CREATE TABLE orphans (id TEXT PRIMARY KEY, facts TEXT) WITHOUT ROWID;
CREATE TABLE headers (n INTEGER, name TEXT, value TEXT);
CREATE INDEX headers_by_value ON headers (value, name);
CREATE TABLE boxes (
    n INTEGER, owner TEXT, folder TEXT, read INTEGER, date TEXT, urgency INTEGER,
    PRIMARY KEY (n, owner, folder)) WITHOUT ROWID;
CREATE TABLE last_read (owner TEXT PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
CREATE TABLE totals (
    owner TEXT, folder TEXT, read INTEGER, total INTEGER,
    PRIMARY KEY (owner, folder, read)) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5(
    subject, body, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'");
CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
    DELETE FROM boxes WHERE n = old.n;
    DELETE FROM headers WHERE n = old.n;
    DELETE FROM words WHERE rowid = old.n; END;
"""
    + open_requests.SCHEMA
)

# These follow the first filling of the tables: sorting once is quicker than keeping rows sorted.
AFTER_FILLING = (
    "CREATE INDEX messages_by_thread ON messages (thread) WHERE thread != id",
    "CREATE INDEX messages_by_parent ON messages (parent, sender) WHERE parent IS NOT NULL",
    "CREATE INDEX messages_by_date ON messages (date)",
    "CREATE INDEX boxes_by_date ON boxes (owner, folder, date, n, read)",
    "CREATE INDEX boxes_unread ON boxes (owner, folder, date) WHERE NOT read",
    "CREATE INDEX boxes_urgent ON boxes (owner, folder, urgency, date) WHERE NOT read",
    "INSERT INTO totals SELECT owner, folder, 1, sum(read) FROM boxes GROUP BY 1, 2",
    "INSERT INTO totals SELECT owner, folder, 0, count(*) FROM boxes WHERE NOT read GROUP BY 1, 2",
    """CREATE TRIGGER box_added AFTER INSERT ON boxes BEGIN
    INSERT INTO totals VALUES (new.owner, new.folder, new.read, 1)
    ON CONFLICT (owner, folder, read) DO UPDATE SET total = total + 1; END""",
    """CREATE TRIGGER box_removed AFTER DELETE ON boxes BEGIN
    UPDATE totals SET total = total - 1
    WHERE (owner, folder, read) = (old.owner, old.folder, old.read); END""",
)
