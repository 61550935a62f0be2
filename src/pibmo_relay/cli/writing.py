"""send, broadcast, reply and ask."""

from functools import partial
from typing import Annotated

import typer

from pibmo_relay.cli import display
from pibmo_relay.cli.options import MessageId, PushTimeout, Queue, WaitTimeout, opened, seconds
from pibmo_relay.cli.outcomes import show_message, written
from pibmo_relay.cli.session import Session, current
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import BODILESS, DEFAULT_WAIT, MAX_BODY, PRIORITIES, TYPES
from pibmo_relay.model.text import count, decode_file, inert
lazy from pibmo_relay.app.offline import Sent
lazy from pibmo_relay.app.relay import Content
lazy from pibmo_relay.model.batch import read_batch

_TO = typer.Option(metavar="ROLE", help="A recipient, or @GROUP. Repeat it, or use commas.")
_SUBJECT = typer.Option(metavar="TEXT", help="One line, of 998 characters at most.")

Cc = Annotated[list[str] | None, typer.Option(metavar="ROLE", help="A recipient of a copy.")]
Subject = Annotated[str, _SUBJECT]
Body = Annotated[str | None, typer.Option(metavar="TEXT", help="The body, of 1 MiB at most.")]
BodyFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Take the body from a UTF-8 file; - is stdin.")
]
Type = Annotated[
    str,
    typer.Option("--type", metavar="TYPE", help=", ".join(TYPES), autocompletion=lambda: TYPES),
]
Priority = Annotated[
    str,
    typer.Option(metavar="LEVEL", help=", ".join(PRIORITIES), autocompletion=lambda: PRIORITIES),
]
Key = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", help="Repeating this key with the same content sends nothing new."
    ),
]
Headers = Annotated[
    list[str] | None, typer.Option("--header", metavar="X-NAME=VALUE", help="An extra header.")
]
Attach = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="A file to attach. Up to 10 MiB in all.")
]
AllowSecret = Annotated[
    bool, typer.Option("--allow-secret", help="Let what looks like a credential go to the team.")
]


def send(
    ctx: typer.Context,
    to: Annotated[list[str] | None, _TO] = None,
    cc: Cc = None,
    subject: Annotated[str | None, _SUBJECT] = None,
    body: Body = None,
    body_file: BodyFile = None,
    kind: Type = "info",
    priority: Priority = "normal",
    key: Key = None,
    headers: Headers = None,
    attach: Attach = None,
    allow_secret: AllowSecret = False,
    task: Annotated[
        bool, typer.Option("--any", help="A task: a request that any one recipient may take.")
    ] = False,
    batch: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Send all the messages of a JSON Lines file, or none."),
    ] = None,
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """Send a message.

    It is on disk when this returns. If it could not be pushed it stays queued, which is said on
    stderr, and the exit status is still 0: do not send it again.
    """
    session = current(ctx)
    if batch is not None:
        given = [to, cc, subject, body, body_file, key, headers, attach, task]
        if any(given) or kind != "info" or priority != "normal":
            ctx.fail("With --batch, everything about a message goes in its line.")
        return _send_batch(session, batch, allow_secret, queue, timeout)
    if not to or subject is None:
        ctx.fail(f"Missing option {'--subject' if to else '--to'!r}.")
    text = _body(ctx, body, body_file, kind)
    content = _content(ctx, cc, kind, priority, key, headers, attach, allow_secret)
    content["any"] = task
    sent = session.run(
        lambda relay: relay.send(to=to, subject=subject, body=text, queue=queue, **content), timeout
    )
    return _confirm(session, sent)


def broadcast(
    ctx: typer.Context,
    subject: Subject,
    body: Body = None,
    body_file: BodyFile = None,
    kind: Type = "info",
    priority: Priority = "normal",
    key: Key = None,
    headers: Headers = None,
    attach: Attach = None,
    allow_secret: AllowSecret = False,
    queue: Queue = False,
    timeout: PushTimeout = None,
) -> None:
    """Send one message to every other member."""
    text = _body(ctx, body, body_file, kind)
    content = _content(ctx, [], kind, priority, key, headers, attach, allow_secret)
    sent = current(ctx).run(
        lambda relay: relay.broadcast(subject=subject, body=text, queue=queue, **content), timeout
    )
    _confirm(current(ctx), sent)


