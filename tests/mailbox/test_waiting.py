from contextlib import nullcontext

import pytest
import trio

from pibmo_relay import TimedOutError
from pibmo_relay.sync.replica import Replica


@pytest.mark.parametrize("clone", ["lead", "analyst"], ids=["same clone", "through the remote"])
async def test_ask_gets_its_reply_and_marks_it_read(team, clone):
    async def answer():
        async with team.member("analyst", clone).open() as relay:
            (request,) = (await relay.wait(timeout=30)).messages
            await relay.send(to="lead", subject="Unrelated", body="Not an answer.")
            await relay.reply(request.message.id, body="Yes.")

    async with team.lead.open() as relay, trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        reply = await relay.ask(to="analyst", subject="Ready?", body="Well?", timeout=30)

    assert reply.body == "Yes."
    assert len(team.lead.inbox(unread=True)) == 1


def test_an_ask_that_times_out_can_be_resumed_after_the_reply_came(team):
    ran = team.lead.cli(
        "ask", "--to=analyst", "--subject=s", "--body=b", "--timeout=0.1", "--json", expect=124
    )
    asked = ran.json["error"]["reply_to"]
    assert f"wait --reply-to {asked}" in ran.stderr
    reply = team.analyst.do("reply", asked, body="Late.")

    resumed = team.lead.cli("wait", "--reply-to", asked, "--timeout", "0", "--json").json

    assert [message["id"] for message in resumed["messages"]] == [reply.id]


def test_ones_own_follow_up_is_not_an_answer(team):
    asked = team.lead.send(type="request").id
    team.lead.do("reply", asked, body="Any news?")
    with pytest.raises(TimedOutError):
        team.lead.do("wait", reply_to=asked, timeout=0.1)


async def test_waiting_delivers_a_request_that_was_still_queued(team):
    async with team.lead.open() as relay:
        asked = await relay.send(to="analyst", subject="s", body="b", queue=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.wait)
            with trio.fail_after(30):
                while team.mail() != [asked.id]:
                    await trio.sleep(0.05)
            nursery.cancel_scope.cancel()


def test_a_wait_that_could_not_fetch_says_so(team):
    lead = team.lead
    team.remote.rename(team.remote.with_name("away"))
    assert "Could not fetch" in lead.cli("wait", "--timeout", "0.1", expect=124).stderr


async def test_mail_that_is_here_when_time_runs_out_is_not_missed(team, monkeypatch):
    sent = []

    async def too_slow(self, commit):
        with trio.CancelScope(shield=True):
            sent.append((await relay.send(to="analyst", subject="s", body="b")).id)
        await trio.sleep_forever()

    monkeypatch.setattr(Replica, "changed", too_slow)
    async with team.analyst.open() as relay:
        found = await relay.wait(timeout=0.01)

    assert [item.message.id for item in found.messages] == sent


async def test_a_push_that_began_earlier_does_not_stand_for_a_waiters_fetch(team, monkeypatch):
    analyst = team.analyst
    sent = team.lead.send().id

    async def late_reply(self, commit):
        self.store.touch("fetched")
        await trio.sleep_forever()

    monkeypatch.setattr(Replica, "changed", late_reply)
    monkeypatch.setattr(Replica, "watching", lambda _: nullcontext())
    async with analyst.open() as relay:
        found = await relay.wait(timeout=0.01)

    assert [item.message.id for item in found.messages] == [sent]


async def test_mail_that_proves_to_be_read_elsewhere_does_not_end_a_wait(team, on_event):
    lead, analyst = team.lead, team.analyst
    old, new = lead.send().id, []
    assert analyst.inbox(unread=True) == [old]
    team.member("analyst", "laptop").do("read", old)
    on_event(fetch_finished=lambda: new.append(lead.send().id))

    async with analyst.open() as relay:
        found = await relay.wait(timeout=60)

    assert [item.message.id for item in found.messages] == new
