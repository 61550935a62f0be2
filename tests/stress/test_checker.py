"""The checker must be able to fail: each broken writer here has to be caught, for its own fault."""

import sys
import uuid
from dataclasses import replace

import pytest
import trio

from stress.checker import check
from stress.checker.branch import Branch
from stress.clients.reference import ReferenceLoop
from stress.cluster import open_cluster
from stress.format import message_files
from stress.git import workspace
from stress.history import Outcome, Request
from stress.plan import Plan
from tests.support import run


def broken_rules(writer):
    """The rules that the checker names after two members take turns at `writer`."""

    async def load(root):
        async with open_cluster(root, Plan(members=2), writer.open) as cluster:
            for number, member in enumerate(cluster.members * 2):
                request = Request(
                    "send", member.role, ("m000",), ("m001",), "Hi", f"op{number} text"
                )
                await cluster.perform(member.client, request)
            await cluster.settle()
        branch = Branch(cluster.remote.bare, root / "fresh.git")
        return {violation.rule for violation in check(branch, cluster.history, cluster.stores)}

    with workspace() as root:
        return trio.run(load, root)


class ForcePush(ReferenceLoop):
    async def send(self, request):
        message_id = str(uuid.uuid4())
        await self.commit(message_files(request, message_id))
        await self.git("push", "--force", "origin", "HEAD:main")
        return Outcome("ok", message_id, "pushed")


class DroppedPointer(ReferenceLoop):
    async def commit(self, files):
        files.popitem()
        await super().commit(files)


class LatePointer(ReferenceLoop):
    async def commit(self, files):
        last = dict([files.popitem()])
        await super().commit(files)
        await super().commit(last)


class AcknowledgesBeforeCommitting(ReferenceLoop):
    """Commits each message at the start of the next send, and so dies with one in hand."""

    in_hand = None

    async def commit(self, files):
        if self.in_hand:
            await super().commit(self.in_hand)
        self.in_hand = files


class Duplicate(ReferenceLoop):
    async def send(self, request):
        await super().send(request)
        return await super().send(request)


class ClaimsAPush(ReferenceLoop):
    async def send(self, request):
        message_id = str(uuid.uuid4())
        await self.commit(message_files(request, message_id))
        return Outcome("ok", message_id, "pushed")


class NeverPushes(ClaimsAPush):
    async def send(self, request):
        return replace(await super().send(request), delivery="queued")


class FailsYetCommits(ReferenceLoop):
    async def send(self, request):
        await super().send(request)
        return Outcome("failed")


class RefusesEverything(ReferenceLoop):
    async def send(self, request):
        return Outcome("failed")


class CutsTheBody(ReferenceLoop):
    async def send(self, request):
        await super().send(replace(request, body=request.body[:-1]))
        return Outcome("unknown")


class ForgetsTheCopy(ReferenceLoop):
    async def send(self, request):
        return await super().send(replace(request, cc=()))


class EditsAfterwards(ReferenceLoop):
    async def commit(self, files):
        message = next(iter(files))
        await super().commit(files | {message: b"draft"})
        await super().commit({message: files[message]})


class MarksUnasked(ReferenceLoop):
    async def commit(self, files):
        message_id = next(iter(files)).removeprefix("mail/").removesuffix(".md")
        await super().commit(files | {f"roles/m000/flags/{message_id}/read.20260101T000000Z": b""})


class LeavesADamagedObject(ReferenceLoop):
    async def commit(self, files):
        await super().commit(files)
        (self.store / ".git/objects/00").mkdir(exist_ok=True)
        (self.store / ".git/objects/00" / ("1" * 38)).touch()


class ShowsOnlyItsOwn(ReferenceLoop):
    async def perform(self, request):
        outcome = await super().perform(request)
        if request.kind == "flush":
            await self.git("reset", "--hard", "HEAD~1")
        return outcome


def test_a_correct_writer_passes():
    assert broken_rules(ReferenceLoop) == set()


@pytest.mark.parametrize(
    ("writer", "rules"),
    [
        (ForcePush, {"forced", "not-pushed"}),
        (DroppedPointer, {"torn"}),
        (AcknowledgesBeforeCommitting, {"lost", "not-pushed"}),
        (Duplicate, {"doubled"}),
        (LatePointer, {"torn"}),
        (ClaimsAPush, {"not-pushed"}),
        (NeverPushes, {"unavailable"}),
        (FailsYetCommits, {"phantom", "unavailable"}),
        (RefusesEverything, {"unavailable"}),
        (CutsTheBody, {"phantom", "unavailable"}),
        (ForgetsTheCopy, {"torn"}),
        (EditsAfterwards, {"edited"}),
        (MarksUnasked, {"phantom"}),
        (LeavesADamagedObject, {"fsck"}),
        (ShowsOnlyItsOwn, {"checkout"}),
    ],
)
def test_a_broken_writer_is_caught(writer, rules):
    assert broken_rules(writer) == rules


def test_the_checker_loads_nothing_of_the_product(pytestconfig):
    code = "import sys, stress.checker; print(*sys.modules)"
    loaded = run(sys.executable, "-c", code, cwd=pytestconfig.rootpath).stdout.split()
    assert "stress.checker.operations" in loaded
    assert not [name for name in loaded if name.startswith(("pibmo_relay", "pygit2"))]
