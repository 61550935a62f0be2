"""The product repo: the project that the team works on, as against its store."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from pibmo_relay.locate import checkout_root
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import VERSION_FILE
from pibmo_relay.store.git import run_git


class ProductRepo(NamedTuple):
    """`root` is the worktree in use, and `git_dir` is what all the worktrees share.

    `main` is the worktree whose `.git` that is. A bare repo has none, and nor has a submodule.
    """

    root: Path
    git_dir: Path
    main: Path | None
    worktrees: tuple[Path, ...]

    @property
    def other_worktrees(self) -> list[Path]:
        return [tree for tree in self.worktrees if tree != self.root]

    @property
    def sibling_store(self) -> Path:
        """Beside the repo, or beside whatever worktree or superproject holds it."""
        home = outer = self.main or self.root
        while above := _git(outer, "rev-parse", "--show-superproject-working-tree").rstrip("\n"):
            outer = Path(above)
        outer = min((tree for tree in self.worktrees if tree in outer.parents), default=outer)
        return outer.with_name(f"{home.name}-mail")

    def addable(self, paths: list[str]) -> list[str]:
        """Those of `paths` that `git add` takes: not ignored, and not gone without a commit."""
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
        known = _git(self.root, *listing).split("\0") if paths else []
        return [path for path in paths if path in known]


def enclosing_root(folder: Path) -> Path | None:
    """The root of the git checkout around `folder`, be it a product's or a store."""
    found = run_git(
        folder, "rev-parse", "--show-toplevel", check=False, environment=_detached_git_dir(folder)
    )
    if found.returncode == 0:
        return Path(found.stdout.removesuffix("\n"))
    if "dubious ownership" in found.stderr:
        raise RelayError("git", f"git refuses {folder}: {' '.join(found.stderr.split())}")
    root = checkout_root(os.path.abspath(folder))
    if root and os.path.isfile(f"{root}/.git") and "not a git repository" in found.stderr:
        raise RelayError(
            "not_a_repo",
            f"git has lost the repository of the worktree {root}. If it was moved, run "
            f"`git worktree repair {shlex.quote(root)}` in the main checkout.",
        )
    return None


def holds_mail(root: Path) -> bool:
    return (root / VERSION_FILE).exists() or (root / ".git" / "relay").is_dir()


def find_repo(folder: Path) -> ProductRepo | None:
    """The product repo around `folder`, if there is one."""
    root = enclosing_root(folder)
    if root is None or holds_mail(root):
        return None
    git_dir = (root / _git(root, "rev-parse", "--git-common-dir").removesuffix("\n")).resolve()
    listing = _git(root, "worktree", "list", "--porcelain", "-z")
    records = [record.split("\0") for record in listing.split("\0\0") if record]
    # git lists a bare repo, and a submodule's git folder, where the main worktree would be.
    paths = [Path(r[0].removeprefix("worktree ")).resolve() for r in records if "bare" not in r]
    worktrees = [path for path in paths if (path / ".git").exists()]
    main = git_dir.parent if git_dir.name == ".git" and git_dir.parent in worktrees else None
    return ProductRepo(root, git_dir, main, tuple(dict.fromkeys([*worktrees, root])))


def _git(folder: Path, *args: str) -> str:
    return run_git(folder, *args, environment=_detached_git_dir(folder)).stdout


def _detached_git_dir(folder: Path) -> dict[str, str]:
    """The variables that tie the work tree around `folder` to its repository, if they do."""
    names = ("GIT_DIR", "GIT_WORK_TREE")
    paths = {name: os.path.realpath(os.environ[name]) for name in names if os.environ.get(name)}
    tied = len(paths) == 2 and folder.resolve().is_relative_to(paths["GIT_WORK_TREE"])
    return paths if tied else {}
