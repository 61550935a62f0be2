"""The product repo: the project that the team works on, as against its store."""

from pathlib import Path
from typing import NamedTuple

from pibmo_relay.locate import CONFIG_ENV
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import VERSION_FILE
from pibmo_relay.store.git import run_git


class ProductRepo(NamedTuple):
    """`root` is the worktree in use. `main` is the main one, or None if the repo is bare."""

    root: Path
    main: Path | None
    worktrees: tuple[Path, ...]

    @property
    def sibling_store(self) -> Path:
        home = self.main or self.root
        return home.with_name(f"{home.name}-mail")

    @property
    def config_homes(self) -> list[Path]:
        """The worktrees that need a config.env, or have their own. The one in force is first."""
        own = [tree for tree in self.worktrees if not self.main or (tree / CONFIG_ENV).exists()]
        first = self.root if self.root in own else self.main or self.root
        return list(dict.fromkeys([first, self.main or first, *own]))

    def addable(self, paths: list[str]) -> list[str]:
        """Those of `paths` that `git add` takes: not ignored, and not gone without a commit."""
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
        known = run_git(self.root, *listing).stdout.split("\0") if paths else []
        return [path for path in paths if path in known]


def enclosing_root(folder: Path) -> Path | None:
    """The root of the git checkout around `folder`, be it a product's or a store."""
    found = run_git(folder, "rev-parse", "--show-toplevel", check=False)
    if found.returncode == 0:
        return Path(found.stdout.removesuffix("\n"))
    if "dubious ownership" in found.stderr:
        raise RelayError("git", f"git refuses {folder}: {' '.join(found.stderr.split())}")
    return None


def holds_mail(root: Path) -> bool:
    return (root / VERSION_FILE).exists() or (root / ".git" / "relay").is_dir()


def find_repo(folder: Path) -> ProductRepo | None:
    """The product repo around `folder`, if there is one."""
    root = enclosing_root(folder)
    if root is None or holds_mail(root):
        return None
    listing = run_git(root, "worktree", "list", "--porcelain", "-z").stdout
    records = [record.split("\0") for record in listing.split("\0\0") if record]
    paths = [Path(record[0].removeprefix("worktree ")) for record in records]
    # git lists a bare repo, and a submodule's git folder, where the main worktree would be.
    worktrees = [path.resolve() for path in paths if (path / ".git").exists()]
    main = paths[0].resolve() if (paths[0] / ".git").is_dir() else None
    return ProductRepo(root, main, tuple(dict.fromkeys([*worktrees, root])))
