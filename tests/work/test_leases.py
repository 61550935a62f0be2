"""Tasks and reservations between clones, through the library."""

import os
from contextlib import closing, suppress

import pytest
import trio

from pibmo_relay import Draft, NoVerdictError, RelayError, UnavailableError
from pibmo_relay.mailbox.workload import lost_leases
from pibmo_relay.model.layout import AUTO_UPGRADE_FILE
from pibmo_relay.store import grants
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.index import Index
from pibmo_relay.store.leases import has_abandoned
from tests.support import git, run
from tests.work.conftest import BUILDERS


def holding(member):
    return [held.lease for held in member.do("status").holding]


def unavailable(member, *call, **options):
    with pytest.raises(UnavailableError) as caught:
        member.do(*call, **options)
    return caught.value


def told(member, words):
    return sum(words in line for line in member.notices)


def test_a_task_has_one_taker_and_leaves_the_others_in_peace(team, post):
    task = post()
    assert task in team.bob.do("notify")
    taken = team.ann.do("take")
    assert (taken.id, taken.message.body, taken.lease.holder) == (task, "Some words.", "ann")

    error = unavailable(team.bob, "take", task)
    assert (error.code, error.lease) == ("held", taken.lease)
    assert "ann" in error.message
    assert taken.lease.expiry in error.message
    assert unavailable(team.bob, "take").code == "nothing_free"
    assert unavailable(team.ann, "take", task).code == "held"
    assert (team.bob.do("notify"), team.bob.do("status").owed) == ("", [])

    team.ann.do("release", task[:8])
    assert task in team.bob.do("notify")
    assert team.bob.do("take", task).lease.generation > taken.lease.generation
    team.bob.do("reply", task, body="Built.")
    assert "leases/live.jsonl" not in team.files()
    assert team.cat.do("notify") == ""
    assert unavailable(team.cat, "take", task).code == "closed"
    assert team.lead.do("wait", reply_to=task, timeout=0).messages[0].message.sender == "bob"
    assert not told(team.ann, "no longer") + told(team.bob, "no longer")


def test_take_chooses_the_most_urgent_and_then_the_oldest(desk, post):
    old, new, urgent = post(), post(), post(priority="urgent")
    assert [desk.ann.do("take").id for _ in range(3)] == [urgent, old, new]
    assert told(desk.ann, f"You also hold {urgent}")


def test_only_a_recipient_can_take_and_only_a_task(desk, post):
    request = desk.lead.send("ann", type="request").id
    for member, one, code in ((desk.ann, request, "not_a_task"), (desk.lead, post(), "not_yours")):
        with pytest.raises(RelayError) as caught:
            member.do("take", one)
        assert caught.value.code == code


async def test_workers_at_once_drain_each_task_exactly_once(team):
    drafts = [Draft(to="@builders", subject="Build", body="b", any=True)] * 6
    tasks, done = team.lead.do("send_batch", drafts).ids, []
    members = [getattr(team, role) for role in BUILDERS] + [team.member("ann", "second")]

    async def work(member):
        async with member.open() as relay:
            with suppress(UnavailableError):
                while taken := await relay.take():
                    done.append(taken)
                    await relay.reply(taken.id, body="Done.")

    async with trio.open_nursery() as nursery:
        for member in members:
            nursery.start_soon(work, member)
    assert sorted(taken.id for taken in done) == sorted(tasks)
    assert len({taken.lease.generation for taken in done}) == len(tasks)
    assert team.lead.do("status").unanswered == []


async def test_an_uncontended_take_is_one_fetch_and_one_push(team, post):
    worker = team.ann
    post()
    async with worker.open() as relay:
        await relay.take()
        assert (relay.stats.fetches, relay.stats.pushes) == (1, 1)
        assert (await relay.status(offline=True)).pending == 0


async def test_a_waiting_worker_gets_a_new_task_and_one_whose_holder_died(team, post):
    worker, taken = team.bob, []
    abandoned = post()
    team.ann.do("take", duration=1)
    async with worker.open() as relay, trio.open_nursery() as nursery:
        assert (await relay.take(wait=60)).id == abandoned
        nursery.start_soon(lambda: relay.take(wait=60, show=taken.append))
        fresh = await trio.to_thread.run_sync(post)
    assert [one.id for one in taken] == [fresh]


