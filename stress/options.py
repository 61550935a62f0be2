"""What the commands share: lists as values, and lines for the person waiting."""

import re
import sys
from collections.abc import Callable, Sequence

import typer


def each[T](text: str, parse: Callable[[str], T], option: str) -> Sequence[T]:
    values = []
    for item in text.split(","):
        try:
            values.append(parse(item.strip()))
        except ValueError, KeyError:
            raise typer.BadParameter(f"{item!r} is not valid here", param_hint=option) from None
    return values


def whole(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def span(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError(text)
    return numbers


def say(line: str) -> None:
    print(line, file=sys.stderr)
