"""Everything that the installer puts in a product repo, and takes out again."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Collection, Sequence
from pathlib import Path

from pibmo_relay.install import guide, hosts, scripts
from pibmo_relay.install.edits import Edits, with_paragraph, without_span
from pibmo_relay.install.hosts import HOSTS, Host
from pibmo_relay.install.repo import ProductRepo
from pibmo_relay.locate import CONFIG_ENV, parse_config
from pibmo_relay.model.errors import RelayError

_CONFIG_HEADING = "# Written by pibmo-relay-install. Machine-specific; not tracked.\n"
_IGNORE = "# This machine's mail settings.\n.relay/\n"
# The line in .gitignore is on one branch, and config.env outlasts a change of branch.
_IGNORE_ALL = (os.path.join(".relay", ".gitignore"), "*\n")


def plan_install(
    repo: ProductRepo,
    store: Path,
    instance: str,
    agents: Sequence[Host],
    former: Collection[str] = (),
) -> Edits:
    """The changes that set `repo` up. Raises RelayError if one would lose a person's work.

    What was installed under another name, or under a `former` one, is renamed.
    """
    edits = plan_tracked(repo, instance, agents, former)
    values = {"RELAY_STORE_DIR": str(store), "RELAY_BIN": _program()}
    for home in repo.config_homes:
        config = home / CONFIG_ENV
        text = _with_values(edits.read(config) or _CONFIG_HEADING, values)
        parse_config(text, str(config))
        edits.write(config, text, tracked=False)
        if edits.read(home / _IGNORE_ALL[0]) is None:
            edits.write(home / _IGNORE_ALL[0], _IGNORE_ALL[1], tracked=False)
    return edits


def plan_tracked(
    repo: ProductRepo, instance: str, agents: Sequence[Host], former: Collection[str] = ()
) -> Edits:
    """The part of `plan_install` that is committed, and so is the same on every machine."""
    edits = Edits(repo.root)
    former = sorted((scripts.installed_instances(repo.root) | {*former}) - {instance})
    for name in former:
        scripts.remove(edits, name)
    scripts.add(edits, instance)
    ignored = edits.read(".gitignore")
    if not re.search(r"(?m)^/?\.relay/? *$", ignored or ""):
        edits.write(".gitignore", with_paragraph(ignored, _IGNORE))
    for host in dict.fromkeys([*agents, *hosts.registered(repo.root, former)]):
        hosts.register(edits, host, instance, former)
        guide.add(edits, host.guide, instance)
    return edits


def plan_uninstall(repo: ProductRepo, known: Collection[str] = ()) -> Edits:
    """The changes that undo `plan_install`. `known` names instances whose scripts may be gone."""
    edits = Edits(repo.root)
    instances = sorted(scripts.installed_instances(repo.root) | {*known})
    for name in instances:
        scripts.remove(edits, name)
    for host in hosts.registered(repo.root, instances):
        hosts.unregister(edits, host, instances)
    for host in HOSTS.values():
        if guide.BEGIN in hosts.peek(repo.root / host.guide):
            guide.remove(edits, host.guide)
    if _IGNORE in hosts.peek(repo.root / ".gitignore"):
        ignored = edits.read(".gitignore") or ""
        start = ignored.index(_IGNORE)
        edits.write(".gitignore", without_span(ignored, start, start + len(_IGNORE)))
    for home in repo.config_homes:
        config = home / CONFIG_ENV
        left = _with_values(edits.read(config) or "", {"RELAY_STORE_DIR": None, "RELAY_BIN": None})
        left = left.replace(_CONFIG_HEADING, "")
        edits.write(config, left if left.strip() else None, tracked=False)
        others = {path.name for path in config.parent.glob("*")} - {config.name, ".gitignore"}
        if not left.strip() and not others and edits.read(home / _IGNORE_ALL[0]) == _IGNORE_ALL[1]:
            edits.write(home / _IGNORE_ALL[0], None, tracked=False)
    return edits


def quote(value: str) -> str:
    """`value` as one shell word that expands to nothing else."""
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", value):
        raise RelayError(
            "bad_path", f"The path {value!r} has a control character or is not UTF-8. Use another."
        )
    return shlex.quote(value) if re.search(r'["$`\\!]', value) else f'"{value}"'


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
