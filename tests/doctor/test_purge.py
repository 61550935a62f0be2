import pytest
import trio

from pibmo_relay import RelayError
from tests.support import git


def traces(team, message_id):
    return [name for name in team.files() if message_id in name]


def test_a_stale_clone_does_not_bring_a_purged_message_back(team):
    sent = team.lead.send(body="hunter2", key="k").id
    stale = team.analyst
    assert stale.do("search", "hunter2").total == 1
    stale.do("archive", sent, queue=True)

    team.lead.cli("purge", sent[:8])
    stale.do("flush")

    assert traces(team, sent) == [f"purged/{sent}"]
    assert (stale.inbox("archive"), stale.do("search", "hunter2").total) == ([], 0)
    assert not (stale.store / "mail" / f"{sent}.md").exists()
    assert stale.do("doctor", fix=True) == stale.do("doctor")
    assert stale.do("doctor").findings == []
    with pytest.raises(RelayError, match="purged"):
        stale.do("read", sent)
    with pytest.raises(RelayError, match="purged"):
        team.lead.send(body="hunter2", key="k")


def test_a_purge_outlives_a_rewound_remote(team):
    sent = team.lead.send().id
    team.lead.do("purge", sent)
    git(team.remote, "update-ref", "refs/heads/main", "main~")

    team.lead.do("flush")

    assert traces(team, sent) == [f"purged/{sent}"]


def test_a_message_purged_while_queued_never_reaches_the_remote(team):
    sent = team.lead.send(body="hunter2", queue=True).id

    team.lead.do("purge", sent)

    assert traces(team, sent) == [f"purged/{sent}"]
    assert "hunter2" not in git(team.remote, "log", "--all", "-p")


def test_an_archiving_that_a_purge_overtakes_is_refused(team, monkeypatch):
    analyst, sent = team.analyst, team.lead.send()
    analyst.inbox()

    async def archive():
        async with analyst.open() as relay:
            commit = relay.replica.commit

            async def purge_first(plan):
                await commit(lambda tx: tx.purge(sent.id))
                return await commit(plan)

            monkeypatch.setattr(relay.replica, "commit", purge_first)
            await relay.archive(sent.id, queue=True)

    with pytest.raises(RelayError, match="was purged"):
        trio.run(archive)
