"""The benchmark's bookkeeping. No test here depends on how fast anything is."""

import json
import time

import pytest
import trio

from stress.benchmarks import bench, scoreboard
from stress.clients.reference import TRIES, ReferenceLoop
from stress.measure import percentile
from stress.remotes import Transport
from stress.remotes.link import Link
from stress.remotes.servers import connect


def test_a_grid_is_saved_run_by_run_and_resumed(stress, tmp_path):
    small = (
        "bench",
        "--transports=path",
        "--members=2",
        "--sends=1",
        f"--out={tmp_path}",
        "--json",
    )
    stress(*small, "--runs=1", "--engines=ours,reference")
    first = (tmp_path / "runs.jsonl").read_text()
    result = stress(*small, "--runs=1").json

    saved = (tmp_path / "runs.jsonl").read_text()
    assert saved.startswith(first)
    assert json.loads(saved.removeprefix(first))["engine"] == "no-parking"
    assert [(row["on_branch"], row["gave_up"]) for row in result["rows"]] == [(2, 0)] * 3
    assert "| path | 2 | reference | 1 |" in (tmp_path / "bench.md").read_text()
    assert ">no-parking<" in (tmp_path / "bench.svg").read_text()
    assert {"An uncontended send", "64 tasks on one clone"} <= {
        t["name"] for t in result["targets"]
    }


def test_mail_that_was_given_up_on_does_not_count(monkeypatch):
    class AlwaysLoses(ReferenceLoop):
        async def round(self):
            return False

    monkeypatch.setattr("stress.clients.reference.BACKOFF_SECONDS", 0)
    monkeypatch.setitem(bench.ENGINES, "reference", AlwaysLoses.open)
    done = bench.measure(bench.Cell(Transport.PATH, 0, 2, 1, "reference"))
    assert (done["on_branch"], done["gave_up"], done["rounds"]) == (0, 2, [TRIES] * 2)


async def test_the_reference_loop_backs_off_for_39_seconds(autojump_clock, monkeypatch, tmp_path):
    async def lose(self):
        return False

    monkeypatch.setattr(ReferenceLoop, "round", lose)
    monkeypatch.setattr("random.uniform", lambda low, high: (low + high) / 2)
    assert await ReferenceLoop(tmp_path).deliver() == (False, 8)
    assert trio.current_time() == pytest.approx(39)


def test_runs_are_pooled_and_held_against_the_targets():
    def run(engine, seconds, slowest):
        cell = {"transport": "daemon", "delay": 50, "members": 32, "sends": 3, "engine": engine}
        latencies = [1.0] * 94 + [slowest] * 2
        counted = {"on_branch": 96, "gave_up": 0, "rounds": [2] * 96, "errors": []}
        return cell | counted | {"seconds": seconds, "latencies": latencies}

    rows = scoreboard.pool([run("ours", 4, 2), run("ours", 12, 4), run("reference", 48, 30)])
    assert (rows[0].throughput, rows[0].median, rows[0].p99) == (12, 1, 4)
    faster, sooner, *_ = scoreboard.grid_targets(rows)
    assert (faster.measured, faster.met) == ("6.0x", True)
    assert (sooner.measured, sooner.met) == ("7.5x", False)


def test_a_percentile_is_a_value_that_occurred():
    assert [percentile(range(1, 201), percent) for percent in (50, 99, 100)] == [100, 198, 200]


async def test_a_link_adds_its_round_trip_to_connecting_and_to_each_exchange(nursery):
    async def echo(stream):
        async for data in stream:
            await stream.send_all(data)

    (server,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, echo, [server])
    port = await Link(round_trip=0.05).listen(
        nursery, lambda: connect(server.socket.getsockname()[1])
    )
    started = time.monotonic()
    async with connect(port) as stream:
        for word in (b"one", b"two"):
            await stream.send_all(word)
            assert await stream.receive_some() == word
    assert time.monotonic() - started >= 0.15
