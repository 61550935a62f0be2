"""The engine under the suite, and the suite's own commands."""

import json
import os
import shlex
import shutil
from functools import partial

import pytest
import trio

from pibmo_relay import Policy
from pibmo_relay.store.transaction import Transaction
from stress.clients.library import open_library
from stress.cluster import open_cluster
from stress.faults import FAULTS, process
from stress.git import workspace
from stress.nemesis import run_faults, schedule
from stress.plan import Plan, Topology
from stress.remotes import Transport
from stress.report import verdict
from stress.run import run
from stress.soak import plan_for
from stress.workload import Workload


def test_a_soak_keeps_its_results(stress, tmp_path):
    soak = (
        "soak",
        "--seeds=3",
        "--operations=20",
        "--faults=rewind",
        "--json",
        f"--out={tmp_path}",
    )
    first = stress(*soak)
    assert first.json["fault_hits"].keys() == {"rewind"}
    assert first.json["operations"] > 20

    again = stress(*soak)
    assert (again.json, again.stderr) == (first.json, "")


def test_the_chart_marks_the_faults(stress, tmp_path):
    chart = tmp_path / "latency.svg"
    small = ("--members=2", "--operations=20", "--backlog=0", "--transport=path", "--agents=0")
    assert "PASSED" in stress(*small, "--faults=skew,remote-gc", f"--chart={chart}").stdout
    assert ">skew<" in chart.read_text()
    assert ">remote-gc<" in chart.read_text()


@pytest.mark.parametrize(
    ("transport", "topology"),
    [
        (Transport.PATH, Topology.SHARED),
        (Transport.DAEMON, Topology.PER_MEMBER),
        pytest.param(Transport.SSH, Topology.MIXED, marks=pytest.mark.hosts),
        pytest.param(Transport.GITEA, Topology.PER_MEMBER, marks=pytest.mark.hosts),
    ],
)
def test_no_mail_is_lost_on_other_transports(transport, topology):
    faults = ("partition", "lost-reply", "rewind")
    if transport in (Transport.SSH, Transport.GITEA):
        faults += ("kill", "decline", "no-custom-refs", "no-deletions", "remote-lock", "remote-gc")
        faults += ("size-limit", "ref-limit", "guard-branch")
    team = {"members": 3, "topology": topology, "transport": transport}
    result = run(Plan(operations=60, volume=4, leases=0.3, faults=faults, **team)).as_json()
    assert result["passed"], verdict(result)
    assert result["bound_files"]
    assert result["leases_granted"]


def test_a_lone_writer_is_killed_at_every_step_that_the_fault_names():
    plan = Plan(members=1, operations=0, faults=("kill-steps",))

    async def load(root):
        async with open_cluster(root, plan, partial(open_library, policy=Policy())) as cluster:
            await run_faults(cluster, plan, Workload(cluster, plan))
        return cluster.history

    with workspace() as root:
        history = trio.run(load, root)
    (injection,) = history.injections
    assert injection.detail == f"m000: {'; '.join(process.QUIET_STEPS + process.RACE_STEPS)}"
    assert not history.violations


def test_a_failure_keeps_its_repositories_and_says_how_to_repeat_it(monkeypatch, stress):
    monkeypatch.setattr(Transaction, "mark", lambda *_: False)
    result = run(Plan(seed=7, members=2, operations=40))
    summary = result.as_json()

    assert "lost" in {violation.rule for violation in result.violations}
    assert (result.kept / "remote/mail.git/HEAD").exists()
    assert len((result.kept / "history.jsonl").read_text().splitlines()) == summary["operations"]
    assert str(result.kept) in verdict(summary)
    shutil.rmtree(result.kept)

    command = verdict(summary).partition("Repeat the plan: python -m stress ")[2].splitlines()[0]
    again = stress(*shlex.split(command), "--json").json
    assert again["plan"] == json.loads(json.dumps(summary["plan"]))
    assert again["kept"] is None


def test_a_machine_that_allows_no_private_mount_is_told_so(stress, tmp_path):
    unshare = tmp_path / "unshare"
    unshare.write_text("#!/bin/sh\necho 'Operation not permitted' >&2; exit 1\n")
    unshare.chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "STRESS_GITEA": "absent"}
    assert "not permitted" in stress("--faults=full-tmpfs", env=env, expect=2).stderr
    every_fault = stress("--transport=gitea", env=env, expect=2)
    assert "NO FULL FILE SYSTEM IS TESTED" in every_fault.stderr


def test_the_seed_decides_the_order_of_faults():
    first, same, other = (schedule(Plan(seed=seed, faults=tuple(FAULTS))) for seed in (1, 1, 2))
    assert first == same != other
    assert sorted(name for act in first for name in act) == sorted(FAULTS)
    assert ["truncate"] in first


def test_twenty_seeds_of_a_soak_pair_every_transport_with_every_topology():
    transports = [Transport.PATH, Transport.DAEMON, Transport.HTTP]
    plans = [plan_for(seed, 2500, transports) for seed in range(1, 21)]
    assert len({(plan.transport, plan.topology) for plan in plans}) == 9
    assert {name for plan in plans for name in plan.faults} >= FAULTS.keys() - {"full-tmpfs"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--faults=kil", "no fault 'kil'"),
        ("--transport=path --faults=http-429", "no fault 'http-429' on path"),
        ("--transport=path --delay=50", "a path has no round trip"),
        ("soak --seeds=9-1", "'9-1' is not valid"),
        ("bench --members=129", "between 1 and 128"),
        ("--transport=gitea", "needs gitea"),
    ],
)
def test_what_cannot_be_run_is_refused(stress, arguments, complaint):
    refused = stress(*arguments.split(), env={"STRESS_GITEA": "absent"}, expect=2)
    assert complaint in refused.stderr
