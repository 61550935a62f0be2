"""What the installer adds to a product repo to be committed, and takes out again."""

import re
from collections.abc import Collection, Sequence

from pibmo_relay.install import guide, host_hooks, host_server, hosts, scripts
from pibmo_relay.install.hosts import HOSTS, Host
from pibmo_relay.install.plan import FilePlan, peek, with_paragraph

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


def remove(plan: FilePlan, known: Collection[str] = ()) -> None:
    """`known` names instances whose scripts may be gone."""
    instances = sorted(scripts.installed_instances(plan.root) | {*known})
    for name in instances:
        scripts.remove(plan, name)
    for host in hosts.registered(plan.root, instances):
        host_hooks.remove(plan, host, instances)
        host_server.remove(plan, host, instances)
    for host in HOSTS.values():
        if guide.BEGIN in peek(plan.root / host.guide):
            guide.remove(plan, host.guide)
    plan.remove_paragraph(".gitignore", _IGNORE)