def test_a_holder_is_told_once_of_being_ousted_cancelled_or_overtaken(team, post, clock):
    ousted, cancelled, overtaken = post(), post(), post()
    team.ann.do("take", ousted, duration="1m")
    for task in (cancelled, overtaken):
        team.ann.do("take", task)
    clock.advance(minutes=2)
    team.bob.do("take", ousted)
    team.bob.do("reply", overtaken, body="Done.")
    team.lead.do("cancel", cancelled)
    assert holding(team.ann) == holding(team.ann) == []
    assert told(team.ann, f"{ousted}: bob has taken it over") == 1
    assert told(team.ann, f"lead has cancelled the task {cancelled}") == 1
    assert told(team.ann, f"bob has answered the task {overtaken}") == 1


def test_a_holder_who_reserves_again_is_not_told_that_it_ousted_itself(team, clock):
    team.ann.do("reserve", ["a.py"], duration="1m")
    clock.advance(minutes=2)
    team.ann.do("reserve", ["a.py", "b.py"])
    assert len(holding(team.ann)) == 1
    assert told(team.ann, "no longer hold") == 0


def test_an_ousted_holders_answer_still_closes_the_task(team, post, clock):
    task = post()
    team.ann.do("take", duration="1m")
    clock.advance(minutes=2)
    team.bob.do("take")
    assert any("bob has taken" in n for n in team.ann.do("reply", task, body="Late.").notices)
    assert holding(team.bob) == []
    assert told(team.bob, "ann has answered") == 1


@pytest.mark.parametrize("remote", [True, False])
def test_a_holders_own_writes_renew_and_its_neighbours_do_not(team, clock, remote):
    ann, bob = (team.member(role, "shared", remote=remote) for role in ("ann", "bob"))
    lease = ann.do("reserve", "a", duration="10m")
    for _ in range(3):
        clock.advance(minutes=6)
        ann.send("lead")
    (renewed,) = holding(ann)
    assert renewed.generation == lease.generation
    for _ in range(2):
        clock.advance(minutes=6)
        bob.send("lead")
    assert holding(ann) == holding(ann) == []
    assert told(ann, "expired") == 1
    assert bob.do("reserve", "a").generation > lease.generation


def test_an_expired_task_comes_back_into_banners_without_its_holder(team, post, clock):
    task = post()
    team.ann.do("take", duration="1m")
    clock.advance(minutes=2)
    assert [one.lease.holder for one in team.lead.do("team").expired] == ["ann"]
    assert [message.id for message in team.bob.do("status").owed] == [task]
    clock.advance(minutes=5)
    team.lead.do("flush")
    assert task in team.bob.do("notify")


def test_tasks_in_a_bound_volume_are_taken_and_closed_as_any_other(team, post):
    team.lead.git("config", "relay.volumeSize", "2")
    done, free = post(), post()
    stale = team.bob
    team.ann.do("reply", done, body="Done.")
    for _ in range(6):
        team.lead.send("cat")
    assert not {done, free} & {*team.mail()}
    assert unavailable(stale, "take", done).code == "closed"
    assert stale.do("take").id == free
    stale.do("reply", free, body="Done.")
    assert "leases/live.jsonl" not in team.files()


def test_a_store_that_may_have_older_members_gets_no_task_or_lease(desk):
    with open_store(desk.ann.store, print).transaction() as tx:
        tx.files[AUTO_UPGRADE_FILE] = None
    for attempt in (lambda: desk.ann.do("reserve", "a"), lambda: desk.ann.send("bob", any=True)):
        with pytest.raises(RelayError, match="pibmo-relay upgrade"):
            attempt()
    desk.ann.do("upgrade")
    assert desk.ann.do("reserve", "a").generation == 1


def test_a_caller_that_is_killed_after_its_push_leaves_nothing_held(team, post):
    ann, task = team.ann, post()
    pid = team.root / "pid"
    team.hook("post-receive", f"kill -9 $(cat {pid})")
    command = f"echo $$ > {pid}; exec pibmo-relay --store {ann.store} --role ann take"
    run("sh", "-c", command, expect=-9)
    team.hook("post-receive", None)
    assert unavailable(team.bob, "take").lease.holder == "ann"
    assert holding(ann) == []
    assert team.bob.do("take").id == task


