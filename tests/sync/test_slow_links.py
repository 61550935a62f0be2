"""A transfer is given up for silence, and not for length. The link here is real git, held up."""

from dataclasses import replace
from datetime import timedelta

import trio
import trio.testing

from pibmo_relay import Policy
from pibmo_relay.model.compose import Draft
from pibmo_relay.sync import background
from pibmo_relay.sync.failures import LoginError
from pibmo_relay.sync.git_transport import GitTransport
from pibmo_relay.sync.replica import open_replica
from pibmo_relay.sync.runtime import Runtime
from pibmo_relay.sync.transport import Flow
from tests.support import block_on, git
from tests.sync.test_picky_hosts import noise


class Link:
    """Each call takes `seconds` of the mock clock, with signs of life only if it is `moving`."""

    def __init__(self, seconds=0, *, moving=True, error=None):
        self.seconds, self.moving, self.error = seconds, moving, error
        self.calls, self.handed_over = [], []

    def runtime(self):
        async def inline(work):
            await trio.lowlevel.checkpoint()
            return work()

        began = Runtime().clock()
        return Runtime(
            clock=lambda: began + timedelta(seconds=trio.current_time()),
            run_blocking=inline,
            connect=self._connect,
            background=self.handed_over.append,
        )

    def _connect(self, path):
        self._git = GitTransport(path)
        return self

    def __getattr__(self, name):
        async def call(upstream, what, flow, **options):
            self.calls.append(name)
            for _ in range(self.seconds):
                await trio.sleep(1)
                if self.moving:
                    flow.heard(100_000 if name == "fetch" else 0)
            if self.error:
                raise self.error

            async def really():
                return await getattr(self._git, name)(upstream, what, Flow(60, 60), **options)

            return block_on(really)

        return call

    async def reset(self):
        self.calls.append("reset")


def replica_of(member, link):
    return open_replica(member.store, member.notices.append, Policy(), runtime=link.runtime())


async def test_a_download_that_outlasts_a_read_finishes_in_the_background(team, autojump_clock):
    analyst, link = team.analyst, Link(120)
    sent = team.lead.send()

    async with replica_of(analyst, link) as replica:
        assert "goes on in the background" in await replica.fetch()
        assert (trio.current_time(), link.handed_over) == (5, [analyst.store])
        async with trio.open_nursery() as nursery:
            link.seconds = 0
            slow = Link(120)
            nursery.start_soon(
                background.sync, analyst.store, replace(slow.runtime(), clock=replica.store.clock)
            )
            await trio.sleep(130)
            assert "under way" in await replica.fetch()

    assert link.calls == ["fetch"]
    assert analyst.inbox(offline=True) == [sent.id]


async def test_an_upload_that_outlasts_a_flush_is_halved_and_handed_over(team, autojump_clock):
    lead, link = team.lead, Link(0)
    ids = lead.do(
        "send_batch", [Draft(to="analyst", subject="s", body=noise(50_000))] * 4, queue=True
    ).ids

    async with replica_of(lead, link) as replica:
        link.seconds = 120
        assert "upload goes on" in (await replica.push_backlog()).reason
    slow = Link(120)
    await background.sync(lead.store, slow.runtime())

    assert (link.handed_over, slow.calls.count("push")) == ([lead.store], 2)
    assert team.mail() == sorted(ids)


async def test_a_remote_that_has_just_been_silent_costs_a_write_little(team, autojump_clock):
    lead, link = team.lead, Link(600, moving=False)
    lead.send(queue=True)

    async with replica_of(lead, link) as replica:
        owed = replica.store.queued()
        assert (await replica.deliver(owed)).state == "queued"
        began = trio.current_time()
        assert (await replica.deliver(owed)).state == "queued"
        assert (began, trio.current_time() - began < 2.5) == (39, True)
        link.seconds = 0
        assert (await replica.deliver(owed)).state == "pushed"
    assert "reset" in link.calls


async def test_a_refused_login_stops_the_polling(team, autojump_clock):
    link = Link(error=LoginError("remote_failed", "Permission denied"))

    async with replica_of(team.lead, link) as replica, replica.watching():
        await trio.sleep(600)
        assert replica.failure() == "Permission denied"

    assert link.calls.count("list_refs") == 1


async def test_twenty_waiters_cost_what_one_does_and_hear_within_seconds(team, autojump_clock):
    analyst, lead, link = team.analyst, team.lead, Link()
    heard = []

    async def wait():
        async with replica.watching():
            await replica.changed(await replica.changed(None))
            heard.append(trio.current_time())

    async with replica_of(analyst, link) as replica, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(wait)
        await trio.sleep(30)
        lead.send()

    assert (len(heard), max(heard) < 34) == (20, True)
    assert (link.calls.count("list_refs") < 22, link.calls.count("fetch")) == (True, 1)


def test_large_mail_that_loses_a_race_is_not_uploaded_for_each_try(team):
    lead = team.lead
    tip = git(team.remote, "rev-parse", "main")
    winner = git(team.remote, "commit-tree", "-p", tip, "-m", "Win", "main^{tree}")
    sizes = team.root / "sizes"
    git(team.remote, "config", "receive.unpackLimit", "1")
    team.hook(
        "pre-receive",
        f'du -sk "${{GIT_QUARANTINE_PATH:-hooks}}" | cut -f1 >> {sizes}; '
        f"env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main {winner} {tip}; true",
    )

    sent = lead.send(body=noise(900_000))

    assert (sent.delivery, team.relay_refs()) == ("pushed", [])
    # The race, the upload, and then a landing that is too short to lose often.
    assert [int(size) > 400 for size in sizes.read_text().split()[:3]] == [True, True, False]
