"""Our entries among a host's hooks."""

import json
import re
from collections.abc import Collection, Iterator

from pibmo_relay.install.hosts import Host, calls, renamed
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.install.scripts import session_hook, wrapper
from pibmo_relay.install.settings import Table, editing, table

_IDLE = " hook idle"
_IDLE_TIMEOUT = 4 * 3600


def add(plan: FilePlan, host: Host, instance: str, former: Collection[str]) -> None:
    """Add what is missing, and point at `instance` what called a `former` one.

    An entry that is already there keeps whatever a person changed in it.
    """
    ours, generated = calls([instance, *former]), _generated(host, [instance, *former])
    with editing(plan, host.hooks_file) as settings:
        settings["hooks"] = events = table(settings, "hooks")
        for *_, hook in _hooks(events, ours):
            name = generated.get(hook["command"])
            hook["command"] = (
                _command(host, instance, name)
                if name
                else renamed(hook["command"], former, instance)
            )
        for name, event in host.events.items():
            groups = events.setdefault(event, [])
            if not isinstance(groups, list):
                raise ValueError(f"the hooks for {event} are not a list")
            if all(_IDLE in hook["command"] for *_, hook in _hooks({event: groups}, ours)):
                hook = {"type": "command", "command": _command(host, instance, name)}
                matcher = {"matcher": host.edit_tools} if name == "edit" else {}
                groups.append({**matcher, "hooks": [hook | {"timeout": host.timeout}]})


def set_waking(plan: FilePlan, host: Host, instance: str, wanted: bool) -> None:
    """Add or remove the hook that wakes an idle agent, on a host that can run one."""
    idle = re.compile(re.escape(wrapper(instance) + _IDLE))
    if not wanted:
        remove(plan, host, [instance], idle)
    elif host.background:
        with editing(plan, host.hooks_file) as settings:
            if not any(_hooks(settings["hooks"], idle)):
                hook = {"type": "command", "command": _command(host, instance, "idle")}
                limits = {host.background: True, "timeout": _IDLE_TIMEOUT}
                settings["hooks"][host.events["stop"]].append({"hooks": [hook | limits]})


def remove(
    plan: FilePlan, host: Host, instances: Collection[str], only: re.Pattern[str] | None = None
) -> None:
    generated = _generated(host, instances)
    with editing(plan, host.hooks_file) as settings:
        events = table(settings, "hooks")
        for event, group, hook in list(_hooks(events, only or calls(instances))):
            if hook["command"] not in generated and re.search(r"[;&|\n]", hook["command"]):
                plan.notes.append(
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


def _command(host: Host, instance: str, hook: str) -> str:
    """What the host runs. It ends well whatever is broken, since a failure can block an agent."""
    run = f'"{host.root}"/{_script(instance, hook)}'
    if hook == "idle" and host.name == "codex":
        return f"{run} --codex || true"
    if hook == "idle":
        # Exit 2 wakes the agent, and a shell also gives 2 for a script that it cannot parse.
        return f'"{host.root}"/{wrapper(instance)} hook -h >/dev/null || exit 0; {run}'
    if hook in ("edit", "tool"):
        return f"{run} || true"
    problem = f"Mail was not checked: {wrapper(instance)} did not run. Run pibmo-relay-install."
    answer: dict[str, object] = {"systemMessage": problem}
    if hook != "stop":
        context = {"hookEventName": host.events[hook], "additionalContext": problem}
        answer["hookSpecificOutput"] = context
    return f"{run} || echo '{json.dumps(answer)}'"


def _script(instance: str, hook: str) -> str:
    return session_hook(instance) if hook == "start" else f"{wrapper(instance)} hook {hook}"


def _generated(host: Host, instances: Collection[str]) -> dict[str, str]:
    """Each command that an installer writes or once wrote, and the hook that it runs."""
    first_root = "$CLAUDE_PROJECT_DIR" if host.name == "claude" else host.root
    return {
        command: hook
        for name in instances
        for hook in (*host.events, "idle")
        for command in (_command(host, name, hook), f'"{first_root}"/{_script(name, hook)}')
    }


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
