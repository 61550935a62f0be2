"""Finding the store from where a command runs. Standard library only, since hooks start here."""

import os
import re
from collections.abc import Iterator

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import decode_file

CONFIG_ENV = os.path.join(".relay", "config.env")

_VARIABLE = r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})"
_PIECE = rf"""'[^']*'|"(?:\\.|{_VARIABLE}|[^"\\$`])*"|\\.|{_VARIABLE}|[^\s'"\\$`;&|<>()]"""
_LINE = (
    rf"[ \t]*(?:(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)=(?P<word>(?:{_PIECE})*))?"
    r"[ \t]*(?:(?<!\S)#.*)?"
)


def find_store(given: str | os.PathLike[str] | None = None) -> str:
    """The given folder, else RELAY_STORE_DIR, else the one in `.relay/config.env`, else `.`."""
    chosen = given or os.environ.get("RELAY_STORE_DIR")
    if not chosen and (config := find_config(os.getcwd())):
        chosen = configured_store(config)
    return os.path.abspath(os.path.expanduser(chosen or "."))


def find_config(folder: str) -> str | None:
    """The nearest config.env at or above `folder`. A linked worktree shares the main one's."""
    candidates = (os.path.join(root, CONFIG_ENV) for root in _roots(folder))
    return next(filter(os.path.isfile, candidates), None)


def configured_store(config: str) -> str:
    """The store that a config.env names. A relative path starts at its checkout's root."""
    store = read_config(config).get("RELAY_STORE_DIR")
    if not store:
        raise RelayError(
            "bad_config",
            f"{config} does not set RELAY_STORE_DIR. Run `pibmo-relay-install --store DIR`.",
        )
    # A shell passes the bytes on whatever the locale is.
    store = os.fsdecode(store.encode(errors="surrogateescape"))
    return os.path.normpath(os.path.join(os.path.dirname(os.path.dirname(config)), store))


def read_config(path: str) -> dict[str, str]:
    """The variables that a config.env sets. Raises RelayError if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return parse_config(decode_file(file.read(), path), path)
    except OSError as error:
        raise RelayError("bad_config", f"Cannot read {path}: {error.strerror}.") from None


def parse_config(text: str, name: str) -> dict[str, str]:
    """`NAME=value` lines as a shell reads them: with quotes, backslashes, `~` and `$NAME`.

    Raises RelayError for anything more, such as `$(...)`, since a guess could name another store.
    """
    values: dict[str, str] = {}
    for number, line in enumerate(text.replace("\r", "").split("\n"), 1):
        match = re.fullmatch(_LINE, line, re.ASCII)
        if match is None:
            raise RelayError(
                "bad_config",
                f'{name}, line {number}: expected NAME="value", with no spaces outside the quotes '
                "and no command.",
            )
        if match["name"]:
            values[match["name"]] = _expand(match["word"], {**os.environ, **values})
    return values


def _expand(word: str, variables: dict[str, str]) -> str:
    def in_quotes(match: re.Match[str]) -> str:
        return match[1] or variables.get(match[2] or match[3], "")

    def unquote(match: re.Match[str]) -> str:
        piece = match[0]
        if piece[0] == "'":
            return piece[1:-1]
        if piece[0] == "\\":
            return piece[1]
        return re.sub(
            rf'\\([$`"\\])|{_VARIABLE}',
            in_quotes,
            piece[1:-1] if piece[0] == '"' else piece,
            flags=re.ASCII,
        )

    home = re.match(r"~[\w.-]*(?=/|$)|", word)
    assert home is not None
    return os.path.expanduser(home[0]) + re.sub(_PIECE, unquote, word[home.end() :], flags=re.ASCII)


def _roots(folder: str) -> Iterator[str]:
    while True:
        yield folder
        link = os.path.join(folder, ".git")
        if os.path.isfile(link):
            with open(link, "rb") as file:
                target = os.fsdecode(file.read()).removeprefix("gitdir:").strip()
            worktrees = os.path.dirname(os.path.normpath(os.path.join(folder, target)))
            if os.path.basename(worktrees) == "worktrees":
                yield os.path.dirname(os.path.dirname(worktrees))
        folder, child = os.path.split(folder)
        if not child:
            return
