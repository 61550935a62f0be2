"""A call that is cancelled loses no mail and holds no lease, wherever the cancellation falls."""

import asyncio

import pytest
import trio

from pibmo_relay import open_relay_sync
from pibmo_relay.clients.engine import Job
from pibmo_relay.sync import process
from tests.clients.test_asyncio import under_asyncio

READS = {
    "read": lambda relay, sent: relay.read(sent),
    "read_many": lambda relay, sent: relay.read_many([sent]),
    "read_all": lambda relay, _: relay.read_all(),
    "read_next": lambda relay, _: relay.read_next(),
}
CLAIMS = {"take": lambda relay: relay.take(), "reserve": lambda relay: relay.reserve("a")}


@pytest.fixture
def at_the_end(monkeypatch):
    """`at_the_end(action)` acts when the next call has ended, and before its caller has heard."""
    actions, end = [], Job._end

    def ending(job, ended):
        if actions:
            actions.pop()()
        end(job, ended)

    monkeypatch.setattr(Job, "_end", ending)
    return actions.append


@pytest.fixture
def during_git(monkeypatch):
    """`during_git(command, action)` acts once git has started on that command."""
    actions, exit_of = {}, process._exit_of

    async def waiting(running):
        for command in actions.keys() & set(running.args):
            actions.pop(command)(running)
            await trio.sleep_forever()
        await exit_of(running)

    monkeypatch.setattr(process, "_exit_of", waiting)
    return actions.__setitem__


async def cancelled_too_late(call, at_the_end):
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(call)
    at_the_end(lambda: loop.call_soon_threadsafe(task.cancel))
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("event", ["commit_published", "push_started"])
async def test_a_read_that_is_cancelled_once_marked_still_returns_its_mail(team, on_event, event):
    sent, read = team.lead.send(), None
    token = trio.lowlevel.current_trio_token()
    async with team.analyst.open() as relay:
        with trio.CancelScope() as scope:
            on_event(**{event: lambda: token.run_sync_soon(scope.cancel)})
            read = await relay.read_all()
        assert (read, (await relay.list(unread=True)).total) == ([sent.message], 0)


@under_asyncio
async def test_mail_that_never_reached_an_asyncio_caller_stays_unread(team, at_the_end):
    sent = team.lead.send().id
    async with team.analyst.open() as relay:
        for name, read in READS.items():
            await cancelled_too_late(read(relay, sent), at_the_end)
            assert (await relay.list(unread=True, offline=True)).total == 1, name
        assert (await relay.read(sent)).id == sent
        assert await relay.read_all(offline=True) == []
    assert team.lead.do("track", sent).receipts[0].state == "read"


def test_mail_that_ctrl_c_kept_from_a_blocking_caller_stays_unread(team, monkeypatch):
    sent = team.lead.send().id

    def interrupted(job):
        raise KeyboardInterrupt

    with open_relay_sync(team.analyst.store, "analyst") as relay:
        with monkeypatch.context() as patch:
            patch.setattr(Job, "result", interrupted)
            with pytest.raises(KeyboardInterrupt):
                relay.read(sent)
        assert [message.id for message in relay.read_all()] == [sent]
    assert team.analyst.inbox(unread=True) == []


def test_what_a_blocking_caller_read_is_marked_although_its_block_then_fails(team):
    sent = team.lead.send().id
    with pytest.raises(LookupError), open_relay_sync(team.analyst.store, "analyst") as relay:
        raise LookupError(relay.read(sent))
    assert team.analyst.inbox(unread=True) == []


@pytest.mark.parametrize("claim", CLAIMS)
@under_asyncio
async def test_a_lease_that_never_reached_an_asyncio_caller_is_released(team, at_the_end, claim):
    team.lead.send("analyst,builder", any=True)
    async with team.analyst.open() as relay:
        await cancelled_too_late(CLAIMS[claim](relay), at_the_end)
    async with team.builder.open() as relay:
        await CLAIMS[claim](relay)


async def test_a_claim_that_is_cancelled_as_it_lands_is_released(team, during_git):
    async with team.analyst.open() as relay:
        with trio.CancelScope() as scope:
            during_git("push", lambda running: (running.wait(), scope.cancel()))
            await relay.reserve("a")
        assert scope.cancelled_caught
    assert team.builder.do("reserve", "a").holder == "builder"


async def test_a_release_that_is_cancelled_during_its_push_is_made_later(team, during_git):
    team.analyst.do("reserve", "a")
    team.hook("pre-receive", "exit 1")
    async with team.analyst.open() as relay:
        with trio.CancelScope() as scope:
            during_git("push", lambda running: (running.wait(), scope.cancel()))
            await relay.release("a")
        team.hook("pre-receive", None)
        await relay.flush()
    assert team.builder.do("reserve", "a").holder == "builder"


@under_asyncio
async def test_an_event_that_never_reached_an_asyncio_caller_comes_again(team, at_the_end):
    async with team.member("lead", remote=False).open() as relay, relay.watch() as events:
        first = await relay.send(to="analyst", subject="s", body="b")
        await cancelled_too_late(anext(events), at_the_end)
        await relay.send(to="analyst", subject="s", body="b")
        assert (await anext(events)).message.id == first.id


@under_asyncio
async def test_closing_during_a_push_tells_the_caller_that_the_relay_is_closed(team, during_git):
    loop, pushing = asyncio.get_running_loop(), asyncio.Event()
    async with team.lead.open() as relay:
        during_git("push", lambda _: loop.call_soon_threadsafe(pushing.set))
        sending = asyncio.create_task(relay.send(to="analyst", subject="s", body="b"))
        await pushing.wait()
    with pytest.raises(RuntimeError, match="closed"):
        await sending
