"""Joining a reply from another site to a parent that came after it.

A message's file never changes, so the link is in the index alone: in `thread` and `parent`, and
in `head`. The result does not depend on the order in which messages are indexed.
"""

import sqlite3
from dataclasses import replace

from pibmo_relay.model.layout import is_peer
from pibmo_relay.model.message import Header, decode_header, encode_header
from pibmo_relay.model.message_ids import AWAITED_PARENT, has_crossed, message_id, store_id

_WITH_HEADER = (
    "SELECT id FROM headers JOIN messages USING (n) WHERE value = ? AND name = ? "
    "AND instr(sender, '.') ORDER BY +date, id"
)


def link(db: sqlite3.Connection, message: Header) -> set[str]:
    """Call this once `message` and its headers are indexed. Returns the parents that gained one."""
    if message.thread != message.id:
        query = "SELECT thread FROM messages WHERE id = ? AND thread != id"
        for (moved_to,) in db.execute(query, [message.thread]).fetchall():
            _move(db, message.thread, moved_to)
    if not has_crossed(message):
        return set()
    waiting = db.execute(_WITH_HEADER, [message_id(message), AWAITED_PARENT.lower()]).fetchall()
    pairs = [(reply, message.id) for (reply,) in waiting]
    if is_peer(message.sender) and (awaited := dict(message.headers).get(AWAITED_PARENT)):
        imported = db.execute(_WITH_HEADER, [awaited, "message-id"]).fetchall()
        pairs += [(message.id, parent) for (parent,) in [(store_id(awaited),), *imported] if parent]
    return {parent for reply, parent in pairs if _adopt(db, reply, parent)}


def _adopt(db: sqlite3.Connection, reply_id: str, parent_id: str) -> bool:
    query = "SELECT head FROM messages WHERE id IN (?, ?)"
    found = {
        m.id: m for (h,) in db.execute(query, [reply_id, parent_id]) for m in [decode_header(h)]
    }
    reply, parent = found[reply_id], found.get(parent_id)
    if parent is None or reply.in_reply_to or not has_crossed(parent):
        return False
    if parent.thread == reply.thread:  # It is below the reply, so this would make a loop.
        return False
    _save(db, replace(reply, in_reply_to=parent.id, thread=parent.thread))
    _move(db, reply.id, parent.thread)
    return True


def _move(db: sqlite3.Connection, old: str, new: str) -> None:
    query = "SELECT head FROM messages WHERE thread = ? AND thread != id"
    for (head,) in db.execute(query, [old]).fetchall():
        _save(db, replace(decode_header(head), thread=new))


def _save(db: sqlite3.Connection, message: Header) -> None:
    db.execute(
        "UPDATE messages SET thread = ?, parent = ?, head = ? WHERE id = ?",
        [message.thread, message.in_reply_to, encode_header(message), message.id],
    )
