"""Plain values that also carry their call's `stale` and `notices`."""

from dataclasses import fields
from typing import Any

from pibmo_relay.model.message import Message
from pibmo_relay.model.results import Noted


class Text(str, Noted):
    """A string, with `stale` and `notices`."""


class Messages(list[Message], Noted):
    """A list of messages, with `stale` and `notices`."""


class ReadMessage(Message, Noted):
    """A message, with `stale` and `notices`. It equals the plain one."""

    @classmethod
    def of(cls, message: Message) -> ReadMessage:
        return cls(**_values(message))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and _values(self) == _values(other)

    __hash__ = Message.__hash__


def _values(message: Message) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in fields(Message)}
