"""Finding the store from where a command runs. Standard library only, since hooks start here."""

import os
import shlex
from collections.abc import Iterator

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import decode_file

CONFIG_ENV = os.path.join(".relay", "config.env")


def find_store(given: str | os.PathLike[str] | None = None) -> str:
    """The given folder, else RELAY_STORE_DIR, else the one in `.relay/config.env`, else `.`."""
    chosen = given or os.environ.get("RELAY_STORE_DIR")
    if not chosen and (config := find_config(os.getcwd())):
        chosen = read_config(config).get("RELAY_STORE_DIR")
        if not chosen:
            raise RelayError("bad_config", f"{config} does not set RELAY_STORE_DIR.")
    return os.path.abspath(os.path.expanduser(chosen or "."))


def find_config(folder: str) -> str | None:
    """The nearest config.env at or above `folder`. A linked worktree shares the main one's."""
    candidates = (os.path.join(root, CONFIG_ENV) for root in _roots(folder))
    return next(filter(os.path.isfile, candidates), None)


def read_config(path: str) -> dict[str, str]:
    """The `NAME=value` lines of a config.env, unquoted as a shell would, with nothing expanded."""
    with open(path, "rb") as file:
        text = decode_file(file.read(), path)
    try:
        words = shlex.split(text, comments=True)
    except ValueError as error:
        raise RelayError("bad_config", f"{path}: {error}. Run pibmo-relay-install.") from None
    if stray := [word for word in words if "=" not in word[1:] and word != "export"]:
        raise RelayError(
            "bad_config", f'{path}: {stray[0]!r} is not NAME="value". Quote paths with spaces.'
        )
    return dict(word.split("=", 1) for word in words if word != "export")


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
