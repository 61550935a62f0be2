"""Editing a host's JSON or TOML settings, keeping everything else that is in them."""

import re
import tomllib
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import tomlkit

from pibmo_relay.install import json_text
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.model.errors import RelayError

type Table = MutableMapping[str, Any]

# Claude Code and Codex ignore a JSON file that has a comment in it.
_WITH_COMMENTS = (".gemini/settings.json",)


@contextmanager
def editing(plan: FilePlan, name: str) -> Iterator[Table]:
    """The file's settings, written back if the block changes them. An emptied file is removed.

    Raises RelayError if the file does not parse, or if the block raises ValueError.
    """
    text = plan.read(name) or ""
    try:
        if name.endswith(".toml"):
            before, document = tomllib.loads(text), tomlkit.parse(text)
            yield document
            changed, new = document.unwrap() != before, tomlkit.dumps(document).rstrip("\n")
            if changed and tomllib.loads(new) != document.unwrap():
                raise ValueError("it is laid out in a way that cannot be edited safely")
        else:
            settings = json_text.parse(text, comments=name in _WITH_COMMENTS)
            yield settings
            changed = settings != json_text.parse(text, comments=True)
            new = json_text.rewrite(text, settings).removesuffix("\n")
    except (ValueError, RecursionError) as error:
        raise RelayError(
            "bad_settings", f"{name}: {error}. Fix it, or leave its host out of --agents."
        ) from None
    if changed:
        plan.write(name, f"{new}\n" if new.strip() else None)


def table(parent: Table, key: str) -> Table:
    """The table at `key`, or a new one that is not yet attached. Raises ValueError otherwise."""
    found = parent.get(key, {})
    if not isinstance(found, MutableMapping):
        raise ValueError(f"{key!r} is not an object")
    return found


def in_style(plan: FilePlan, name: str, parent: str, value: Table) -> Table:
    """`value`, fit to go under `parent`. Among dotted TOML keys a header would capture the rest."""
    if name.endswith(".toml") and re.search(rf"(?m)^\s*{parent}\s*\.", plan.read(name) or ""):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    return value
