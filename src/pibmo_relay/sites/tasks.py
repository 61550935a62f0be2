"""The task files in a vault, as `status` shows them. Nothing here runs sgit."""

import re
from contextlib import suppress
from pathlib import Path

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.site_results import TaskFile
from pibmo_relay.sites.settings import Settings, VaultRoute
from pibmo_relay.sites.vault import folders
from pibmo_relay.store.clone import Store

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)


def find_tasks(store: Store) -> list[TaskFile]:
    """The open and blocked tasks in this machine's vault clones, committed or not."""
    settings = Settings(store.state_dir)
    found = []
    for site in store.snapshot().roster.sites.values():
        try:
            route = settings.load(site.name)
        except RelayError as error:
            store.notify(error.message)
            continue
        if isinstance(route, VaultRoute):
            for address in site.own_addresses:
                found += _tasks_of(Path(route.vault), site.name, address)
    return found


def _tasks_of(root: Path, site: str, address: str) -> list[TaskFile]:
    found = []
    for state in ("open", "blocked"):
        folder = f"mail/{address}/issues/{state}"
        for name in folders.names(root, folder, ".md"):
            with suppress(FileNotFoundError):  # Its owner may be moving it right now.
                text = folders.read(root, f"{folder}/{name}", 1 << 16).decode(
                    "utf-8-sig", "replace"
                )
                found.append(TaskFile(site, address, state, name, *_describe(text)))
    return found


def _describe(text: str) -> tuple[str | None, str | None, str | None]:
    text = "\n".join(text.splitlines())
    front = _FRONT_MATTER.match(text)
    pairs = re.findall(r"(?m)^(\w+):(.*)$", front[1] if front else "")
    fields = {key.lower(): value.strip().strip("\"'") or None for key, value in pairs}
    heading = re.search(r"(?m)^#+[^\S\n]+(\S.*)$", text[front.end() if front else 0 :])
    title = heading[1].strip() if heading else fields.get("title")
    return title, fields.get("priority"), fields.get("blocked_on")
