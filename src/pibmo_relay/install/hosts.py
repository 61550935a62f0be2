"""Registering the hooks and the MCP server with the programs that run agents."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pibmo_relay.install.edits import Edits
from pibmo_relay.install.scripts import server_name, session_hook, wrapper
from pibmo_relay.install.settings import Table, editing, in_style, table
from pibmo_relay.model.errors import RelayError, check_choice

# Tracked files can hold no path of this machine, and an agent may be started in any subfolder.
_GIT_ROOT = "$(git rev-parse --show-toplevel)"
_EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop")
# Above the hook's own deadline, so that it gets to say why it gave up.
_TIMEOUT = 15
_IDLE = " hook idle"
_IDLE_TIMEOUT = 4 * 3600


class Host(NamedTuple):
    """Where a host keeps its settings. `events` names start, prompt, tool and stop, in order."""

    name: str
    hooks_file: str
    mcp_file: str
    guide: str
    first_use: str
    events: tuple[str, ...] = _EVENTS
    timeout: int = _TIMEOUT
    root: str = _GIT_ROOT
    mcp_key: str = "mcpServers"
    passed_variables: tuple[str, ...] = ()


HOSTS = {
    "claude": Host(
        "claude",
        ".claude/settings.json",
        ".mcp.json",
        "CLAUDE.md",
        "Claude Code asks once whether to use the MCP server.",
        root="$CLAUDE_PROJECT_DIR",
    ),
    "codex": Host(
        "codex",
        ".codex/hooks.json",
        ".codex/config.toml",
        "AGENTS.md",
        "Codex skips the hooks until you trust the project, and then the hooks with /hooks.",
        mcp_key="mcp_servers",
        # Codex starts a server with little more than HOME and PATH.
        passed_variables=("RELAY_ROLE", "RELAY_STORE_DIR", "SSH_AUTH_SOCK"),
    ),
    "gemini": Host(
        "gemini",
        ".gemini/settings.json",
        ".gemini/settings.json",
        "GEMINI.md",
        "Gemini CLI uses the hooks and the MCP server only in a trusted folder.",
        events=("SessionStart", "BeforeAgent", "AfterTool", "AfterAgent"),
        timeout=_TIMEOUT * 1000,
    ),
}


def parse_hosts(text: str) -> list[Host]:
    """Hosts from a list like `claude,codex`, or `none`. Raises RelayError for an unknown one."""
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        check_choice("agent", name, (*HOSTS, "none"))
    return [HOSTS[name] for name in names if name != "none"]


def present(root: Path) -> list[Host]:
    """The hosts whose folders the repo has."""
    return [host for host in HOSTS.values() if (root / host.hooks_file).parent.is_dir()]


def registered(root: Path, instances: Collection[str]) -> list[Host]:
    """The hosts whose settings call one of these instances, whether or not the settings parse."""
    return [
        host
        for host in HOSTS.values()
        if any(_calls(instances).search(peek(root / f)) for f in (host.hooks_file, host.mcp_file))
    ]


def peek(path: Path) -> str:
    """Enough of a file to search it, whatever state it is in."""
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def register(edits: Edits, host: Host, instance: str, former: Collection[str]) -> None:
    """Add what is missing, and point at `instance` what called a `former` one.

    An entry that is already there keeps whatever a person changed in it.
    """
    ours = _calls([instance, *former])

    def renamed(command: str) -> str:
        return ours.sub(lambda match: f"tools/{instance}{match['rest']}", command)

    commands = [
        session_hook(instance),
        *(f"{wrapper(instance)} hook {event}" for event in ("prompt", "tool", "stop")),
    ]
    with editing(edits, host.hooks_file) as settings:
        settings["hooks"] = events = table(settings, "hooks")
        for _, _, hook in _hooks(events, ours):
            hook["command"] = renamed(hook["command"])
        for event, command in zip(host.events, commands, strict=True):
            groups = events.setdefault(event, [])
            if not isinstance(groups, list):
                raise ValueError(f"the hooks for {event} are not a list")
            if all(_IDLE in hook["command"] for *_, hook in _hooks({event: groups}, ours)):
                hook = {"type": "command", "command": f'"{host.root}"/{command}'}
                groups.append({"hooks": [hook | {"timeout": host.timeout}]})

    name = server_name(instance)
    with editing(edits, host.mcp_file) as settings:
        servers = table(settings, host.mcp_key)
        mine = _servers(servers, ours)
        for key in mine:
            if (args := [renamed(arg) for arg in servers[key]["args"]]) != servers[key]["args"]:
                servers[key]["args"] = args
        outdated = [key for key in mine if key != name and key in map(server_name, former)]
        if mine and not outdated:
            return
        if name in servers and name not in mine:
            raise RelayError(
                "file_in_the_way",
                f"{host.mcp_file} already has another MCP server called {name!r}. "
                "Choose another name with --instance.",
            )
        server = _server(host, instance)
        for key in outdated:
            server = dict(servers.pop(key))
        servers[name] = in_style(edits, host.mcp_file, host.mcp_key, server)
        settings.setdefault(host.mcp_key, servers)


def set_waking(edits: Edits, instance: str, wanted: bool) -> None:
    """Add or remove the hook that wakes an idle agent, which only Claude Code can run."""
    host, command = HOSTS["claude"], wrapper(instance) + _IDLE
    idle = re.compile(re.escape(command))
    if not wanted:
        _remove_hooks(edits, host, idle)
        return
    with editing(edits, host.hooks_file) as settings:
        if not any(_hooks(settings["hooks"], idle)):
            hook = {"type": "command", "command": f'"{host.root}"/{command}', "asyncRewake": True}
            settings["hooks"]["Stop"].append({"hooks": [hook | {"timeout": _IDLE_TIMEOUT}]})


def unregister(edits: Edits, host: Host, instances: Collection[str]) -> None:
    ours = _calls(instances)
    _remove_hooks(edits, host, ours)
    with editing(edits, host.mcp_file) as settings:
        servers = table(settings, host.mcp_key)
        for key in _servers(servers, ours):
            del servers[key]
            if not servers:
                del settings[host.mcp_key]


def _remove_hooks(edits: Edits, host: Host, ours: re.Pattern[str]) -> None:
    with editing(edits, host.hooks_file) as settings:
        events = table(settings, "hooks")
        for event, group, hook in list(_hooks(events, ours)):
            if re.search(r"[;&|\n]", hook["command"]):
                edits.notes.append(
                    f"A {event} hook in {host.hooks_file} does more than check mail, so it stays."
                )
                continue
            group["hooks"].remove(hook)
            if not group["hooks"]:
                events[event] = [other for other in events[event] if other is not group]
            if not events[event]:
                del events[event]
            if not events:
                del settings["hooks"]


def _server(host: Host, instance: str) -> dict[str, Any]:
    passed = {"env_vars": [*host.passed_variables]} if host.passed_variables else {}
    return {
        "command": "sh",
        "args": ["-c", f'exec "{_GIT_ROOT}"/{wrapper(instance)} mcp'],
        **passed,
    }


def _calls(instances: Collection[str]) -> re.Pattern[str]:
    names = "|".join(map(re.escape, instances)) or "(?!)"
    return re.compile(
        rf"""tools/(?:{names})(?P<rest>-session-start\.sh|\.sh["']? (?:hook|mcp)\b)"""
    )


def _hooks(events: Table, ours: re.Pattern[str]) -> Iterator[tuple[str, Table, Table]]:
    """Our hooks, each with its event and group. Entries of other shapes are not ours to judge."""
    for event, groups in events.items():
        for group in groups if isinstance(groups, list) else ():
            match group:
                case {"hooks": [*hooks]}:
                    for hook in hooks:
                        match hook:
                            case {"command": str(command)} if ours.search(command):
                                yield event, group, hook


def _servers(servers: Table, ours: re.Pattern[str]) -> list[str]:
    found = []
    for key, server in servers.items():
        match server:
            case {"args": ["-c", str(command)]} if ours.search(command):
                found.append(key)
    return found
