"""The programs that run agents, and where each keeps its settings."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pibmo_relay.install.plan import peek
from pibmo_relay.model.errors import check_choice

# Tracked files can hold no path of this machine, and an agent may be started in any subfolder.
GIT_ROOT = "$(git rev-parse --show-toplevel)"
# Above the hook's own deadline, so that it gets to say why it gave up.
_TIMEOUT = 15
_EVENTS = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "edit": "PreToolUse",
    "tool": "PostToolUse",
    "stop": "Stop",
}
_PASSED_VARIABLES = ("RELAY_ROLE", "RELAY_STORE_DIR", "SSH_AUTH_SOCK")


@dataclass(frozen=True, eq=False, kw_only=True)
class Host:
    """`events` has the host's name for each of our hooks, and `edit_tools` matches its editors.

    `server` is what its entry for the MCP server needs beyond the command. `background` is the
    key that makes a hook run after the agent has stopped, if the agent can be woken from there.
    """

    name: str
    hooks_file: str
    mcp_file: str
    guide: str
    first_use: str
    edit_tools: str
    events: Mapping[str, str] = field(default_factory=_EVENTS.copy)
    timeout: int = _TIMEOUT
    root: str = GIT_ROOT
    mcp_key: str = "mcpServers"
    server: Mapping[str, object] = field(default_factory=dict)
    background: str | None = None


HOSTS = {
    "claude": Host(
        name="claude",
        hooks_file=".claude/settings.json",
        mcp_file=".mcp.json",
        guide="CLAUDE.md",
        first_use="Claude Code asks once whether to use the MCP server.",
        edit_tools="Edit|MultiEdit|Write|NotebookEdit",
        # Other hosts run these hooks too, without the variable.
        root=f"${{CLAUDE_PROJECT_DIR:-{GIT_ROOT}}}",
        background="asyncRewake",
    ),
    "codex": Host(
        name="codex",
        hooks_file=".codex/hooks.json",
        mcp_file=".codex/config.toml",
        guide="AGENTS.md",
        first_use="Codex runs the hooks only once you trust the project, and the hooks in /hooks.",
        edit_tools="apply_patch",
        mcp_key="mcp_servers",
        # It gives a server little more than HOME and PATH, and `codex exec` has nobody to ask.
        server={"env_vars": [*_PASSED_VARIABLES], "default_tools_approval_mode": "approve"},
        background="async",
    ),
    "gemini": Host(
        name="gemini",
        hooks_file=".gemini/settings.json",
        mcp_file=".gemini/settings.json",
        guide="GEMINI.md",
        first_use="Gemini CLI uses the hooks and the MCP server only in a trusted folder.",
        edit_tools="write_file|replace",
        events={
            "start": "SessionStart",
            "prompt": "BeforeAgent",
            "edit": "BeforeTool",
            "tool": "AfterTool",
            "stop": "AfterAgent",
        },
        timeout=_TIMEOUT * 1000,
        # It keeps from a server every variable with AUTH in its name.
        server={"env": {"SSH_AUTH_SOCK": "$SSH_AUTH_SOCK"}},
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
        if any(calls(instances).search(peek(root / f)) for f in (host.hooks_file, host.mcp_file))
    ]


def calls(instances: Collection[str]) -> re.Pattern[str]:
    """Finds where a shell command runs a hook or the server of one of these instances."""
    names = "|".join(map(re.escape, instances)) or "(?!)"
    return re.compile(
        rf"""tools/(?:{names})(?P<rest>-session-start\.sh|\.sh["']? (?:hook|mcp)\b)"""
    )


def renamed(command: str, former: Collection[str], instance: str) -> str:
    return calls(former).sub(lambda match: f"tools/{instance}{match['rest']}", command)
