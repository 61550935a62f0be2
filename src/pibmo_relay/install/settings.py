"""Editing a host's JSON or TOML settings, keeping everything else that is in them."""

import json
import re
import tomllib
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import tomlkit

from pibmo_relay.install.edits import Edits
from pibmo_relay.model.errors import RelayError

Table = MutableMapping[str, Any]


@contextmanager
def editing(edits: Edits, name: str) -> Iterator[Table]:
    """The file's settings, written back if the block changes them. An emptied file is removed.

    Raises RelayError if the file does not parse, or if the block raises ValueError.
    """
    text = edits.read(name) or ""
    try:
        if name.endswith(".toml"):
            before, document = tomllib.loads(text), tomlkit.parse(text)
            yield document
            changed, new = document.unwrap() != before, tomlkit.dumps(document).rstrip("\n")
            if changed and tomllib.loads(new) != document.unwrap():
                raise ValueError("it is laid out in a way that cannot be edited safely")
        else:
            settings = _parse_json(text)
            yield settings
            changed, new = settings != _parse_json(text), _format_json(settings, text)
    except (ValueError, RecursionError) as error:
        raise RelayError(
            "bad_settings", f"{name}: {error}. Fix it, or leave its host out of --agents."
        ) from None
    if changed:
        edits.write(name, f"{new}\n" if new.strip() else None)


def table(parent: Table, key: str) -> Table:
    """The table at `key`, or a new one that is not yet attached. Raises ValueError otherwise."""
    found = parent.get(key, {})
    if not isinstance(found, MutableMapping):
        raise ValueError(f"{key!r} is not an object")
    return found


def in_style(edits: Edits, name: str, parent: str, value: Table) -> Table:
    """`value`, fit to go under `parent`. Among dotted TOML keys a header would capture the rest."""
    if name.endswith(".toml") and re.search(rf"(?m)^\s*{parent}\s*\.", edits.read(name) or ""):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    return value


def _parse_json(text: str) -> Table:
    try:
        settings = json.loads(text, object_pairs_hook=_without_repeats) if text.strip() else {}
    except json.JSONDecodeError as error:
        cause = error.msg
        if text.startswith(("//", "/*"), error.pos):
            cause = "a comment, which would be lost in rewriting the file"
        raise ValueError(f"line {error.lineno}: {cause}") from None
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {max(keys, key=keys.count)!r} appears twice")
    return dict(pairs)


def _format_json(settings: Table, like: str) -> str:
    indent = re.search(r'^([ \t]+)"', like, re.MULTILINE)
    text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode() if settings else ""