def test_reserving_is_all_or_none_and_releasing_is_by_path(team):
    team.ann.do("reserve", ["src/a.py", "src/b.py", "docs"], reason="rename")
    error = unavailable(team.bob, "reserve", ["README.md", "docs/x.md"])
    assert (error.lease.paths, error.lease.reason) == (("docs",), "rename")
    assert holding(team.bob) == []
    assert [one.paths for one in team.bob.do("reserved", "src")] == [("src/a.py", "src/b.py")]
    assert team.ann.do("reserved", "src") == []

    assert unavailable(team.bob, "release", "docs").code == "not_held"
    assert unavailable(team.ann, "release", "docs/x.md").code == "not_held"
    assert unavailable(team.ann, "release", "docs", generation=9).code == "not_held"
    team.ann.do("release", "src")
    assert [lease.paths for lease in holding(team.ann)] == [("docs",)]
    team.bob.do("reserve", "src/a.py")
    assert team.ann.do("renew", duration="2h")[0].seconds == 7200
    team.ann.do("release", None)
    assert [len(one.holding) for one in team.lead.do("team").members] == [0, 0, 1, 0]


def test_a_path_has_one_name_in_every_worktree_and_spelling(desk, tmp_path):
    product, linked = tmp_path / "product", tmp_path / "linked"
    (product / "src").mkdir(parents=True)
    git(product, "init")
    git(product, "commit", "--allow-empty", "-m", "Start")
    git(product, "worktree", "add", linked)
    (product / "link").symlink_to("src")
    lease = desk.ann.do("reserve", ["./cafe\u0301.py", "../link//[id].tsx"], root=product / "src")
    assert lease.paths == ("src/café.py", "src/[id].tsx")
    assert desk.bob.do("reserved", linked / "src/café.py", root=linked)


@pytest.mark.parametrize(
    ("paths", "options", "code"),
    [
        (["ok", "../outside"], {}, "bad_path"),
        ("/etc/passwd", {}, "bad_path"),
        ("src/*.py", {}, "bad_path"),
        ("", {}, "bad_path"),
        ([], {}, "bad_path"),
        (os.fsdecode(b"\xff"), {}, "bad_path"),
        ("a/" * 600, {}, "bad_path"),
        ([str(n) for n in range(101)], {}, "bad_path"),
        ("ok", {"duration": float("nan")}, "bad_duration"),
        ("ok", {"reason": "x" * 201}, "bad_reason"),
    ],
)
def test_a_bad_reservation_changes_nothing(desk, paths, options, code):
    before = desk.ann.head
    with pytest.raises(RelayError) as caught:
        desk.ann.do("reserve", paths, **options)
    assert (caught.value.code, desk.ann.head) == (code, before)


async def test_a_grant_whose_answer_was_lost_is_released_at_the_next_contact(team, monkeypatch):
    async with team.ann.open() as relay:
        decide = relay.replica.decide

        async def losing_the_answer(claim, timeout):
            assert (await decide(claim, timeout)).granted

        monkeypatch.setattr(relay.replica, "decide", losing_the_answer)
        with pytest.raises(NoVerdictError):
            await relay.reserve("a")
        assert (await relay.status(offline=True)).holding == []
    team.ann.do("flush")
    team.bob.do("reserve", "a")


def test_a_task_that_could_not_be_shown_is_given_back(team, post):
    task = post()
    with pytest.raises(ZeroDivisionError):
        team.ann.do("take", show=lambda _: 1 / 0)
    team.ann.do("flush")
    assert team.bob.do("take").id == task


async def test_offline_nothing_is_granted_or_queued_and_a_release_follows_later(team):
    team.ann.do("reserve", "a")
    hidden = team.remote.rename(team.root / "hidden")
    async with team.ann.open(timeout=0.5) as relay:
        for attempt in (relay.take(), relay.reserve("b"), relay.release("a")):
            with pytest.raises(NoVerdictError):
                await attempt
        status = await relay.status(offline=True)
        assert (status.pending, status.holding) == (0, [])
    hidden.rename(team.remote)
    team.ann.do("flush")
    team.bob.do("reserve", ["a", "b"])


