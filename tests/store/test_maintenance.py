"""Packing and sweeping, and clones that git has set up in ways of its own."""

import errno
import fcntl
import gc
import os
import time
from contextlib import suppress

import pygit2
import pytest

from pibmo_relay import RelayError
from pibmo_relay.model.errors import DamagedError
from pibmo_relay.store import packing, refs
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.commits import write_commit
from pibmo_relay.store.failures import disk_error, explained
from pibmo_relay.store.locks import FileLock
from pibmo_relay.store.repository import open_repository
from pibmo_relay.store.upkeep import tidy
from tests.support import git


@pytest.fixture
def store(team):
    return open_store(team.lead.store, team.lead.notices.append)


def leave(path, age):
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.utime(path, (time.time() - age,) * 2)
    return path


def test_a_commit_outlives_a_repack_that_removes_the_folder_of_a_new_object(store, monkeypatch):
    def lose_the_folder(_):
        raise pygit2.GitError(f"failed to rename lockfile: {os.strerror(errno.ENOENT)}")

    monkeypatch.setattr(store.repo, "create_blob", lose_the_folder)

    commit = write_commit(store.objects, store.snapshot().commit, {"a": b"Words."}, [], "Add")

    assert git(store.path, "show", f"{commit}:a") == "Words."


@pytest.mark.parametrize("setting", ["repack.writeBitmaps", "pack.writeBitmaps"])
def test_a_clone_is_packed_though_the_user_asks_for_bitmaps(team, store, setting):
    git(store.path, "config", "--global", setting, "true")
    sent = team.lead.send()

    packing.start_packing(store)

    with FileLock(store.state_dir / "packing.lock").held(60):
        assert git(store.path, "count-objects").startswith("0 objects")
    assert team.lead.inbox("sent") == [sent.id]


def open_files():
    """The device and inode of each file that this process holds open, deleted or not."""
    found = set()
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(int(descriptor))
            found.add((status.st_dev, status.st_ino))
    return found


def test_a_store_that_lives_long_lets_go_of_packs_that_were_deleted(store):
    store.let_go()
    for number in range(8):
        files = {str(name): b"%d" % number for name in range(6)}
        store.objects.commit(write_commit(store.objects, None, files, [], "Add"))
    store.let_go()
    with store.commit_lock():
        for pack in store.git_dir.glob("objects/pack/*.idx"):
            listed = git(store.path, "show-index", input=pack.read_bytes())
            store.repo.odb.read(listed.split()[1])
    gc.collect()  # As time does, this moves the repository to where few collections look.
    packs = {(s.st_dev, s.st_ino) for s in map(os.stat, store.git_dir.glob("objects/pack/*.pack"))}
    assert len(packs & open_files()) > 4
    git(store.path, "repack", "-adk")

    store.let_go()

    assert not packs & open_files()


def test_dead_downloads_are_swept_with_no_repack_due_and_live_ones_stay(store):
    objects = store.git_dir / "objects"
    dead = [leave(objects / name, 180) for name in ("pack/tmp_pack_a", "tmp_objdir-a/x")]
    live = [leave(objects / name, 60) for name in ("pack/tmp_pack_b", "tmp_objdir-b/x")]
    for name in ("tmp_objdir-a", "tmp_objdir-b"):
        leave(objects / name, 180)

    with FileLock(store.state_dir / "packing.lock").held(0):
        tidy(store)
    assert all(path.exists() for path in dead)
    tidy(store)

    assert [path for path in dead + live if path.exists()] == live


@pytest.mark.parametrize("name", ["packed-refs.lock", "index.lock"])
@pytest.mark.parametrize(("age", "stays"), [(1800, True), (7200, False)])
def test_a_lock_of_gits_own_is_respected_for_an_hour(team, store, name, age, stays):
    lock = leave(store.git_dir / name, age)

    assert team.lead.send().delivery == "pushed"
    assert lock.exists() == stays


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:1000],
        lambda data: bytes(len(data)),
        lambda data: data[:500] + b"xx" + data[502:],
        None,
    ],
    ids=["empty", "cut", "zeros", "flipped", "missing"],
)
def test_an_unreadable_object_is_damage(store, spoil):
    oid = store.repo.create_blob(b"".join(b"%d" % (n**3) for n in range(900)))
    path = store.git_dir / "objects" / str(oid)[:2] / str(oid)[2:]
    data = path.read_bytes()
    path.unlink()
    if spoil:
        path.write_bytes(spoil(data))

    with pytest.raises(DamagedError), explained(store.path):
        open_repository(store.path).odb.read(oid)


@pytest.mark.parametrize(
    "words",
    [
        f"{'a' * 40}: failed to open loose object: {os.strerror(errno.EMFILE)}",
        f"failed to rename lockfile: {os.strerror(errno.ENOENT)}",
        "failed to parse config file: missing ']' in section header",
        "old reference value does not match",
    ],
)
def test_no_other_error_of_libgit2_is_damage(tmp_path, words):
    error = disk_error(tmp_path, pygit2.GitError(words))
    assert (error.code, words in error.message) == ("io", True)


def test_where_fsync_stops_at_the_drive_it_is_flushed_around_the_move(store, monkeypatch):
    old, seen = store.snapshot().commit, []
    new = write_commit(store.objects, old, {"a": b"Words."}, [], "Add")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, ask: seen.append((ask, store.ref(refs.LOCAL))))

    refs.move_ref(store.repo, refs.LOCAL, new, old)

    assert seen == [(51, old), (51, new)]


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("refStorage", "reftable", "refs migrate --ref-format=files"),
        ("objectFormat", "sha256", "--object-format=sha1"),
    ],
)
def test_a_format_that_libgit2_lacks_is_named_with_its_remedy(store, key, value, remedy):
    git(store.path, "config", "core.repositoryFormatVersion", "1")
    git(store.path, "config", f"extensions.{key}", value)

    with pytest.raises(RelayError, match=remedy) as refusal:
        open_repository(store.path)

    assert refusal.value.code == value


def test_git_decides_whether_another_users_clone_is_trusted(store, monkeypatch):
    real = pygit2.Repository

    def owned_by_another(*args):  # Only root could really give the folder away.
        if pygit2.settings.owner_validation:
            raise pygit2.GitError("repository path is not owned by current user")
        return real(*args)

    monkeypatch.setattr(pygit2, "Repository", owned_by_another)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(RelayError, match=r"--add safe\.directory"):
        open_repository(store.path)

    git(store.path.parent, "config", "--global", "safe.directory", store.path)

    assert open_repository(store.path).path == store.repo.path
    assert pygit2.settings.owner_validation
