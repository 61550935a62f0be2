"""Judging claims on a transaction, as whoever pushes does."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import pytest

from pibmo_relay.model import leases as model
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.leases import Candidate, Claim, lease_seconds
from pibmo_relay.store import leases
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.transaction import Transaction

NOW = datetime(2027, 1, 1, tzinfo=UTC)
_nonces = count()


def claim(kind, role="ann", **terms):
    terms.setdefault("deadline", NOW + timedelta(days=1))
    return Claim(kind=kind, role=role, nonce=f"{next(_nonces):032x}", **terms)


def reserving(*paths, **terms):
    return claim("reserve", paths=paths, **terms)


@pytest.fixture
def store(desk):
    return open_store(desk.lead.store, print)


def land(store, *claims, now=NOW):
    """The verdicts, as the commit holds them."""
    with store.transaction() as tx:
        leases.upkeep(store, tx, now)
        leases.judge(tx, claims, now)
    return [leases.verdict(store.snapshot(), one) for one in claims]


def test_claims_in_one_push_get_different_tasks_until_there_are_none(store, post):
    tasks = tuple(Candidate(post(), 0, "lead") for _ in range(2))
    one, two, three = land(store, *(claim("take", r, tasks=tasks) for r in ("ann", "bob", "cat")))
    assert [(v.leases[0].task, v.leases[0].generation) for v in (one, two)] == [
        (tasks[0], 1),
        (tasks[1], 2),
    ]
    assert (three.refusal, three.leases[0].holder) == ("held", "ann")


@pytest.mark.parametrize("ending", ["reply", "cancel", "purge"])
def test_a_stale_claim_cannot_have_a_closed_task(desk, store, post, ending):
    task = post()
    member, options = (desk.bob, {"body": "Done."}) if ending == "reply" else (desk.lead, {})
    member.do(ending, task, **options)
    assert land(store, claim("take", tasks=(Candidate(task, 0, "lead"),)))[0].refusal == "closed"


def test_a_task_is_free_again_if_its_answer_is_purged_or_never_arrives(desk, store, post):
    purged, missing = post(), post()
    desk.lead.do("purge", desk.bob.do("reply", purged, body="Done.").id)
    with store.transaction() as tx:
        tx.mark("lead", missing, model.closing_fact(str(uuid4())), NOW)
    claims = [claim("take", tasks=(Candidate(task, 0, "lead"),)) for task in (purged, missing)]
    assert [verdict.refusal for verdict in land(store, *claims)] == [None, None]


def test_a_claim_is_judged_once_and_never_after_its_deadline(store):
    deadline = NOW + timedelta(seconds=20)
    first, refused = reserving("a", deadline=deadline), reserving("a", deadline=deadline)
    verdicts = land(store, first, refused)
    land(store, claim("release", generations=(1,)))
    assert land(store, first, refused) == verdicts
    assert leases.on_record(store.snapshot()) == ()

    land(store, reserving("b"), now=deadline + leases.VERDICT_MARGIN)
    assert leases.verdict(store.snapshot(), first) == verdicts[0]
    later = deadline + leases.VERDICT_MARGIN + timedelta(minutes=1)
    assert land(store, reserving("c"), first, now=later)[1] is None


@pytest.mark.parametrize(
    ("path", "granted"),
    [("src/a", False), ("src", False), ("src/a/b", False), (".", False), ("src/ab", True)],
)
def test_paths_overlap_only_by_whole_names(store, path, granted):
    verdict = land(store, reserving("src/a"), reserving("free", path, role="bob"))[1]
    assert verdict.granted == granted
    assert len(leases.on_record(store.snapshot())) == 1 + granted


def test_an_ousted_holder_can_neither_renew_nor_release_the_new_lease(store):
    land(store, reserving("a", seconds=60))
    expiry = NOW + timedelta(seconds=60)
    assert not land(store, reserving("a"), now=expiry - timedelta(microseconds=1))[0].granted
    late = [claim(kind, generations=(1,)) for kind in ("renew", "release")]
    thief = claim("release", "bob", generations=(2,))
    verdicts = land(store, reserving("a"), *late, thief, now=expiry)
    assert [verdict.refusal for verdict in verdicts] == [None, "lost", "lost", "lost"]
    assert [lease.generation for lease in leases.on_record(store.snapshot())] == [2]


def test_a_generation_is_above_all_that_the_claimant_has_seen(store):
    verdicts = land(store, reserving("a", seen=40), reserving("b"))
    assert [verdict.leases[0].generation for verdict in verdicts] == [41, 42]


def test_live_leases_are_bounded_and_expired_ones_make_room(store):
    full = [reserving(*(f"{n}/{m}" for m in range(100)), seconds=1) for n in range(10)]
    assert [v.refusal for v in land(store, *full, reserving("x"))] == [None] * 10 + ["full"]
    assert land(store, reserving("x"), now=NOW + timedelta(seconds=1))[0].granted
    assert len(leases.on_record(store.snapshot())) == 1


def test_a_stranger_is_granted_nothing(store):
    assert land(store, reserving("a", role="nobody"))[0].refusal == "retired"


def test_malformed_lines_and_parked_claims_are_passed_over(store):
    good = reserving("é/a", reason="why")
    fields = json.loads(good.encode())
    faults = [{"kind": []}, {"paths": ["../x"]}, {"paths": []}, {"seconds": 1e9}, {"role": 5}]
    faults += [{"tasks": [[1]]}, {"deadline": "soon"}, {"seen": 1 << 60}, {"tasks": None}]
    land(store, reserving("kept"))
    tx = Transaction(store.snapshot())
    for other, data in [(reserving("x"), b"\xff["), (reserving("x"), good.encode())]:
        tx.files[other.path] = data
    for fault in faults:
        other = reserving("x")
        tx.files[other.path] = json.dumps(fields | {"nonce": other.nonce} | fault).encode()
    tx.files[good.path] = good.encode()
    live = store.snapshot().read(model.LIVE_FILE, 1000)
    tx.files[model.LIVE_FILE] = b'<<<<<<<\n{"id": 1}\n[]\n\xff\n' + live
    snapshot = store.at(tx.write("Odd files"))
    assert leases.parked_claims(snapshot) == [good]
    assert [lease.paths for lease in leases.on_record(snapshot)] == [("kept",)]


@pytest.mark.parametrize("text", ["", "30", "0s", "-5m", "25h", "1w", "m", "1e3s", "٣m", "0.2s"])
def test_a_bad_length_is_refused(text):
    with pytest.raises(RelayError, match="1s to 24h"):
        lease_seconds(text)


def test_lengths_add_up():
    assert [*map(lease_seconds, ("90s", "1h30m", "1.5h", "1d", 5))] == [90, 5400, 5400, 86400, 5]


def test_releasing_a_path_twice_leaves_the_rest_of_its_lease(store):
    land(store, reserving("a", "b"))
    twice = [claim("release", generations=(1,), paths=("a",)) for _ in range(2)]
    assert [verdict.refusal for verdict in land(store, *twice)] == [None, "lost"]
    assert [lease.paths for lease in leases.on_record(store.snapshot())] == [("b",)]


def test_one_release_ends_a_task_a_whole_lease_and_part_of_another(desk, post):
    task = post()
    desk.ann.do("take", task)
    for paths in (["a", "b"], ["c"]):
        desk.ann.do("reserve", paths)
    desk.ann.do("release", [task, "a", "c"])
    assert [held.lease.paths for held in desk.ann.do("status").holding] == [("b",)]


def test_cancelling_a_request_renews_its_senders_leases(desk, clock):
    lease = desk.lead.do("reserve", "a", duration="10m")
    request = desk.lead.send("ann", type="request").id
    clock.advance(minutes=6)
    desk.lead.do("cancel", request)
    assert desk.ann.do("reserved", "a")[0].until > lease.until + timedelta(minutes=5)
