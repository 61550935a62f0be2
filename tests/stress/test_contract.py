"""One contract for the simulated remote and for real git, so that they cannot drift apart."""

from random import Random

import pygit2
import pytest
import trio
from pygit2.enums import FileMode

from pibmo_relay.store.upstream import Upstream
from pibmo_relay.sync.failures import (
    BehindError,
    DeclinedError,
    RaceError,
    SyncError,
    TooLargeError,
    TransientError,
)
from pibmo_relay.sync.git_transport import GitTransport
from pibmo_relay.sync.transport import Flow, Update
from stress.format import create_store
from stress.git import BRANCH, git
from stress.simulator.network import HUNG_UP, REFUSED, Link, make_clone
from stress.simulator.remote import Server

ONE, TWO = "refs/relay/parked/main/one", "refs/relay/parked/main/two"


class Host:
    def __init__(self, bare, clone, transport):
        self.bare, self.clone, self.transport = bare, clone, transport
        self.upstream = Upstream("origin", "main", str(bare), str(bare))
        self.first = pygit2.Repository(str(bare)).references[BRANCH].target

    def commit(self, parent, data=b"mail"):
        repo, author = pygit2.Repository(str(self.clone)), pygit2.Signature("a", "a@b", 0, 0)
        tree = repo.TreeBuilder()
        tree.insert("file", repo.create_blob(data), FileMode.BLOB)
        return repo.create_commit(
            None, author, author, "", tree.write(), [parent] if parent else []
        )

    async def push(self, *updates, atomic=False, flow=None):
        """The kind of error for each ref that was refused."""
        flow = flow or Flow(60, 60)
        self.report = await self.transport.push(self.upstream, updates, flow, atomic=atomic)
        return {ref: type(error) for ref, error in self.report.refused.items()}

    async def refs(self, *patterns):
        return await self.transport.list_refs(self.upstream, patterns or ["refs/*"], Flow(60, 60))

    async def fetch(self, *refspecs, depth=None):
        await self.transport.fetch(self.upstream, refspecs, Flow(60, 60), depth=depth)
        refs = pygit2.Repository(str(self.clone)).references.objects
        return {ref.name: ref.target for ref in refs if ref.name.startswith("refs/got/")}


class RealGit(Host):
    def __init__(self, bare, clone, nursery):
        git(clone.parent, "clone", "-q", "--no-local", bare, clone)
        super().__init__(bare, clone, GitTransport(clone))

    def hook(self, name, script):
        path = self.bare / "hooks" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def decline_pushes(self):
        self.hook("pre-receive", "echo Frozen.; exit 1")

    def decline_ref(self, ref):
        self.hook("update", f'[ "$1" != {ref} ]')

    def limit_size(self, size):
        git(self.bare, "config", "receive.maxInputSize", str(size))

    def lock_branch(self):
        (self.bare / f"{BRANCH}.lock").touch()

    def move_during_push(self, ref, commit):
        self.hook("update", f"git update-ref {f'{ref} {commit}' if commit else f'-d {ref}'}")

    def lose_reply(self):
        self.hook("reference-transaction", '[ "$1" != committed ] || kill -9 $PPID')

    def go_down(self):
        self.bare.rename(self.bare.with_name("gone"))

    async def abandon_push(self, update):
        """The server is held up in a hook while the client gives up, and then goes on."""
        hook = "touch begun; until [ -e go ]; do sleep 0.01; done"
        self.hook("update", hook)
        # A host's server is no child of the client's, and does not end with it.
        receiver = "setsid -w git receive-pack"
        git(self.clone, "config", "remote.origin.receivepack", receiver)
        self.upstream = Upstream("origin", "main", "", "", own_receiver=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.push, update)
            while not (self.bare / "begun").exists():
                await trio.sleep(0.01)
            nursery.cancel_scope.cancel()
        (self.bare / "go").touch()


class Simulated(Host):
    def __init__(self, bare, clone, nursery):
        self.server, self.nursery = Server(bare), nursery
        make_clone(self.server, clone)
        super().__init__(bare, clone, Link(self.server, clone, Random(0), nursery, round_trip=0))

    def decline_pushes(self):
        self.server.pre_receive.append(lambda _: "Frozen.")

    def decline_ref(self, ref):
        self.server.update.append(lambda one: "No." if one[0].ref == ref else None)

    def limit_size(self, size):
        self.server.max_bytes = size

    def lock_branch(self):
        self.server.locked.add(BRANCH)

    def move_during_push(self, ref, commit):
        def move(_):
            self.server.refs.pop(ref, None)
            self.server.refs.update({ref: commit} if commit else {})

        self.server.update.append(move)

    def lose_reply(self):
        self.transport.chances["lost-reply"] = 1
        self.transport.losses = (HUNG_UP,)

    def go_down(self):
        self.transport.outage = REFUSED

    async def abandon_push(self, update):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.push, update)
            while not self.nursery.child_tasks:
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()


@pytest.fixture(params=[RealGit, Simulated])
async def host(request, tmp_path):
    create_store(tmp_path / "remote.git", ["lead"])
    async with trio.open_nursery() as nursery:
        yield request.param(tmp_path / "remote.git", tmp_path / "clone", nursery)


