"""The hook before each edit: it refuses a path that another member has reserved.

It uses no network. While the store has not changed, it reads only its own copy of the reservations.
"""

import json
import os
import re
import time

from pibmo_relay.app.paths import repo_path
from pibmo_relay.app.polling import local_commit
from pibmo_relay.app.startup import load_without_certificates
from pibmo_relay.hooks.state import AgentSession
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.paths import overlap
lazy from pibmo_relay.app.reservations import copy_reservations

# Codex names its files inside the patch. The other hosts have a field for the path.
_PATCHED = r"(?m)^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)[ \t\r]*$"
_FIELDS = ("file_path", "notebook_path")


def refusal(
    payload: dict[str, object], session: AgentSession, folder: str, role: str | None
) -> str:
    """The answer that stops the host that sent `payload`, or "" if the edit may be made."""
    edited = _edited(payload.get("tool_input"))
    held = [one for one in _reservations(session, role) if one[0] > time.time()] if edited else []
    for typed in edited if held else ():
        try:
            path = repo_path(typed, folder)
        except RelayError:
            continue
        for _, reserved, reason in held:
            if overlap(reserved, path):
                return json.dumps(_denial(payload, reason))
    return ""


def _denial(payload: dict[str, object], reason: str) -> dict[str, object]:
    if payload.get("hook_event_name") == "BeforeTool":
        return {"decision": "deny", "reason": reason}
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def _edited(tool_input: object) -> list[str]:
    if not isinstance(tool_input, dict):
        return []
    patch = tool_input.get("command")
    named = [path for field in _FIELDS if isinstance(path := tool_input.get(field), str)]
    return named + (re.findall(_PATCHED, patch) if isinstance(patch, str) else [])


def _reservations(session: AgentSession, role: str | None) -> list[tuple[float, str, str]]:
    """For each path that another member holds: when that ends, the path, and what to say."""
    copy, commit = f"{session.path}.reserved", local_commit(session.store)
    try:
        with open(copy, "rb") as file:
            copied, held = json.load(file)
        if copied == commit:
            return [(float(until), str(path), str(reason)) for until, path, reason in held]
    except OSError, ValueError, TypeError:
        pass

    load_without_certificates()
    if os.path.isdir(session.folder):
        os.chdir(session.folder)
    return copy_reservations(session.store, role, copy)
