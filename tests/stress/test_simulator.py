"""The simulator itself: that it repeats, kills as a kernel would, and finds and shrinks a bug."""

import json
import os
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from pibmo_relay.store.files import write_atomically
from pibmo_relay.store.locks import FileLock
from stress.clients import Clock
from stress.history import History, Outcome, Request
from stress.simulator import processes
from stress.simulator.bugs import BUGS
from stress.simulator.faults import FAULTS
from stress.simulator.machine import EPOCH
from stress.simulator.plans import command, plan_for
from stress.simulator.planting import plant
from stress.simulator.processes import Process
from stress.simulator.shrink import shrink
from stress.team import Team


def simulate(stress, *args):
    return json.loads(stress("simulate", "--json", *args).stdout)


def test_a_few_seeds_pass(stress):
    result = simulate(stress, "--seed=1-3", "--operations=80", "--members=3", "--jobs=1")
    assert result["passed"]
    assert result["online"] > result["operations"] / 2 > 100
    assert min(result["bound_files"], result["leases_granted"], len(result["fault_hits"])) > 0


def test_a_seed_repeats_byte_for_byte_in_any_process_and_folder(stress, monkeypatch, tmp_path):
    results = []
    for number, seed in enumerate((5, 5, 6), 1):
        (folder := tmp_path / ("x" * number)).mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        monkeypatch.setenv("PYTHONHASHSEED", str(number))
        plan = (f"--seed={seed}", "--operations=60", "--members=3", "--faults=crash,decline")
        results.append(simulate(stress, *plan))
    assert {"crash", "decline"} <= results[0]["fault_hits"].keys()
    assert results[0]["digest"] == results[1]["digest"] != results[2]["digest"]


@pytest.mark.parametrize(("last_step", "written"), [("file.renamed", []), ("later", ["first"])])
async def test_a_killed_process_tidies_nothing_and_only_its_locks_are_freed(
    tmp_path, monkeypatch, last_step, written
):
    monkeypatch.setattr(os, "pwrite", processes.pwrite)

    async def main():
        with FileLock(tmp_path / "lock").held(0):
            try:
                write_atomically(tmp_path / "first", b"")
                processes.step("later")
                await trio.sleep_forever()
            finally:
                write_atomically(tmp_path / "tidied", b"")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(Process(str(tmp_path), last_step.__eq__).run, main)

    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [*written, "lock"]
    with (lock := FileLock(tmp_path / "lock")).held(0):
        assert lock.holder_died


async def test_an_operation_is_judged_by_a_skew_that_began_during_it():
    clock, history = Clock(lambda: EPOCH), History(("a",), 0)

    async def perform(request):
        clock.skew = timedelta(days=-1)
        return Outcome("ok")

    member = SimpleNamespace(role="a", store=Path(), clock=clock, perform=perform)
    await Team([member], history, lambda: "").perform(member, Request("list", "a"))
    assert history.entries[0].clocks == (clock().timestamp(), EPOCH.timestamp())


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(plan):
        return plan.operations >= 90 and plan.members >= 4 and "rewind" in plan.faults

    short = shrink(plan_for(7, 1000, members=16, faults=tuple(FAULTS)), fails)
    assert (short.members, short.faults, short.leases) == (4, ("rewind",), 0)
    assert 90 <= short.operations < 100


def test_the_command_names_only_what_the_seed_did_not_pick():
    plan = plan_for(7, 50)
    assert command(plan) == "python -m stress simulate --seed 7 --operations 50"
    assert command(replace(plan, volume=2, faults=())).endswith(" 50 --volume 2 --faults none")


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_each_bug_still_fits_the_engine(bug, tmp_path):
    plant(bug, tmp_path)
    for edit in bug.edits:
        source = (tmp_path / "pibmo_relay" / edit.path).read_text()
        assert edit.new in source
        compile(source, edit.path, "exec")


def test_a_bug_is_found_shrunk_and_replayed(stress, monkeypatch, tmp_path):
    plant(next(bug for bug in BUGS if bug.name == "skipped-compare"), tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    plan = ("--seed=1", "--operations=20", "--members=2", "--faults=none", "--topology=per-member")
    found = json.loads(stress("simulate", "--json", *plan, expect=1).stdout)
    assert found["shortest"] != found["command"]
    again = stress(*found["shortest"].split()[3:], "--no-shrink", expect=1)
    assert found["violations"][0]["rule"] in again.stdout
    assert f"Repeat the plan: {found['shortest']}" in again.stdout