async def test_a_push_moves_a_ref_only_from_where_it_was_last_seen(host):
    ours, rival = host.commit(host.first), host.commit(host.first, b"rival")
    assert await host.push(Update(BRANCH, ours, host.first)) == {}
    assert host.report.advertised == {BRANCH: host.first}
    assert await host.push(Update(BRANCH, rival, host.first)) == {BRANCH: BehindError}
    assert await host.push(Update(BRANCH, rival)) == {BRANCH: BehindError}
    assert await host.push(Update(BRANCH, ours, host.first)) == {}
    assert await host.refs() == {BRANCH: ours}
    assert pygit2.Repository(str(host.bare))[ours].tree["file"].data == b"mail"


async def test_a_deletion_is_conditional_only_if_it_names_a_commit(host):
    commit = host.commit(None)
    await host.push(Update(ONE, commit), Update(TWO, commit))
    assert await host.push(Update(ONE, None, host.first)) == {ONE: BehindError}
    assert await host.push(Update(ONE, None, commit), Update(TWO, None)) == {}
    assert await host.push(Update(ONE, None, commit), Update(TWO, None)) == {ONE: BehindError}
    assert await host.refs() == {BRANCH: host.first}


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("error", [BehindError, RaceError, DeclinedError, "lock"])
async def test_one_refused_ref_takes_the_others_along_only_if_atomic(host, error, atomic):
    ours, rival = host.commit(host.first), host.commit(host.first, b"rival")
    await host.push(Update(ONE, rival))
    if error is RaceError:
        host.move_during_push(BRANCH, rival)
    elif error is DeclinedError:
        host.decline_ref(BRANCH)
    elif error == "lock":
        host.lock_branch()
    tip, error = (
        rival if error is RaceError else host.first,
        RaceError if error == "lock" else error,
    )

    branch = Update(BRANCH, ours, rival if error is BehindError else host.first)
    refused = await host.push(branch, Update(ONE, None, rival), atomic=atomic)

    assert refused == dict.fromkeys([BRANCH, ONE] if atomic else [BRANCH], error)
    assert await host.refs() == {BRANCH: tip} | ({ONE: rival} if atomic else {})


async def test_a_ref_that_goes_during_an_atomic_push_fails_it(host):
    parked = host.commit(None)
    await host.push(Update(ONE, parked))
    host.move_during_push(ONE, None)
    updates = Update(BRANCH, host.commit(host.first), host.first), Update(ONE, None)
    assert await host.push(*updates, atomic=True) == {BRANCH: RaceError, ONE: RaceError}
    assert await host.refs() == {BRANCH: host.first}


@pytest.mark.parametrize("error", [DeclinedError, TooLargeError])
async def test_a_push_that_is_refused_whole_leaves_no_object(host, error):
    commit = host.commit(host.first, Random(0).randbytes(3000))
    host.decline_pushes() if error is DeclinedError else host.limit_size(1000)
    refused = await host.push(Update(BRANCH, commit, host.first), Update(ONE, commit))
    assert refused == {BRANCH: error, ONE: error}
    assert commit not in pygit2.Repository(str(host.bare))


async def test_a_push_can_land_with_its_reply_lost(host):
    commit = host.commit(host.first)
    host.lose_reply()
    with pytest.raises(TransientError):
        await host.push(Update(BRANCH, commit, host.first))
    assert await host.refs() == {BRANCH: commit}


async def test_a_push_can_land_after_its_sender_has_given_up(host):
    commit = host.commit(host.first)
    with trio.fail_after(60):
        await host.abandon_push(Update(BRANCH, commit, host.first))
        while (refs := await host.refs()) == {BRANCH: host.first}:
            await trio.sleep(0.01)
    assert refs == {BRANCH: commit}


async def test_lists_and_fetches_match_patterns_and_need_every_exact_name(host):
    commit = host.commit(None)
    await host.push(Update(ONE, commit), Update("refs/relay/uploads/main/one", commit))
    parked, tip = "+refs/relay/parked/main/*:refs/got/parked/*", f"+{BRANCH}:refs/got/tip"
    assert await host.refs(BRANCH, "refs/relay/parked/main/*") == {BRANCH: host.first, ONE: commit}
    assert await host.fetch("+refs/heads/none:refs/got/tip", parked) == {}
    assert await host.fetch(tip, parked) == {
        "refs/got/tip": host.first,
        "refs/got/parked/one": commit,
    }


async def test_a_depth_cuts_history_and_a_greater_one_restores_it(host):
    await host.push(Update(BRANCH, host.commit(host.commit(host.first)), host.first))
    for depth, commits in ((1, "1"), (2, "2"), (0x7FFFFFFF, "3")):
        await host.fetch(f"+{BRANCH}:refs/got/tip", depth=depth)
        assert git(host.clone, "rev-list", "--count", "refs/got/tip") == commits


async def test_a_remote_that_is_down_is_not_worth_retrying(host):
    host.go_down()
    with pytest.raises(SyncError) as caught:
        await host.refs()
    assert type(caught.value) is SyncError
