"""What the installer adds to a product repo to be committed, and takes out again."""

import re
from collections.abc import Collection, Sequence

from pibmo_relay.install import guide, host_hooks, host_server, hosts, scripts
from pibmo_relay.install.hosts import HOSTS, Host
from pibmo_relay.install.plan import FilePlan, peek, with_paragraph
from pibmo_relay.install.repo import ProductRepo

_IGNORE = "# This machine's mail settings.\n.relay/\n"


def add(
    plan: FilePlan, instance: str, agents: Sequence[Host], former: Collection[str] = ()
) -> None:
    """Raises RelayError if a change would lose a person's work.

    What was installed under another name, or under a `former` one, is renamed.
    """
    former = sorted((scripts.installed_instances(plan.root) | {*former}) - {instance})
    for name in former:
        scripts.remove(plan, name)
    scripts.add(plan, instance)
    ignored = plan.read(".gitignore")
    if not re.search(r"(?m)^/?\.relay/? *$", ignored or ""):
        plan.write(".gitignore", with_paragraph(ignored, _IGNORE))
    for host in dict.fromkeys([*agents, *hosts.registered(plan.root, former)]):
        host_hooks.add(plan, host, instance, former)
        host_server.add(plan, host, instance, former)
        guide.add(plan, host.guide, instance)


def remove(plan: FilePlan, repo: ProductRepo, instances: Collection[str]) -> None:
    for name in sorted(instances):
        scripts.remove(plan, name)
    for host in hosts.registered(plan.root, instances):
        if host.name == "codex" and _lends_hooks(repo, host, instances):
            plan.notes.append(
                f"{host.hooks_file} stays, since Codex reads it for the other worktrees too. "
                "Run this again here once they are done."
            )
        else:
            host_hooks.remove(plan, host, instances)
        host_server.remove(plan, host, instances)
    for host in HOSTS.values():
        if guide.BEGIN in peek(plan.root / host.guide):
            guide.remove(plan, host.guide)
    plan.remove_paragraph(".gitignore", _IGNORE)


def _lends_hooks(repo: ProductRepo, host: Host, instances: Collection[str]) -> bool:
    linked = repo.other_worktrees if repo.root == repo.main else []
    return any(host in hosts.registered(tree, instances) for tree in linked)
