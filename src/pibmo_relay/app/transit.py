"""A result on its way to a caller on another thread, who may be cancelled before it arrives.

Under trio there is no such gap: a call that returns has reached its caller.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Transit:
    """What depends on one call's result arriving. Each action runs on the loop, and returns."""

    if_arrived: list[Callable[[], object]] = field(default_factory=list)
    if_lost: list[Callable[[], object]] = field(default_factory=list)


transit: ContextVar[Transit | None] = ContextVar("transit", default=None)


def if_lost(undo: Callable[[], object]) -> None:
    """Have `undo` called if the result of the call under way never reaches its caller."""
    if under_way := transit.get():
        under_way.if_lost.append(undo)
