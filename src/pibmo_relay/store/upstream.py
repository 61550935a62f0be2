"""Which remote and branch a clone syncs with."""

import re
from dataclasses import dataclass

import pygit2

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.roster import Roster


@dataclass(frozen=True)
class Upstream:
    """Where a store syncs. `guessed` means that the roster's remote is missing here.

    `remote` is None for a URL that the clone is not tied to yet.
    """

    remote: str | None
    branch: str
    url: str
    push_url: str
    guessed: bool = False
    own_receiver: bool = False

    @property
    def name(self) -> str:
        return self.remote or hide_credentials(self.url)

    def __str__(self) -> str:
        return f"{self.name}/{self.branch}" if self.remote else self.name


def find_upstream(repo: pygit2.Repository, roster: Roster) -> Upstream | None:
    """None if the clone has no remote at all. Raises RelayError if it has only the wrong ones."""
    names = [name for name in repo.remotes.names() if name]
    if not names:
        return None
    guessed = roster.remote not in names
    if guessed and len(names) > 1:
        raise remote_mismatch(roster, f"this clone has only {', '.join(names)}")
    name = names[0] if guessed else roster.remote
    remote = repo.remotes[name]
    url, own_receiver = remote.url or "", f"remote.{name}.receivepack" in repo.config
    return Upstream(name, roster.branch, url, remote.push_url or url, guessed, own_receiver)


def remote_mismatch(roster: Roster, why: str) -> RelayError:
    return RelayError(
        "remote_mismatch",
        f"team.json names the remote {roster.remote!r}, but {why}. "
        "Add it with `pibmo-relay-install --remote-url URL`.",
    )


def hide_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(://[^\s?']*\?)[^\s']+", r"\1***", text)
