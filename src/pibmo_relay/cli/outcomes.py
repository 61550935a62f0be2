"""The two endings that many commands share: a write's confirmation, and a message in full."""

import os

import typer

from pibmo_relay.cli import display
from pibmo_relay.cli.session import Session
from pibmo_relay.model.message import Message
from pibmo_relay.model.text import inert_block
lazy from pibmo_relay.app.offline import Written


def written(session: Session, outcome: Written, text: str) -> None:
    """A write that is only queued still succeeds: a failure would make an agent send twice."""
    if outcome.delivery == "queued":
        session.notice(f"Committed and queued; `pibmo-relay flush` delivers it. {outcome.reason}")
    if outcome.delivery == "refused":
        session.notice(f"Refused. {outcome.reason}")
        session.result(outcome.as_json(), "")
        raise typer.Exit(1)
    session.confirm(outcome.as_json(), text)


def show_message(session: Session, message: Message) -> None:
    """Raises RelayError if the message could not be printed, so that it is not marked read."""
    text = session.as_json(message.as_json_with_body()) if session.json else display.whole(message)
    session.write(text + "\n")
    note_escapes(session, message)


def note_escapes(session: Session, message: Message) -> None:
    """A program that saves the output would otherwise take the escapes for the text."""
    if not (session.json or os.isatty(1)) and inert_block(message.body) != message.body:
        session.notice(
            f"Control characters in {message.id} were printed as escapes. "
            "`read ID --raw` gives the body's exact bytes."
        )