def reply(
    ctx: typer.Context,
    message_id: MessageId,
    everyone: Annotated[bool, typer.Option("--all", help="Answer its recipients too.")] = False,
    cc: Cc = None,
    subject: Annotated[str, typer.Option(metavar="TEXT", help="In place of Re: ...")] = "",
    body: Body = None,
    body_file: BodyFile = None,
    kind: Type = "report",
    priority: Priority = "normal",
    key: Key = None,
    headers: Headers = None,
    attach: Attach = None,
    allow_secret: AllowSecret = False,
    ask_back: Annotated[
        bool, typer.Option("--ask", help="Make it a request, wait for the answer, and print that.")
    ] = False,
    queue: Queue = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            parser=seconds,
            metavar="SECONDS",
            help="How long to try to deliver (39), or with --ask to wait (600).",
        ),
    ] = None,
) -> None:
    """Answer a message, and mark it read. A report closes a request; an ack or info does not."""
    session = current(ctx)
    if ask_back and (queue or kind not in ("report", "request")):
        ctx.fail("--ask sends a request and waits, so it takes no --type or --queue.")
    text = _body(ctx, body, body_file, kind)
    content = _content(ctx, cc, kind, priority, key, headers, attach, allow_secret)
    if ask_back:
        wait = DEFAULT_WAIT if timeout is None else timeout
        content["type"] = "request"
        session.run(
            lambda relay: relay.ask_back(
                message_id,
                body=text,
                all=everyone,
                subject=subject,
                timeout=wait,
                on_sent=partial(_say_waiting, session, wait),
                show=partial(show_message, session),
                **content,
            )
        )
        return
    sent = session.run(
        lambda relay: relay.reply(
            message_id, body=text, all=everyone, subject=subject, queue=queue, **content
        ),
        timeout,
    )
    _confirm(session, sent)


def ask(
    ctx: typer.Context,
    to: Annotated[list[str], _TO],
    subject: Subject,
    cc: Cc = None,
    body: Body = None,
    body_file: BodyFile = None,
    priority: Priority = "normal",
    key: Key = None,
    headers: Headers = None,
    attach: Attach = None,
    allow_secret: AllowSecret = False,
    timeout: WaitTimeout = DEFAULT_WAIT,
) -> None:
    """Send a request, wait for its answer, and print that."""
    session = current(ctx)
    text = _body(ctx, body, body_file, "request")
    content = _content(ctx, cc, "request", priority, key, headers, attach, allow_secret)
    session.run(
        lambda relay: relay.ask(
            to=to,
            subject=subject,
            body=text,
            timeout=timeout,
            on_sent=partial(_say_waiting, session, timeout),
            show=partial(show_message, session),
            **content,
        )
    )


def _say_waiting(session: Session, timeout: float, sent: Sent) -> None:
    if sent.delivery == "queued":
        session.notice(f"Queued {sent.id}, which is not pushed yet. {sent.reason}")
    elif not session.quiet:
        session.notice(f"Sent {sent.id}. Waiting up to {timeout:g} s for a reply.")


def _send_batch(
    session: Session, name: str, allow_secret: bool, queue: bool, timeout: float | None
) -> None:
    with opened(name) as file:
        drafts = read_batch(file, allow_secret=allow_secret)
    sent = session.run(lambda relay: relay.send_batch(drafts, queue=queue), timeout)
    written(session, sent, f"sent  {count(len(sent.ids), 'message')}")


def _confirm(session: Session, sent: Sent) -> None:
    message = sent.message
    route = f"{message.sender} -> {', '.join(message.to)}"
    if message.cc:
        route += f" (cc {', '.join(message.cc)})"
    subject = inert(message.subject)
    written(session, sent, f'sent  {message.id}  {route}  {display.kind(message)} "{subject}"')


def _body(ctx: typer.Context, body: str | None, body_file: str | None, kind: str) -> str:
    if body is not None and body_file is not None:
        ctx.fail("Give --body or --body-file, not both.")
    name = "-" if body == "-" else body_file
    if name is None:
        if body is None and kind not in BODILESS:
            ctx.fail("Missing option '--body' or '--body-file'.")
        return body or ""
    limit = MAX_BODY + len("\ufeff".encode())
    with opened(name) as file:
        data = file.read(limit + 1)
    name = "Standard input" if name == "-" else name
    if len(data) > limit:
        raise RelayError("too_large", f"{name} is over the limit of 1 MiB for a body.")
    return decode_file(data, name)


def _content(
    ctx: typer.Context,
    cc: list[str] | None,
    kind: str,
    priority: str,
    key: str | None,
    headers: list[str] | None,
    attach: list[str] | None,
    allow_secret: bool,
) -> Content:
    extra: dict[str, str] = {}
    for header in headers or ():
        name, equals, value = header.partition("=")
        if not equals or name in extra:
            ctx.fail(f"--header takes X-NAME=VALUE, and each name once, not {header!r}.")
        extra[name] = value
    return {
        "cc": cc or (),
        "type": kind,
        "priority": priority,
        "key": key,
        "headers": extra,
        "attach": attach or (),
        "allow_secret": allow_secret,
    }