def test_a_rewind_is_reported_and_brings_back_no_lease_or_generation(team):
    team.lead.do("reserve", "other")
    before = git(team.remote, "rev-parse", "main")
    team.bob.do("flush")
    first = team.ann.do("reserve", "a")
    git(team.remote, "update-ref", "refs/heads/main", before)
    team.bob.do("reserve", "a")
    assert holding(team.ann) == []
    assert told(team.ann, "granted twice") == 1
    assert team.ann.do("reserve", "b").generation > first.generation


def test_a_claim_that_a_rewind_has_granted_again_is_given_back(team, on_event):
    ann, bob, lock = team.ann, team.bob, team.remote / "refs/heads/main.lock"
    team.lead.do("reserve", "other")
    before, parked = git(team.remote, "rev-parse", "main"), []
    ann.do("flush")
    lock.touch()
    on_event(park_finished=lambda: (parked.extend(team.parked()), lock.unlink()))
    first = ann.do("reserve", "a")
    git(team.remote, "update-ref", "refs/heads/main", before)
    bob.do("reserve", "b")
    git(team.remote, "update-ref", parked[0], parked[0].rpartition("/")[2])
    bob.do("flush")
    assert '"holder":"ann"' in git(team.remote, "show", "main:leases/live.jsonl")

    ann.do("flush")

    assert holding(ann) == []
    assert bob.do("reserve", "a").generation > first.generation


async def test_watch_tells_every_event_even_between_two_looks(desk, post, clock):
    async with desk.lead.open() as relay, relay.watch() as events:
        task, dropped = post(), post()
        desk.ann.do("take", task)
        desk.ann.do("release", task)
        desk.bob.do("take", task)
        desk.bob.do("reply", task, type="ack")
        desk.bob.do("reply", task, body="Done.")
        desk.lead.do("cancel", dropped)
        desk.cat.do("reserve", "a", duration="1m")
        clock.advance(minutes=2)
        seen = [await anext(events) for _ in range(10)]
    assert [f"{event.member} {event.kind}" for event in seen] == [
        *("lead sent", "lead sent", "ann taken", "ann released", "bob taken", "bob sent"),
        *("bob answered", "lead cancelled", "cat reserved", "cat expired"),
    ]


def test_a_release_reaches_the_branch_although_the_answer_that_ends_the_lease_is_queued(team, post):
    task = post()
    team.ann.do("take")
    team.ann.do("reply", task, body="Built.", queue=True)

    with suppress(UnavailableError):
        team.ann.do("release", task)

    assert "leases/live.jsonl" not in team.files()


def test_a_holder_is_told_each_time_that_a_renewed_lease_expires(desk, clock):
    desk.ann.do("reserve", "a", duration="1m")
    for times in (1, 2):
        clock.advance(minutes=2)
        assert holding(desk.ann) == holding(desk.ann) == []
        assert told(desk.ann, "expired") == times
        desk.ann.do("renew", duration="1m")


def test_a_lease_is_given_back_though_another_process_looks_meanwhile(desk, monkeypatch):
    lease = desk.ann.do("reserve", "a")
    store, drop = open_store(desk.ann.store, print), grants.drop

    def look_and_drop(*arguments):
        has_abandoned(store)
        return drop(*arguments)

    monkeypatch.setattr(grants, "drop", look_and_drop)
    grants.abandon(store, lease)
    assert has_abandoned(store)


def test_an_answer_that_lands_during_a_look_is_not_taken_for_a_lost_lease(desk, post):
    task = post()
    desk.ann.do("take")
    store = open_store(desk.ann.store, print)
    with closing(Index(store)) as index:
        index.query(lambda q: None)

        def look(q):
            desk.bob.do("reply", task, body="Done.")
            return [*lost_leases(store, q, "ann")]

        assert index.query(look) == []
    holding(desk.ann)
    assert told(desk.ann, "bob has answered") == 1


def test_a_holder_is_told_that_its_task_was_purged(desk, post):
    task = post()
    desk.ann.do("take")
    desk.lead.do("purge", task)
    assert holding(desk.ann) == holding(desk.ann) == []
    assert told(desk.ann, f"the task {task}: it was purged") == 1
