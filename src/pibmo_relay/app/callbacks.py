"""Calling a function that the caller passed in, such as `show`."""

from collections.abc import Awaitable, Callable

# A plain function or an async one. What it returns is ignored.
type Callback[T] = Callable[[T], object]


async def call_back[T](callback: Callback[T] | None, value: T) -> None:
    """Return once `callback`, if there is one, has dealt with `value`."""
    if callback and isinstance(result := callback(value), Awaitable):
        await result
