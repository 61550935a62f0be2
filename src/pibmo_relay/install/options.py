"""What one run of the installer is asked to do, and on which repo and store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pibmo_relay.install import machine
from pibmo_relay.install.hosts import Host
from pibmo_relay.install.repo import ProductRepo, enclosing_root, find_repo, holds_mail
from pibmo_relay.install.store import is_store
from pibmo_relay.locate import current_folder, find_store
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster


@dataclass(frozen=True, kw_only=True)
class InstallOptions:
    """What to install. Anything left out stays as the store has it.

    `roster` replaces the store's. `members` adds to it, each role with its checkout on this
    machine if one was named, and `role` is the member in the repo's own checkout. `agents`
    defaults to the hosts whose folders the repo has. `wake` says whether mail wakes idle agents.
    `merge` allows joining two different stores that both hold mail.
    """

    store: Path
    repo: ProductRepo | None
    roster: Roster | None = None
    members: Mapping[str, Path | None] = field(default_factory=dict)
    remote_url: str | None = None
    merge: bool = False
    instance: str | None = None
    role: str | None = None
    agents: Sequence[Host] | None = None
    wake: bool | None = None
    dry_run: bool = False


def parse_members(text: str) -> dict[str, Path | None]:
    """A list like `lead,analyst=../app-analyst`. Raises RelayError."""
    members: dict[str, Path | None] = {}
    for item in filter(str.strip, text.split(",")):
        role, named, folder = (part.strip() for part in item.partition("="))
        checkout = Path(os.path.expanduser(folder)).resolve() if named else None
        if role in members:
            raise RelayError("bad_roster", f"--members: the role {role!r} is listed twice.")
        if checkout and not (folder and checkout.is_dir()):
            raise RelayError("bad_roster", f"--members: {folder!r}, for {role!r}, is not a folder.")
        if checkout and checkout in members.values():
            raise RelayError("bad_roster", f"--members: {folder!r} can be only one member's.")
        members[role] = checkout
    if not members:
        raise RelayError("bad_roster", "--members names nobody.")
    return members


def choose_repo(given: str | None) -> ProductRepo | None:
    """The product repo at `given`, or else the one around the current folder, if any."""
    folder = given or current_folder()
    repo = find_repo(Path(folder)) if folder else None
    if given and repo is None:
        raise RelayError("not_a_repo", f"--repo {given} is not the git checkout of a product.")
    return repo


def choose_store(given: str | None, repo: ProductRepo | None, *, joining: bool = False) -> Path:
    """As for any command, except that a repo with no store yet gets `<repo>-mail` beside it.

    Raises RelayError if the repo's store has gone, unless it is `joining` the team again: to
    start another in its place would hide the mail.
    """
    if given or os.environ.get("RELAY_STORE_DIR"):
        return Path(find_store(given))
    if repo is None:
        folder = current_folder()
        if folder and (root := enclosing_root(Path(folder))) and holds_mail(root):
            return root
        raise RelayError(
            "no_store",
            "This folder is not in a git repo. Run this in your project, or name the store's "
            "folder with --store.",
        )
    known, sibling = machine.known_store(repo), repo.sibling_store
    if known is None or is_store(known):
        return known or sibling
    if is_store(sibling) and sibling.name == known.name:
        return sibling
    if joining:
        return known if known.parent.is_dir() else sibling
    raise RelayError(
        "no_store",
        f"This repo's store is no longer at {known}. If it was moved, name its folder with "
        "--store. If it was deleted, fetch it again with --remote-url URL alone, or give --store "
        "as well to start with no mail.",
    )
