"""The table of commands, the options that they all take, and how each one ends."""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, cast

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from pibmo_relay import __version__
from pibmo_relay.app.notices import recording
from pibmo_relay.app.startup import load_without_certificates
from pibmo_relay.cli.session import Interrupted, Session
from pibmo_relay.model.errors import NoVerdictError, RelayError, TimedOutError, UnavailableError

# Each command is a function, or a Typer of several, in a module of this package.
_COMMANDS = {
    "send": "writing:send",
    "broadcast": "writing:broadcast",
    "reply": "writing:reply",
    "ask": "writing:ask",
    "cancel": "work:cancel",
    "take": "work:take",
    "reserve": "work:reserve",
    "release": "work:release",
    "renew": "work:renew",
    "list": "reading:list_",
    "read": "reading:read",
    "save": "reading:save",
    "archive": "reading:archive",
    "thread": "reading:thread",
    "search": "reading:search",
    "notify": "reading:notify",
    "wait": "reading:wait",
    "status": "state:status",
    "watch": "work:watch",
    "who": "state:who",
    "member": "member:app",
    "flush": "state:flush",
    "report": "report:report",
    "doctor": "repair:doctor",
    "upgrade": "repair:upgrade",
    "purge": "repair:purge",
    "site": "site:app",
    "lane": "lane:app",
    "mcp": "mcp:mcp",
    "hook": "hook:hook",
    "demo": "demo:demo",
}

# The Session attribute that each one sets, its flags, its value's name (None for a switch), help.
_COMMON = (
    ("store", ["--store"], "DIR", "The store. Default: RELAY_STORE_DIR, then .relay/config.env."),
    ("role", ["--role", "--from"], "ROLE", "Who you are. Default: RELAY_ROLE, then the checkout."),
    ("json", ["--json"], None, "Print one JSON value."),
    ("quiet", ["--quiet", "-q"], None, "Print no confirmation of what went well."),
    ("verbose", ["--verbose", "-v"], None, "Log events to stderr."),
    ("log_format", ["--log-format"], "text|json", "Log events to stderr, in this format."),
)

_EXITS = {UnavailableError: 3, NoVerdictError: 75, TimedOutError: 124}

Command = TyperCommand | TyperGroup


def relay_command() -> Command:
    app = _typer(add_completion=True)

    @app.callback(no_args_is_help=True)
    def relay(
        version: bool = typer.Option(
            False, "--version", callback=_show_version, is_eager=True, help="Show the version."
        ),
    ) -> None:
        """Mail between coding agents, carried over a git repository.

        Set a team up with pibmo-relay-install, or try `pibmo-relay demo`. An ID is a message's
        uuid, or any start of it that is unique.
        """

    group = _with_common_options(typer.main.get_command(app))
    assert isinstance(group, TyperGroup)
    group.commands = _LazyCommands()  # type: ignore[assignment]
    return group


def install_command() -> Command:
    return _load("pibmo-relay-install", "install:install", without=("role",))


def run(command: Command, name: str, arguments: list[str]) -> int:
    """Run a command line and return its exit status. No failure gets out as a traceback."""
    with recording() as call:
        return _run(Session(call), command, name, arguments)


def _run(session: Session, command: Command, name: str, arguments: list[str]) -> int:
    try:
        _refuse_options_as_values(command, arguments)
        status = command.main(arguments, name, standalone_mode=False, obj=session)
    except RelayError as error:
        session.fail(error)
        return _EXITS.get(type(error), 1)
    except typer.TyperException as error:
        return _usage(session, error, arguments)
    except Interrupted as error:
        session.fail(RelayError("interrupted", str(error)))
        return 128 + error.signal
    except typer.Abort:
        return 130
    except Exception as error:
        if session.verbose:
            raise
        session.fail(RelayError("internal", f"Unexpected {error!r}. With -v it shows where."))
        return 1
    return status if isinstance(status, int) else 0


def _refuse_options_as_values(command: Command, arguments: list[str]) -> None:
    """In `--body $EMPTY --queue`, the parser would take `--queue` for the body."""
    words = iter(arguments)
    for word in words:
        options = [param for param in command.params if isinstance(param, TyperOption)]
        if word == "--":
            return
        if any(word in option.opts and not option.is_flag for option in options):
            value = next(words, "")
            flags = {"--help", "-h", *(flag for option in options for flag in option.opts)}
            if value.partition("=")[0] in flags and " " not in value:
                raise typer.BadParameter(
                    f"it has none, since {value} is an option. If that is its value, "
                    f"write {word}={value}",
                    param_hint=word,
                )
        elif isinstance(command, TyperGroup):
            command = cast("Command", command.commands.get(word, command))


def _usage(session: Session, error: typer.TyperException, arguments: list[str]) -> int:
    cause = error.format_message()
    if cause.startswith("Usage:"):
        print(cause, file=sys.stderr)
    else:
        session.json |= "--json" in arguments  # Parsing may have stopped short of it.
        ctx = getattr(error, "ctx", None)
        hint = f" See `{ctx.command_path} --help`." if ctx else ""
        session.fail(RelayError("usage", cause + ("" if cause[-1] in ".?)" else ".") + hint))
    return error.exit_code


class _LazyCommands(Mapping[str, Command]):
    """Builds only the command that runs: typer takes about a millisecond over each."""

    def __getitem__(self, name: str) -> Command:
        return _load(name, _COMMANDS[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


@cache
def _load(name: str, source: str, without: tuple[str, ...] = ()) -> Command:
    load_without_certificates()
    module, _, attribute = source.partition(":")
    found = getattr(import_module(f"{__package__}.{module}"), attribute)
    app = _typer()
    if not isinstance(found, typer.Typer):
        app.command(name)(found)
        return _with_common_options(typer.main.get_command(app), without)
    app.add_typer(found, name=name, no_args_is_help=True)
    return _with_common_options(typer.main.get_group(app).commands[name])


def _typer(*, add_completion: bool = False) -> typer.Typer:
    return typer.Typer(
        add_completion=add_completion,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    )


def _with_common_options(command: Any, without: tuple[str, ...] = ()) -> Command:
    """Let the common options stand at this level of the command line too."""
    assert isinstance(command, Command)
    taken = {flag for param in command.params for flag in param.opts}
    for name, flags, metavar, text in _COMMON:
        if name not in without and (free := [flag for flag in flags if flag not in taken]):
            command.params.append(
                TyperOption(
                    param_decls=[f"common_{name}", *free],
                    is_flag=metavar is None,
                    metavar=metavar,
                    help=text,
                    expose_value=False,
                    is_eager=True,
                    callback=_set_on_session,
                )
            )
    if isinstance(command, TyperGroup):
        for child in command.commands.values():
            _with_common_options(child)
    return command


def _set_on_session(ctx: typer.Context, option: TyperOption, value: str | bool | None) -> None:
    if value not in (None, False) and not ctx.resilient_parsing:
        assert option.name is not None
        ctx.obj.configure(option.name.removeprefix("common_"), value)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pibmo-relay {__version__}")
        raise typer.Exit
