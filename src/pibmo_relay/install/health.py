"""What `doctor` reports about the product repo."""

import os
from collections.abc import Iterator
from pathlib import Path

from pibmo_relay.install import hosts, scripts
from pibmo_relay.install.product import plan_tracked
from pibmo_relay.install.repo import ProductRepo, find_repo
from pibmo_relay.install.store import is_store
from pibmo_relay.locate import CONFIG_ENV, configured_store, read_config
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster

_RERUN = "Run `pibmo-relay-install` in this repo."


def problems(cwd: Path, store: Path, roster: Roster) -> list[tuple[str, str]]:
    """Each fault in the set-up of the product repo around `cwd`, with its remedy.

    Empty if there is no such repo, nothing was installed there, or it belongs to another store.
    """
    repo = find_repo(cwd)
    if repo is None:
        return []
    config = repo.config_homes[0] / CONFIG_ENV
    instances = scripts.installed_instances(repo.root)
    agents = hosts.registered(repo.root, {*instances, roster.instance_name})
    if not (config.exists() or instances or agents):
        return []
    repoint = f"Run `pibmo-relay-install --store {store}` in this repo."
    found = []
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
    return [*found, *_tracked(repo, roster.instance_name, agents)]


def _overridden(store: Path, named: Path) -> Iterator[tuple[str, str]]:
    exported = os.environ.get("RELAY_STORE_DIR")
    if exported and Path(exported).expanduser().resolve() == store.resolve():
        yield (
            f"RELAY_STORE_DIR makes {store} the store, but this repo's is {named}.",
            "Unset RELAY_STORE_DIR.",
        )


def _tracked(
    repo: ProductRepo, instance: str, agents: list[hosts.Host]
) -> Iterator[tuple[str, str]]:
    """Whatever the installer would change, or refuse to."""
    try:
        edits = plan_tracked(repo, instance, agents)
    except RelayError as error:
        yield error.message, "Then run `pibmo-relay-install` in this repo."
        return
    for edit in edits.changes:
        if edit.old is None:
            fault = "is missing"
        elif edit.new is None:
            fault = f"is left from before the instance was called {instance!r}"
        elif edit.old == edit.new:
            fault = "is not executable"
        elif edit.name == ".gitignore":
            fault = "does not list .relay/"
        else:
            fault = "is out of date" if edit.executable else "lacks part of the mail set-up"
        yield f"{edit.name} {fault}.", _RERUN
