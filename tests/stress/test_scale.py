"""The store-size benchmark, on stores far too small for its figures to mean anything."""

import json
import sys
from pathlib import Path

import pytest

from stress.benchmarks.scale.build import Spec, cached_remote
from stress.benchmarks.scale.results import Target
from stress.benchmarks.scale.timing import Sample, interleave
from stress.benchmarks.scale.timing import run as timed
from stress.benchmarks.scale.traffic import (
    RARE_MESSAGES,
    RARE_WORD,
    THREAD_ID,
    THREAD_LENGTH,
    Shape,
)
from stress.git import HarnessError
from tests.support import Member, git, install, run

ROOT = Path(__file__).parents[2]


def scale(*options, expect=0):
    return run(sys.executable, "-m", "stress.benchmarks.scale", *options, cwd=ROOT, expect=expect)


def test_a_tiny_run_reports_every_target_and_leaves_its_cache_as_built(tmp_path):
    cache, out = tmp_path / "cache", tmp_path / "out"
    ran = scale(
        *("--sizes", "40,60", "--roles", "3", "--repeats", "1", "--batch-lines", "20"),
        *("--only", "cli:read,library:send,library:ask,mcp:thread,bytes,start-up,hook,batch"),
        *("--only", "batch-memory,throughput,join,reference", "--cache", cache, "--out", out),
    )
    targets = json.loads((out / "scale.json").read_text())["targets"]
    assert {target["group"] for target in targets} == {
        *("cli", "library", "mcp", "bytes", "start-up", "hook", "batch", "batch-memory"),
        *("throughput", "join", "reference"),
    }
    assert all(target["value"] > 0 and target["measure"] in ran.stdout for target in targets)
    assert ran.stdout == (out / "scale.md").read_text()
    for messages in (40, 60):
        remote = cache / Spec(messages, 3, Shape()).folder / "remote.git"
        assert len(git(remote, "ls-tree", "main:mail").splitlines()) == messages


def test_a_built_store_is_sound_and_its_flat_twin_holds_the_same_mail(tmp_path):
    spec = Spec(1040, 3, Shape(seed=2, words=10))
    remote, flat = (cached_remote(tmp_path, spec._replace(flat=f)) for f in (False, True))
    install("--store", tmp_path / "lead", "--remote-url", remote)
    lead = Member(tmp_path / "lead", "lead")

    lead.cli("doctor")
    assert len(lead.do("thread", THREAD_ID)) == THREAD_LENGTH
    assert lead.do("search", RARE_WORD).total == RARE_MESSAGES
    assert lead.inbox("archive")
    assert int(git(remote, "rev-list", "--count", "main")) > spec.messages
    assert len(git(remote, "ls-tree", "main:volumes/0001/mail").splitlines()) == 40
    paths = [git(one, "ls-tree", "-r", "--name-only", "main").split() for one in (remote, flat)]
    assert sorted(path.removeprefix("volumes/0001/") for path in paths[0]) == sorted(paths[1])
    assert git(flat, "show", "main:.relay-version") == "pibmo-relay/2"


def test_a_misspelt_row_is_refused():
    assert "Did you mean 'cli:send'?" in scale("--only", "cli:snd", expect=2).stderr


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


@pytest.mark.parametrize(("rule", "met"), [("at most", False), ("at least", True)])
def test_a_target_is_judged_by_its_ratio(rule, met):
    assert Target("cli", "send", "s", 0.3, 0.2, rule, 1.3).met is met
