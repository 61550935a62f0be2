"""Our entry among a host's MCP servers."""

import re
from collections.abc import Collection

from pibmo_relay.install.hosts import GIT_ROOT, Host, calls, renamed
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.install.scripts import server_name, wrapper
from pibmo_relay.install.settings import Table, editing, in_style, table
from pibmo_relay.model.errors import RelayError

_APPROVAL = "default_tools_approval_mode"
_GRACE = "mcp_optional_startup_grace_ms"
# A server marked `required` is waited for too, but a broken one would then stop Codex.
_GRACE_LINES = (
    f"# Codex would start without the mail tools if their server took a second.\n{_GRACE} = 10000\n"
)


def add(plan: FilePlan, host: Host, instance: str, former: Collection[str]) -> None:
    """Add the entry, or what it lacks. It keeps whatever a person changed in it."""
    _add_entry(plan, host, instance, former)
    text = plan.read(host.mcp_file) or ""
    if host.name == "codex" and _GRACE not in text:
        # A top-level key has to come before every table, and a schema directive before that.
        plan.write(host.mcp_file, re.sub(r"\A(#:.*\n)*", rf"\g<0>{_GRACE_LINES}", text))


def remove(plan: FilePlan, host: Host, instances: Collection[str]) -> None:
    if _GRACE_LINES in (text := plan.read(host.mcp_file) or ""):
        plan.write(host.mcp_file, text.replace(_GRACE_LINES, ""))
    with editing(plan, host.mcp_file) as settings:
        servers = table(settings, host.mcp_key)
        for key in _ours(servers, instances):
            del servers[key]
            if not servers:
                del settings[host.mcp_key]


def _add_entry(plan: FilePlan, host: Host, instance: str, former: Collection[str]) -> None:
    name = server_name(instance)
    with editing(plan, host.mcp_file) as settings:
        servers = table(settings, host.mcp_key)
        mine = _ours(servers, [instance, *former])
        if _APPROVAL in host.server and not any(_APPROVAL in servers[key] for key in mine):
            plan.notes.append(
                f"Codex may use the mail tools without asking, as `codex exec` needs. To be asked, "
                f'set {_APPROVAL} = "prompt" in {host.mcp_file}.'
            )
        for key in mine:
            args = [renamed(arg, former, instance) for arg in servers[key]["args"]]
            if args != servers[key]["args"]:
                servers[key]["args"] = args
            _complete(servers[key], host)
        outdated = [key for key in mine if key != name and key in map(server_name, former)]
        if mine and not outdated:
            return
        if name in servers and name not in mine:
            raise RelayError(
                "file_in_the_way",
                f"{host.mcp_file} already has another MCP server called {name!r}. "
                "Choose another name with --instance.",
            )
        args = ["-c", f'exec "{GIT_ROOT}"/{wrapper(instance)} mcp']
        server = {"command": "sh", "args": args, **host.server}
        for key in outdated:
            server = dict(servers.pop(key))
        servers[name] = in_style(plan, host.mcp_file, host.mcp_key, server)
        settings.setdefault(host.mcp_key, servers)


def _complete(server: Table, host: Host) -> None:
    for key, value in host.server.items():
        if isinstance(value, dict):
            server[key] = value | dict(table(server, key))
        elif key not in server:
            server[key] = value


def _ours(servers: Table, instances: Collection[str]) -> list[str]:
    found = []
    for key, server in servers.items():
        match server:
            case {"args": ["-c", str(command)]} if calls(instances).search(command):
                found.append(key)
    return found
