"""Options that several commands share, and reading what they name."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import IO, Annotated

import typer

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import parse_date

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e9:
        raise typer.BadParameter(f"{text!r} is not a number of seconds")
    return value


def moment(text: str) -> datetime:
    """An ISO 8601 date or time, in UTC unless it says otherwise, or an age such as `36h`."""
    if age := re.fullmatch(r"(\d{1,4})([mhdw])", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    try:
        return parse_date(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is neither a date like 2027-01-31 nor an age like 90m, 36h, 7d or 2w"
        ) from None


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    """The file that an option names, where `-` is stdin. Raises RelayError if it is unreadable."""
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
            yield file
    except OSError as error:
        raise RelayError("bad_file", f"Cannot read {name}: {error.strerror}.") from None


MessageId = Annotated[str, typer.Argument(metavar="ID", help="A message's id, or its start.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use the local copy, without fetching.")]
Queue = Annotated[bool, typer.Option("--queue", help="Commit only, and leave the push to `flush`.")]
Limit = Annotated[int, typer.Option(min=0, metavar="N", help="How many to show; 0 is all.")]
PushTimeout = Annotated[
    float | None,
    typer.Option(
        parser=seconds, metavar="SECONDS", help="How long to try to deliver.  [default: 39]"
    ),
]
WaitTimeout = Annotated[
    float, typer.Option(parser=seconds, metavar="SECONDS", help="How long to wait, then exit 124.")
]
