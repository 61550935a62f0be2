"""What `doctor` reports about the product repo."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pibmo_relay.install import hosts, machine, product, scripts
from pibmo_relay.install.plan import FilePlan
from pibmo_relay.install.repo import ProductRepo, find_repo
from pibmo_relay.install.store import is_store
from pibmo_relay.locate import CONFIG_ENV, configured_store, find_config, read_config, recorded_role
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster
from pibmo_relay.model.text import inert

_RERUN = "Run `pibmo-relay-install` in this repo."
_START_TIMEOUT = 30


def problems(cwd: Path, store: Path, roster: Roster) -> list[tuple[str, str]]:
    """Each fault in the set-up of the product repo around `cwd`, with its remedy.

    Empty if there is no such repo, nothing was installed there, or it belongs to another store.
    """
    try:
        repo = find_repo(cwd)
    except RelayError as error:
        return [(error.message, "Then run this again.")]
    if repo is None:
        return []
    in_force = [path for path in machine.configs(repo) if str(path) == find_config(str(repo.root))]
    config = in_force[0] if in_force else (repo.main or repo.root) / CONFIG_ENV
    instances = scripts.installed_instances(repo.root)
    agents = hosts.registered(repo.root, {*instances, roster.instance_name})
    # Among several worktrees, settings and nothing else are what an uninstall leaves.
    alone = len(repo.worktrees) == 1
    if not (instances or agents or recorded_role(repo.root) or (in_force and alone)):
        return []
    repoint = f"Run `pibmo-relay-install --store {store}` in this repo."
    found, program = [], ""
    try:
        named = Path(configured_store(str(config)))
        program = read_config(str(config)).get("RELAY_BIN", "")
    except RelayError as error:
        found.append((error.message if config.exists() else f"{config} is missing.", repoint))
    else:
        if not is_store(named):
            found.append((f"{config} names {named}, which is not a store.", repoint))
        elif named.resolve() != store.resolve():
            return list(_overridden(store, named))
        if not (os.path.isfile(program) and os.access(program, os.X_OK)):
            found.append((f"RELAY_BIN in {config} is not a program: {program!r}.", _RERUN))
    if agents and not found:
        found += _server_start(program, store, repo.root)
    return [*found, *_tracked(repo, roster.instance_name, agents)]


def _overridden(store: Path, named: Path) -> Iterator[tuple[str, str]]:
    exported = os.environ.get("RELAY_STORE_DIR")
    if exported and Path(exported).expanduser().resolve() == store.resolve():
        yield (
            f"RELAY_STORE_DIR makes {store} the store, but this repo's is {named}.",
            "Unset RELAY_STORE_DIR.",
        )


def _server_start(program: str, store: Path, root: Path) -> Iterator[tuple[str, str]]:
    """Try the server of the program that hosts will run, which need not be this one."""
    remedy = f"Mend {program}, or run `pibmo-relay-install` from an installation that works."
    try:
        ran = subprocess.run(
            [program, "--store", store, "--json", "mcp", "--check"],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_START_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        yield f"The MCP server cannot start: {error}.", remedy
        return
    if ran.returncode == 0:
        return
    try:
        refusal = json.loads(ran.stdout)["error"]
        # Each agent may be given its role as it starts, and the identity check covers this one's.
        if refusal["code"] == "no_role":
            return
        cause = refusal["message"]
    except ValueError, LookupError, TypeError:
        said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = said or f"it exits {ran.returncode}."
    yield f"The MCP server cannot start: {inert(cause, 400)}", remedy


def _tracked(
    repo: ProductRepo, instance: str, agents: list[hosts.Host]
) -> Iterator[tuple[str, str]]:
    """Whatever the installer would change, or refuse to."""
    plan = FilePlan(repo.root)
    try:
        product.add(plan, instance, agents)
    except RelayError as error:
        yield error.message, "Then run `pibmo-relay-install` in this repo."
        return
    for change in plan.changes:
        if change.old is None:
            fault = "is missing"
        elif change.new is None:
            fault = f"is left from before the instance was called {instance!r}"
        elif change.old == change.new:
            fault = "is not executable"
        elif change.name == ".gitignore":
            fault = "does not list .relay/"
        else:
            fault = "is out of date" if change.executable else "lacks part of the mail set-up"
        yield f"{change.name} {fault}.", _RERUN
