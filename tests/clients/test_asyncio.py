"""`open_relay` under asyncio."""

import asyncio
import inspect
import threading
from functools import wraps

import pytest

from pibmo_relay import Relay, RelayError, open_relay


def under_asyncio(test):
    @wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures), debug=True)

    return run


@under_asyncio
async def test_two_members_ask_and_answer_on_one_loop(team):
    async with team.lead.open() as lead, team.member("analyst", "lead").open() as analyst:
        assert isinstance(lead, Relay)
        assert inspect.iscoroutinefunction(lead.send)
        assert "subject" in inspect.signature(lead.send).parameters
        sent = asyncio.Queue()
        asking = asyncio.create_task(
            lead.ask(to="analyst", subject="Ready?", body="b", on_sent=sent.put_nowait)
        )
        await analyst.reply((await sent.get()).id, body="Yes.")
        assert (await asking).body == "Yes."


@under_asyncio
async def test_concurrent_sends_share_commits_and_a_refusal_is_its_callers_alone(team):
    before = int(team.lead.git("rev-list", "--count", "refs/relay/local"))
    async with team.lead.open() as relay:
        recipients = ["nobody", *["analyst"] * 40]
        sends = (relay.send(to=to, subject="s", body="b", queue=True) for to in recipients)
        refused, *sent = await asyncio.gather(*sends, return_exceptions=True)
        assert int(team.lead.git("rev-list", "--count", "refs/relay/local")) - before < 40
        await relay.flush()
    assert refused.code == "unknown_recipient"
    assert team.mail() == sorted(one.id for one in sent)


@under_asyncio
async def test_cancelling_stops_the_call_and_leaves_the_relay_usable(team):
    team.lead.send()
    showing, stopped = asyncio.Event(), []

    async def show(message):
        showing.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(message.subject)

    async with team.analyst.open() as relay:
        reading = asyncio.create_task(relay.read_all(show=show))
        await showing.wait()
        reading.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reading
        assert stopped == ["Hello"]
        assert (await relay.list(unread=True)).total == 1


@under_asyncio
async def test_a_timeout_of_asyncios_own_ends_a_wait(team):
    async with team.lead.open() as relay:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await relay.ask(
                    to="analyst", subject="s", body="b", on_sent=lambda _: limit.reschedule(0)
                )
        assert (await relay.status()).unanswered_total == 1


@under_asyncio
async def test_a_callback_runs_on_the_callers_loop_and_may_use_the_relay(team):
    team.lead.send()
    threads = []

    async def answer(message):
        threads.append(threading.current_thread())
        await relay.reply(message.id, body="Seen.")

    async with team.analyst.open() as relay:
        await relay.read_all(show=answer)
    assert threads == [threading.current_thread()]
    assert len(team.lead.inbox()) == 1


@under_asyncio
async def test_errors_leave_the_block_as_themselves(team, tmp_path):
    with pytest.raises(RelayError):
        async with open_relay(tmp_path / "nothing"):
            pytest.fail("opened")
    mine = KeyError("mine")
    with pytest.raises(KeyError) as caught:
        async with team.lead.open():
            raise mine
    assert caught.value is mine


@under_asyncio
async def test_closing_ends_the_calls_that_are_left_and_refuses_more(team):
    async with team.lead.open() as relay:
        sent = asyncio.Queue()
        asking = asyncio.create_task(
            relay.ask(to="analyst", subject="s", body="b", on_sent=sent.put)
        )
        await sent.get()
    for late in (asking, relay.who()):
        with pytest.raises(RuntimeError, match="closed"):
            await late


@under_asyncio
async def test_cancelling_the_task_that_holds_the_relay_ends_its_thread(team):
    lead, opened = team.lead, asyncio.Event()
    before = set(threading.enumerate())

    async def hold():
        async with lead.open() as relay:
            opened.set()
            await relay.wait()

    holding = asyncio.create_task(hold())
    await opened.wait()
    (engine,) = (t for t in set(threading.enumerate()) - before if t.name == "pibmo-relay")
    holding.cancel()
    with pytest.raises(asyncio.CancelledError):
        await holding
    engine.join(60)
    assert not engine.is_alive()


@under_asyncio
async def test_watching_goes_on_after_a_timeout(team):
    async with team.lead.open() as relay, relay.watch() as events:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await anext(events)
        sent = await relay.send(to="analyst", subject="s", body="b")
        async for event in events:
            assert event.message.id == sent.id
            break
