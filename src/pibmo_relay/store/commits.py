"""Writing a commit and its objects, durably, without touching any ref."""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pygit2
from pygit2.enums import FileMode, ObjectType

from pibmo_relay.store.files import sync_folder
from pibmo_relay.store.objects import Objects, Oid
from pibmo_relay.store.repository import open_repository

type Files = Mapping[str, bytes | Oid | None]

# Each loose object costs two fsyncs and a pack costs four, but every pack slows later reads.
_PACK_FROM = 6
_KEEP = b"pibmo-relay is committing this pack\n"


def write_commit(
    objects: Objects,
    parent: Oid | None,
    files: Files,
    authors: Sequence[str],
    summary: str,
) -> Oid:
    """Commit `files` (None removes one) on top of `parent`, naming each of `authors`.

    On return every new object has been fsynced and read back. The reading matters: libgit2
    takes an existing file for the object, even one that a crash left empty.
    """
    if len(files) < _PACK_FROM:
        try:
            commit, trees, blobs = _write(objects, objects.repo, parent, files, authors, summary)
        except (OSError, pygit2.GitError) as error:
            # A repack removes empty folders of loose objects, also one that libgit2 has just made.
            # Nothing removes the folder of packs.
            if os.strerror(errno.ENOENT) not in str(error):
                raise
        else:
            for oid in (commit, *blobs):
                objects.repo.odb.read(oid)
            for oid in trees:
                objects.tree(oid)
            return commit
    repo = open_repository(Path(objects.repo.workdir))
    repo.odb.add_backend(MemoryBackend(), 100)
    commit, trees, blobs = _write(objects, repo, parent, files, authors, summary)
    _write_pack(repo, [commit, *trees, *blobs])
    return commit


def _write(
    objects: Objects,
    repo: pygit2.Repository,
    parent: Oid | None,
    files: Files,
    authors: Sequence[str],
    summary: str,
) -> tuple[Oid, list[Oid], list[Oid]]:
    """Write the new objects to `repo`. Returns the commit, the trees and the blobs."""
    blobs: dict[bytes, Oid] = {}
    folders: dict[str, Any] = {}
    for path, content in files.items():
        if isinstance(content, bytes):
            content = blobs.get(content) or blobs.setdefault(content, repo.create_blob(content))
        *parents, name = path.split("/")
        folder = folders
        for part in parents:
            folder = folder.setdefault(part, {})
        folder[name] = content

    trees: list[Oid] = []
    root = objects.tree(objects.commit(parent).tree_id) if parent else None
    tree = _write_tree(objects, repo, root, folders, trees)
    assert tree is not None, "a commit always holds at least one file"

    now = int(objects.clock().timestamp())
    author, *others = [
        pygit2.Signature(name, f"{name}@pibmo-relay.invalid", now, 0)
        for name in authors or ["pibmo-relay"]
    ]
    credits = "".join(f"\nCo-authored-by: {other.name} <{other.email}>" for other in others)
    text = f"{summary}\n{credits}\n" if credits else f"{summary}\n"
    commit = repo.create_commit(None, author, author, text, tree, [parent] if parent else [])
    return commit, trees, list(blobs.values())


def release_packs(git_dir: Path) -> None:
    """Let git repack the packs that `write_commit` wrote, once refs lead to what is in them."""
    folder = f"{git_dir}/objects/pack"
    with suppress(OSError):  # The commit stands either way, and the next one tries again.
        for name in os.listdir(folder):
            if name.endswith(".keep") and Path(folder, name).read_bytes() == _KEEP:
                Path(folder, name).unlink()


def _write_pack(repo: pygit2.Repository, oids: list[Oid]) -> None:
    """Write one pack, marked to be kept: until a ref moves, `git repack -ad` would delete it."""
    folder = Path(repo.path, "objects", "pack")
    scratch = folder / f"tmp_relay_{os.urandom(6).hex()}"
    scratch.mkdir(parents=True)
    try:
        pack = pygit2.PackBuilder(repo)
        for oid in oids:
            pack.add(oid)
        pack.write(scratch)
        (data,) = scratch.glob("*.pack")
        data.with_suffix(".keep").write_bytes(_KEEP)
        for suffix in (".keep", ".pack", ".idx"):
            data.with_suffix(suffix).replace(folder / data.with_suffix(suffix).name)
    finally:
        shutil.rmtree(scratch)
    sync_folder(folder)


def _write_tree(
    objects: Objects,
    repo: pygit2.Repository,
    tree: pygit2.Tree | None,
    edits: dict[str, Any],
    written: list[Oid],
) -> Oid | None:
    """`tree` with nested `edits` applied, or None if that leaves it empty."""
    # A TreeBuilder accepts only its own repository's trees.
    if tree is None:
        builder = repo.TreeBuilder()
    else:
        builder = repo.TreeBuilder(tree if repo is objects.repo else tree.id)
    for name, edit in edits.items():
        mode = FileMode.BLOB
        if isinstance(edit, dict):
            edit = _write_tree(objects, repo, objects.subtree(tree, name), edit, written)
            mode = FileMode.TREE
        if edit is not None:
            builder.insert(name, edit, mode)
        elif tree is not None and name in tree:
            builder.remove(name)
    if not len(builder):
        return None
    written.append(builder.write())
    return written[-1]


class MemoryBackend(pygit2.OdbBackend):
    """Holds new objects until they are written out as one pack."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: dict[Oid, tuple[int, bytes]] = {}

    def write_cb(self, oid: Oid, data: bytes, kind: ObjectType) -> None:
        self.objects[oid] = (kind, data)

    def read_cb(self, oid: Oid) -> tuple[int, bytes]:
        return self.objects[oid]

    def read_header_cb(self, oid: Oid) -> tuple[int, int]:
        kind, data = self.objects[oid]
        return kind, len(data)

    def exists_cb(self, oid: Oid) -> bool:
        return oid in self.objects

    def refresh_cb(self) -> None:
        """Nothing else writes here, so there is nothing to look for again."""

    def __iter__(self) -> Iterator[Oid]:
        return iter(self.objects)
