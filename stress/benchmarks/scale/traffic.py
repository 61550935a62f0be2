"""A team's past, made up from a seed: threads, read markers and archiving, one write at a time."""

import random
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, product
from typing import NamedTuple

from pibmo_relay.model.layout import VOLUME_SIZE, Entry, marker_stamp
from pibmo_relay.model.message import MAX_BODY, Message, encode, encode_pointer, pointers

READER, WRITER = "lead", "analyst"

# Planted alike in every store, so that `search` and `thread` do the same work whatever its size.
RARE_WORD = "quokka"
RARE_MESSAGES = 5
THREAD_LENGTH = 8
THREAD_ID = "7e57ab1e-0000-4000-8000-000000000000"

MIN_MESSAGES = 40
_LARGE_EVERY = 5000
_GAP = timedelta(seconds=45)

_WORDS = ["".join(parts) for parts in product(*["bdfklmnprstv", "aeiou"] * 2, ["", "n", "s"])]
COMMON_WORD = _WORDS[0]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


@dataclass(frozen=True)
class Shape:
    """What a store's mail is like. The shares run from 0 to 1, and `words` is a typical body."""

    seed: int = 1
    replies: float = 0.45
    archived: float = 0.5
    words: int = 80


class Write(NamedTuple):
    """One commit's worth of new files."""

    author: str
    date: datetime
    files: dict[Entry, bytes]


def role_names(roles: int) -> list[str]:
    return [READER, WRITER, "builder", *(f"agent-{n:03d}" for n in range(3, roles))][:roles]


def prose(rng: random.Random, words: int) -> str:
    """Made-up words with the frequencies of a real language, in Markdown paragraphs."""
    drawn = rng.choices(_WORDS, cum_weights=_ZIPF, k=words)
    return "\n\n".join(" ".join(drawn[at : at + 40]) for at in range(0, words, 40))


def largest_body(rng: random.Random) -> str:
    """A body of exactly 1 MiB."""
    return prose(rng, MAX_BODY // 4)[:MAX_BODY]


def sending(message: Message, volume: int) -> Write:
    files = {Entry("message", volume, message.id): encode(message)}
    files |= {entry: encode_pointer(message) for entry in pointers(message, volume)}
    return Write(message.sender, message.date, files)


class Traffic:
    """`messages` messages among `roles` roles, ending now."""

    def __init__(self, shape: Shape, messages: int, roles: int) -> None:
        self._shape, self._messages = shape, messages
        self._rng = random.Random(shape.seed)
        self._roles = role_names(roles)
        self._now = datetime.now(UTC) - messages * _GAP
        self._recent: deque[Message] = deque(maxlen=30)
        self._unread: dict[str, list[tuple[str, int]]] = {role: [] for role in self._roles}
        self._kept: dict[str, list[tuple[str, int]]] = {role: [] for role in self._roles}

    def __iter__(self) -> Iterator[Write]:
        chatter = self._messages - THREAD_LENGTH
        rare = {chatter * n // RARE_MESSAGES + 1 for n in range(RARE_MESSAGES)}
        for number in range(chatter):
            words = int(self._shape.words * self._rng.lognormvariate(0, 0.7)) + 1
            body = prose(self._rng, words) + (f" {RARE_WORD}" if number in rare else "")
            if (chatter - number) % _LARGE_EVERY == 3:
                body = largest_body(self._rng)
            message = self._next(body)
            self._recent.append(message)
            yield self._send(message, number)
            # The newest mail is left unread, so that every store has a full banner to show.
            if chatter - number > 20:
                yield from self._catch_up(self._rng.choice(message.recipients))
        parent = None
        for turn in range(THREAD_LENGTH):
            sender, to = (READER, WRITER) if turn % 2 else (WRITER, READER)
            parent = self._message(
                sender, (to,), prose(self._rng, 80), parent, None if turn else THREAD_ID
            )
            yield self._send(parent, chatter + turn)

    def _next(self, body: str) -> Message:
        rng = self._rng
        if self._recent and rng.random() < self._shape.replies:
            parent = rng.choice(self._recent)
            return self._message(rng.choice(parent.to), (parent.sender,), body, parent)
        sender = rng.choice(self._roles)
        others = [role for role in self._roles if role != sender]
        if rng.random() < 0.01:
            return self._message(sender, tuple(others), body)
        # Half of all new mail goes to the lead, however large the team.
        first = READER if sender != READER and rng.random() < 0.5 else rng.choice(others)
        to = (first, rng.choice(others)) if rng.random() < 0.2 else (first,)
        return self._message(sender, tuple(dict.fromkeys(to)), body)

    def _message(
        self,
        sender: str,
        to: tuple[str, ...],
        body: str,
        parent: Message | None = None,
        fixed_id: str | None = None,
    ) -> Message:
        message_id = fixed_id or str(uuid.UUID(int=self._rng.getrandbits(128), version=4))
        self._now += _GAP
        return Message(
            id=message_id,
            sender=sender,
            to=to,
            subject=f"Re: {parent.subject.removeprefix('Re: ')}" if parent else prose(self._rng, 6),
            type="report" if parent else self._rng.choice(("info", "info", "request")),
            thread=parent.thread if parent else message_id,
            in_reply_to=parent.id if parent else None,
            date=self._now,
            body=body,
        )

    def _send(self, message: Message, number: int) -> Write:
        volume = number // VOLUME_SIZE
        for role in message.recipients:
            self._unread[role].append((message.id, volume))
        return sending(message, volume)

    def _catch_up(self, role: str) -> Iterator[Write]:
        """Often the role reads all that is new, and now and then it archives what it has read."""
        if self._rng.random() < 0.6:
            read, self._unread[role] = self._unread[role], []
            self._kept[role] += [one for one in read if self._rng.random() < self._shape.archived]
            yield self._mark(role, "read", read)
        if len(self._kept[role]) >= 10:
            done, self._kept[role] = self._kept[role], []
            yield self._mark(role, "archived", done)

    def _mark(self, role: str, fact: str, messages: list[tuple[str, int]]) -> Write:
        stamp = marker_stamp(self._now)
        markers = (Entry("marker", volume, one, role, fact, stamp) for one, volume in messages)
        return Write(role, self._now, dict.fromkeys(markers, b""))
