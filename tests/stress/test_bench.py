"""The benchmark's bookkeeping. No test here depends on how fast anything is."""

import time

import pytest
import trio

from stress.benchmarks import contention
from stress.benchmarks.results import Results, Target
from stress.benchmarks.scoreboard import Cell, Runs, score
from stress.clients.reference import TRIES, ReferenceLoop
from stress.measure import percentile
from stress.remotes import Transport
from stress.remotes.link import Link
from stress.remotes.servers import connect


def results_in(folder):
    return {path.stem: Results.decode(path.read_text()) for path in folder.glob("*.json")}


def test_parts_that_were_run_apart_make_one_report(stress, tmp_path):
    small = ("--transports=path", "--members=1,2", "--runs=1", f"--out={tmp_path}")
    stress("bench", "grid", *small)
    printed = stress("bench", "calls", *small).stdout

    report = (tmp_path / "bench.md").read_text()
    assert "| path, 2 members, reference |" in report
    assert "Requests for an uncontended send" in printed
    assert "Requests for an uncontended send" in report
    assert ">no-parking<" in (tmp_path / "grid.svg").read_text()
    assert all(target.met for target in results_in(tmp_path)["calls"].targets)


@pytest.mark.parametrize(
    ("part", "targets"),
    [("exchange", 1), ("tasks", 5), pytest.param("ssh", 4, marks=pytest.mark.hosts)],
)
def test_a_tiny_run_reports_its_targets(stress, tmp_path, part, targets):
    stress("bench", part, "--repeats=1", "--crowd=2", f"--out={tmp_path}")

    assert len(results_in(tmp_path)[part].targets) == targets


def test_a_part_that_cannot_run_is_named_and_fails_the_command(stress):
    ran = stress("bench", "check-in", env={"SGIT_VENV": "nowhere"}, expect=1)

    assert "**check-in failed:** set SGIT_VENV" in ran.stdout


@pytest.mark.parametrize("text", ["", "[]", '{"targets": [1], "figures": []}'])
def test_a_file_that_is_no_result_is_refused_before_anything_runs(stress, tmp_path, text):
    (tmp_path / "notes.json").write_text(text)

    assert "notes.json is not" in stress("bench", "calls", f"--out={tmp_path}", expect=2).stderr


def test_mail_that_was_given_up_on_does_not_count(monkeypatch):
    class AlwaysLoses(ReferenceLoop):
        async def round(self):
            return False

    monkeypatch.setattr("stress.clients.reference.BACKOFF_SECONDS", 0)
    monkeypatch.setitem(contention.ENGINES, "reference", AlwaysLoses.open)
    done = contention.measure(Cell(Transport.PATH, 0, 2, 1, "reference"))
    assert (done.on_branch, done.gave_up, done.rounds) == (0, 2, [TRIES] * 2)


async def test_the_reference_loop_backs_off_for_39_seconds(autojump_clock, monkeypatch, tmp_path):
    async def lose(self):
        return False

    monkeypatch.setattr(ReferenceLoop, "round", lose)
    monkeypatch.setattr("random.uniform", lambda low, high: (low + high) / 2)
    assert await ReferenceLoop(tmp_path).deliver() == (False, 8)
    assert trio.current_time() == pytest.approx(39)


def test_runs_are_pooled_and_held_against_the_targets():
    def run(seconds, slowest):
        return Runs(seconds, 96, 0, [1.0] * 94 + [slowest] * 2, [2] * 96, [])

    results = Results("crowd")
    ours, loop = (Cell(Transport.DAEMON, 50, 32, 3, engine) for engine in ("ours", "reference"))

    score(results, {ours: run(2, 2) + run(6, 4), loop: run(48, 30)})

    faster, sooner, *_ = results.targets
    assert [(t.value, t.met) for t in (faster, sooner)] == [(12, True), (7.5, False)]


@pytest.mark.parametrize(("rule", "met"), [("at most", False), ("at least", True)])
def test_a_target_is_judged_by_its_ratio(rule, met):
    assert Target("send", "s", 0.3, 0.2, rule, 1.3).met is met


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
