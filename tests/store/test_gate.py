import pytest

from pibmo_relay import RelayError
from pibmo_relay.store.binding import bind
from pibmo_relay.store.changes import OpenGate, unpushed
from tests.store.building import adding, by_hand, commit, message, new_store, written


def replaying(local, base):
    return lambda tx: tx.apply(unpushed(local, tx.snapshot, base, base))


def requiring(feature):
    return lambda tx: tx.require(feature)


def test_a_new_store_opens_its_gate_only_when_it_needs_to(tmp_path):
    store = new_store(tmp_path / "store")
    assert commit(store, adding(message(1)), bind).version == "pibmo-relay/2"
    assert commit(store, requiring("tasks")).version == "pibmo-relay/4 tasks"
    assert commit(store, requiring("leases")).version == "pibmo-relay/4 leases tasks"
    assert commit(store, adding(message(2))).version == "pibmo-relay/4 leases tasks"


@pytest.mark.parametrize(
    "step",
    [
        requiring("leases"),
        adding(message(1, type="request", expects="any")),
        lambda tx: tx.add_message(message(1, files=[b"x"]), attached=[b"x"]),
    ],
)
def test_a_store_that_0_1_0_made_needs_upgrade(tmp_path, step):
    store = new_store(tmp_path / "store", made_by_this_release=False)
    with pytest.raises(RelayError, match="pibmo-relay upgrade"):
        commit(store, step)
    assert commit(store, lambda tx: tx.apply([OpenGate()])).version == "pibmo-relay/4"
    assert len(commit(store, step).features) == 1


def test_two_clones_open_the_gate_at_once_and_a_rewind_does_not_close_it(tmp_path):
    store = new_store(tmp_path / "store")
    base = store.snapshot()
    ours, theirs = (written(store, base, requiring(one)) for one in ("tasks", "leases"))
    assert unpushed(ours, base, base, base) == [OpenGate(frozenset({"tasks"}))]

    both = written(store, theirs, replaying(ours, base))

    assert both.features == {"leases", "tasks"}
    assert unpushed(ours, both, base, base) == []
    assert written(store, base, replaying(both, both)).features == both.features


def test_a_stale_clone_puts_back_the_version_that_was_deleted_and_not_its_own(tmp_path):
    store = new_store(tmp_path / "store")
    stale = store.snapshot()
    opened = written(store, stale, requiring("tasks"))
    deleted = store.at(opened.objects.repo.create_commit(*without_version(store, opened, True)))
    assert written(store, deleted, replaying(stale, stale)).version == "pibmo-relay/4 tasks"

    bound = written(store, stale, adding(*map(message, range(5))), bind)
    shallow = store.at(bound.objects.repo.create_commit(*without_version(store, bound, False)))
    assert written(store, shallow, replaying(stale, stale)).version == "pibmo-relay/4 bound-volumes"


def without_version(store, snapshot, with_history):
    tree = store.repo.TreeBuilder(snapshot.tree)
    tree.remove(".relay-version")
    author = store.repo[snapshot.commit].author
    return None, author, author, "By hand", tree.write(), [snapshot.commit] * with_history


def test_merged_mail_does_not_make_an_old_store_new(tmp_path):
    store = new_store(tmp_path / "store")
    local = commit(store, adding(message(1)))
    old = written(store, store.at(None), by_hand({"README": b"old"}))
    assert not written(store, old, replaying(local, store.at(None))).allows_format_4
    assert written(store, store.at(None), replaying(local, store.at(None))).allows_format_4


@pytest.mark.parametrize("version", ["pibmo-relay/4 leases teleport", "pibmo-relay/5", ""])
def test_an_unknown_feature_or_number_is_refused(team, version):
    team.lead.git("version")
    team.plain_clone("analyst").commit_by_hand({".relay-version": f"{version}\n"})
    plain = team.member("analyst", "plain")
    plain.git("push")
    assert "Upgrade pibmo-relay" in plain.cli("list", expect=1).stderr
