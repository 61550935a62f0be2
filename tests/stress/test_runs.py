"""The engine under the suite, and the suite's own commands."""

import json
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


def test_a_soak_loses_no_mail_under_every_fault_and_keeps_its_results(stress, tmp_path):
    soak = ("soak", "--seeds=2", "--operations=100", "--json", f"--out={tmp_path}")
    first = stress(*soak)
    assert first.json["fault_hits"].keys() == FAULTS.keys()
    assert first.json["operations"] > 100

    again = stress(*soak)
    assert (again.json, again.stderr) == (first.json, "")


def test_the_chart_marks_the_faults(stress, tmp_path):
    chart = tmp_path / "latency.svg"
    small = ("--members=2", "--operations=20", "--backlog=0", "--transport=path")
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
    plan = Plan(members=3, operations=80, topology=topology, transport=transport, faults=faults)
    result = run(plan).as_json()
    assert result["passed"], verdict(result)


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
    result = run(Plan(seed=7, members=2, operations=60))
    summary = result.as_json()

    assert "lost" in {violation.rule for violation in result.violations}
    assert (result.kept / "remote/mail.git/HEAD").exists()
    assert len((result.kept / "history.jsonl").read_text().splitlines()) == 60
    assert str(result.kept) in verdict(summary)
    shutil.rmtree(result.kept)

    command = verdict(summary).partition("Repeat the plan: python -m stress ")[2].splitlines()[0]
    again = stress(*shlex.split(command), "--json").json
    assert again["plan"] == json.loads(json.dumps(summary["plan"]))
    assert again["kept"] is None


def test_the_seed_decides_the_order_of_faults():
    first, same, other = (schedule(Plan(seed=seed, faults=tuple(FAULTS))) for seed in (1, 1, 2))
    assert first == same != other
    assert sorted(name for act in first for name in act) == sorted(FAULTS)
    assert ["truncate"] in first


def test_twenty_seeds_of_a_soak_pair_every_transport_with_every_topology():
    transports = [Transport.PATH, Transport.DAEMON, Transport.HTTP]
    plans = [plan_for(seed, 2500, transports) for seed in range(1, 21)]
    assert len({(plan.transport, plan.topology) for plan in plans}) == 9
    assert {name for plan in plans for name in plan.faults} == FAULTS.keys()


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
