"""The store-size benchmark, on stores far too small for its figures to mean anything."""

import sys

import pytest

from stress.benchmarks.results import Results
from stress.benchmarks.scale.build import Spec, cached_remote
from stress.benchmarks.scale.traffic import (
    RARE_MESSAGES,
    RARE_WORD,
    THREAD_ID,
    THREAD_LENGTH,
    Shape,
)
from stress.benchmarks.timing import Sample, interleave
from stress.benchmarks.timing import run as timed
from stress.git import HarnessError
from tests.support import Member, git, install


def test_a_tiny_run_reports_every_target_and_leaves_its_cache_as_built(stress, tmp_path):
    cache, out = tmp_path / "cache", tmp_path / "out"
    parts = ("bytes", "start-up", "hook", "batch", "batch-memory", "throughput", "join", "flat")
    ran = stress(
        *(
            "bench",
            "cli:read",
            "library:send-keyed",
            "library:ask",
            "mcp:thread",
            "clients",
            *parts,
        ),
        *("--sizes", "40,60", "--roles", "3", "--repeats", "1", "--batch-lines", "20"),
        *("--cache", cache, "--out", out),
    )
    found = {path.stem: Results.decode(path.read_text()).targets for path in out.glob("*.json")}
    assert found.keys() == {"cli", "library", "mcp", "clients", *parts}
    for targets in found.values():
        assert targets
        assert all(target.value > 0 and target.measure in ran.stdout for target in targets)
    assert ran.stdout == (out / "bench.md").read_text()
    for messages in (40, 60):
        remote = cache / Spec(messages, 3, Shape()).folder / "remote.git"
        assert len(git(remote, "ls-tree", "main:mail").splitlines()) == messages


def test_a_built_store_is_sound_and_shows_what_its_flat_twin_does(tmp_path):
    spec = Spec(2040, 3, Shape(seed=2, words=10))
    remote, flat = (cached_remote(tmp_path, spec._replace(flat=f)) for f in (False, True))
    lead, twin = (Member(tmp_path / name, "lead") for name in ("lead", "twin"))
    install("--store", lead.store, "--remote-url", remote)
    install("--store", twin.store, "--remote-url", flat)

    lead.cli("doctor")
    assert len(lead.do("thread", THREAD_ID)) == THREAD_LENGTH
    assert lead.do("search", RARE_WORD).total == RARE_MESSAGES
    for folder, unread in (("inbox", True), ("inbox", False), ("archive", False), ("sent", False)):
        assert lead.inbox(folder, unread=unread) == twin.inbox(folder, unread=unread) != []
    assert int(git(remote, "rev-list", "--count", "main")) > spec.messages
    assert len(git(remote, "show", "main:bound/0000.jsonl").splitlines()) == 1000
    assert len(git(remote, "ls-tree", "main:volumes/0002/mail").splitlines()) == 40
    assert git(flat, "show", "main:.relay-version") == "pibmo-relay/2"


def test_a_misspelt_row_is_refused(stress):
    assert "Did you mean 'cli:send'?" in stress("bench", "cli:snd", expect=2).stderr


def test_rivals_take_turns_and_the_warm_up_is_not_counted():
    turns, times = [], iter([99, 99, 1, 2, 4, 3, 5, 60])

    def rival(name):
        return lambda: turns.append(name) or Sample(next(times))

    medians = interleave({"a": rival("a"), "b": rival("b")}, 3)
    assert "".join(turns) == "abbaabba"
    assert medians == {"a": Sample(4), "b": Sample(3)}


def test_peak_memory_is_the_programs_own():
    ballast = b"x" * (100 << 20)
    idle, busy = (timed(sys.executable, "-c", f"b'x' * {size}") for size in (1, len(ballast)))
    assert idle.memory < len(ballast) < busy.memory


def test_a_command_that_gives_a_notice_is_not_timed():
    with pytest.raises(HarnessError, match="only queued"):
        timed("sh", "-c", "echo only queued >&2")
