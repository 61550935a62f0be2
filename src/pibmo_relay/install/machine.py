"""The untracked `.relay/` folders: where this machine's store is, and whose each checkout is."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path

from pibmo_relay.install import hosts, scripts
from pibmo_relay.install.plan import FilePlan, peek
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.locate import (
    CONFIG_ENV,
    LOCATION_FILE,
    ROLE_FILE,
    configured_store,
    parse_config,
    recorded_role,
)
from pibmo_relay.model.errors import RelayError

_HEADING = "# Written by pibmo-relay-install. Machine-specific; not tracked.\n"
# The line in the repo's .gitignore is on one branch, and this folder outlasts a change of branch.
_IGNORE_FILE = os.path.join(".relay", ".gitignore")
_IGNORE_ALL = "*\n"


def configs(repo: ProductRepo) -> list[Path]:
    """Every config.env of the repo. The one in force in its root, if any is, comes first."""
    homes = dict.fromkeys([repo.root, repo.main or repo.root, repo.git_dir, *repo.worktrees])
    return [home / CONFIG_ENV for home in homes if (home / CONFIG_ENV).exists()]


def known_store(repo: ProductRepo) -> Path | None:
    """The store that the repo was set up with, which may no longer be there."""
    return next((Path(configured_store(str(config))) for config in configs(repo)), None)


def set_store(plan: FilePlan, repo: ProductRepo, store: Path) -> None:
    homes = [repo.main or repo.root, *(config.parents[1] for config in configs(repo))]
    # Worktrees with no main one look there, and it outlasts `git clean`, after which the
    # installer would find only a store in the usual place.
    if repo.main is None or store != repo.sibling_store:
        homes.append(repo.git_dir)
    values = {"RELAY_STORE_DIR": str(store), "RELAY_BIN": _program()}
    for home in dict.fromkeys(homes):
        text = _with_values(plan.read(home / CONFIG_ENV) or _HEADING, values)
        parse_config(text, str(home / CONFIG_ENV))
        _write(plan, home, CONFIG_ENV, text)
        _write(plan, home, LOCATION_FILE, f"{home}\n")


def set_role(plan: FilePlan, checkout: Path, role: str) -> None:
    _write(plan, checkout, ROLE_FILE, f"{role}\n")


def remove(plan: FilePlan, repo: ProductRepo, instances: Collection[str]) -> None:
    """Forget the root's role and, unless another worktree still uses it, the store."""
    users = [
        tree
        for tree in repo.other_worktrees
        if scripts.installed_instances(tree)
        or recorded_role(tree)
        or hosts.registered(tree, instances)
    ]
    homes = [config.parents[1] for config in configs(repo)]
    if users:
        plan.notes.append(f"Other worktrees still use the store, such as {users[0]}.")
        # A worktree's own copy can go only if the others have one to share.
        homes = [repo.root] if repo.root != repo.main and repo.git_dir in homes else []
    for home in dict.fromkeys([*homes, repo.root]):
        gone = {ROLE_FILE} if home == repo.root else set()
        if home in homes:
            unset = dict.fromkeys(("RELAY_STORE_DIR", "RELAY_BIN"))
            left = _with_values(plan.read(home / CONFIG_ENV) or "", unset).replace(_HEADING, "")
            plan.write(home / CONFIG_ENV, left, tracked=False)
            gone |= {LOCATION_FILE} if left.strip() else {LOCATION_FILE, CONFIG_ENV}
        there = {str(path.relative_to(home)) for path in (home / ".relay").glob("*")}
        if there - gone == {_IGNORE_FILE} and peek(home / _IGNORE_FILE) == _IGNORE_ALL:
            gone.add(_IGNORE_FILE)
        for name in sorted(gone, reverse=True):
            plan.write(home / name, None, tracked=False)


def quote(value: str) -> str:
    """`value` as one shell word that expands to nothing else."""
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", value):
        raise RelayError(
            "bad_path", f"The path {value!r} has a control character or is not UTF-8. Use another."
        )
    return shlex.quote(value) if re.search(r'["$`\\!]', value) else f'"{value}"'


def _write(plan: FilePlan, home: Path, name: str, text: str) -> None:
    plan.write(home / name, text, tracked=False)
    if home.name != ".git" and plan.read(home / _IGNORE_FILE) is None:
        plan.write(home / _IGNORE_FILE, _IGNORE_ALL, tracked=False)


def _with_values(text: str, values: dict[str, str] | dict[str, None]) -> str:
    """A config.env with these variables set in place, or for None unset, and the rest kept."""
    lines = text.removesuffix("\n").split("\n")
    for name, value in values.items():
        sets = re.compile(rf"\s*(export\s+)?{name}\s*=").match
        place = next((number for number, line in enumerate(lines) if sets(line)), len(lines))
        lines = [line for line in lines if not sets(line)]
        if value is not None:
            lines.insert(place, f"{name}={quote(value)}")
    return "".join(f"{line}\n" for line in lines)


def _program() -> str:
    """The `pibmo-relay` that was installed together with this installer."""
    folders = (sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), os.getenv("PATH", ""))
    found = shutil.which("pibmo-relay", path=os.pathsep.join(filter(None, folders)))
    if found is None:
        raise RelayError("no_program", "The pibmo-relay program was not found. Put it on PATH.")
    return os.path.abspath(found)
