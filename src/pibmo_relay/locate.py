"""Finding the store and the checkout from where a command runs.

Hooks start here, so this reads git's files itself and imports next to nothing.
"""

import os
import re
from collections.abc import Iterator

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import decode_file
lazy from pibmo_relay.model.identity import Caller

CONFIG_ENV = os.path.join(".relay", "config.env")
ROLE_FILE = os.path.join(".relay", "role")
# Where the folder that holds config.env was when that was written.
LOCATION_FILE = os.path.join(".relay", "location")

_VARIABLE = r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})"
_PIECE = rf"""'[^']*'|"(?:\\.|{_VARIABLE}|[^"\\$`])*"|\\.|{_VARIABLE}|[^\s'"\\$`;&|<>()]"""
_LINE = (
    rf"[ \t]*(?:(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)=(?P<word>(?:{_PIECE})*))?"
    r"[ \t]*(?:(?<!\S)#.*)?"
)


def find_store(given: str | os.PathLike[str] | None = None) -> str:
    """The given folder, else RELAY_STORE_DIR, else the one in `.relay/config.env`, else `.`."""
    if given:
        return _absolute(given)
    exported = os.environ.get("RELAY_STORE_DIR")
    if exported and os.path.exists(store := _absolute(exported)):
        return store
    config = (exported and os.environ.get("RELAY_CONFIG")) or find_config(current_folder())
    # The wrapper exports what config.env says, and leaves it to us to follow a move.
    if config and (not exported or os.path.realpath(store) == os.path.realpath(_named(config))):
        return configured_store(config)
    return _absolute(exported or ".")


def find_config(folder: str | None) -> str | None:
    """The nearest config.env at or above `folder`. A linked worktree shares its repository's."""
    homes = (home for above in _upwards(folder) for home in (above, *_shared_homes(above)))
    return next(filter(os.path.isfile, (os.path.join(home, CONFIG_ENV) for home in homes)), None)


def configured_store(config: str) -> str:
    """The store that a config.env names, or where it is now if it moved with the checkout."""
    store, home = _named(config), os.path.dirname(os.path.dirname(config))
    if not os.path.exists(store) and (was := _line(os.path.join(home, LOCATION_FILE))):
        route = os.path.relpath(os.path.realpath(store), was)
        if os.path.exists(os.path.join(moved := os.path.join(home, route), ".git")):
            return os.path.realpath(moved)
    return store


def find_caller(role: str | None = None) -> Caller:
    """All that says which member this process is. Given a `role`, it looks at nothing else."""
    return Caller(role) if role is not None else caller_at(current_folder(), dict(os.environ))


def caller_at(folder: str | None, environ: dict[str, str]) -> Caller:
    """A process in `folder` that names no role."""
    root = product_root(folder)
    outside = list(_upwards(root))[1:] if root and _stands_alone(root) else []
    roles = (recorded_role(above) for above in _upwards(folder) if above not in outside)
    outer = tuple(filter(_is_checkout, outside))
    return Caller(None, environ, folder, root, outer, next(filter(None, roles), None))


def recorded_role(folder: str | os.PathLike[str]) -> str | None:
    """The role that the installer recorded in exactly this folder."""
    path = os.path.join(folder, ROLE_FILE)
    return (_read(path).strip() or None) if os.path.isfile(path) else None


def product_root(folder: str | None) -> str | None:
    """The checkout that `folder` is part of. A submodule is part of the one around it."""
    alone = (above for above in _upwards(folder) if _is_checkout(above) and _stands_alone(above))
    return next(alone, None) or checkout_root(folder)


def checkout_root(folder: str | None) -> str | None:
    """The root of the innermost git checkout around `folder`."""
    return next(filter(_is_checkout, _upwards(folder)), None)


def current_folder() -> str | None:
    """None if it has been deleted, as an agent's worktree may be."""
    try:
        return os.getcwd()
    except OSError:
        return None


def read_config(path: str) -> dict[str, str]:
    """The variables that a config.env sets. Raises RelayError if it cannot be read."""
    return parse_config(_read(path), path)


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


def _named(config: str) -> str:
    """RELAY_STORE_DIR in a config.env. A relative path starts at its checkout's root."""
    store = read_config(config).get("RELAY_STORE_DIR")
    if not store:
        raise RelayError(
            "bad_config",
            f"{config} does not set RELAY_STORE_DIR. Run `pibmo-relay-install --store DIR`.",
        )
    # A shell passes the bytes on whatever the locale is.
    store = os.fsdecode(store.encode(errors="surrogateescape"))
    home = os.path.realpath(os.path.dirname(os.path.dirname(config)))
    return os.path.normpath(os.path.join(home, store))


def _absolute(path: str | os.PathLike[str]) -> str:
    try:
        return os.path.abspath(os.path.expanduser(path))
    except FileNotFoundError:
        raise RelayError(
            "no_store", "The current folder has been deleted. Leave it, or give --store in full."
        ) from None


def _upwards(folder: str | None) -> Iterator[str]:
    while folder:
        yield folder
        parent, child = os.path.split(folder)
        folder = parent if child else None


def _is_checkout(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".git"))


def _stands_alone(checkout: str) -> bool:
    """Whether it is a linked worktree or has a set-up of its own, and so inherits no role.

    A submodule, or a clone of some other project, is just a part of the checkout around it.
    """
    git_dir = _linked_git_dir(checkout)
    linked = git_dir and os.path.basename(os.path.dirname(git_dir)) == "worktrees"
    return bool(linked) or os.path.isfile(os.path.join(checkout, CONFIG_ENV))


def _shared_homes(folder: str) -> list[str]:
    """Where a checkout whose `.git` is a file finds the settings of its whole repository."""
    git_dir = _linked_git_dir(folder)
    if git_dir is None:
        return []
    common = os.path.realpath(os.path.join(git_dir, _line(os.path.join(git_dir, "commondir"))))
    main, name = os.path.split(common)
    return [main, common] if name == ".git" else [common]


def _linked_git_dir(folder: str) -> str | None:
    link = _line(os.path.join(folder, ".git"))
    if not link.startswith("gitdir: "):
        return None
    return os.path.realpath(os.path.join(folder, link.removeprefix("gitdir: ")))


def _line(path: str) -> str:
    """The path that a one-line file holds, or "" if there is no such file."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.readline(8192).rstrip(b"\r\n"))
    except OSError:
        return ""


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return decode_file(file.read(), path)
    except OSError as error:
        raise RelayError("bad_config", f"Cannot read {path}: {error.strerror}.") from None
