"""An empty repository to download into, for a clone that may be too damaged to open."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pibmo_relay.store.contact import Contact
from pibmo_relay.store.git import run_git


def sources(path: Path) -> list[tuple[str, str]]:
    """Each remote of the clone at `path`, with the branch that it last synced."""
    branch = Contact(path).branch
    branch = branch or run_git(path, "symbolic-ref", "--short", "HEAD", check=False).stdout.strip()
    return [(remote, branch or "main") for remote in run_git(path, "remote").stdout.split()]


@contextmanager
def scratch_repository(path: Path) -> Iterator[str]:
    """The packs that the block fetches into it become those of the clone at `path`."""
    packs = path / ".git" / "objects" / "pack"
    with TemporaryDirectory(prefix="tmp_relay_", dir=packs) as scratch:
        run_git(Path(scratch), "init", "--bare", "--template=", "--object-format=sha1")
        yield scratch
        for suffix in ("pack", "idx"):
            for file in Path(scratch).glob(f"objects/pack/*.{suffix}"):
                shutil.move(file, packs / file.name)
