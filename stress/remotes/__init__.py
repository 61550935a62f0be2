"""A real bare repository, reached by one of five transports."""

import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

import trio

from stress.format import VOLUME_SIZE, create_store
from stress.git import BRANCH, REWOUND, git, read_tip, run_tool, try_git
from stress.remotes import gitea, http, servers
from stress.remotes.link import Backend, Link


class Transport(StrEnum):
    PATH = "path"
    DAEMON = "daemon"
    HTTP = "http"
    SSH = "ssh"
    GITEA = "gitea"

    @property
    def is_http(self) -> bool:
        return self in (Transport.HTTP, Transport.GITEA)


@dataclass(frozen=True)
class Remote:
    transport: Transport
    bare: Path
    links: tuple[Link, ...]
    """Two routes, so that a partition can cut off half of the clones."""
    volume: int
    """The messages in a volume, which each clone is told."""

    def clone_command(self, url: str, path: Path) -> list[str]:
        options = ["--no-local", "--template=", f"--config=relay.volumeSize={self.volume}"]
        return ["git", "clone", "-q", *options, url, str(path)]

    async def git(self, *args: str, stdin: bytes = b"") -> str | None:
        """Run git as the remote's administrator, past any hook. None means that it failed."""
        return await try_git(self.bare, "-c", "core.hooksPath=/dev/null", *args, stdin=stdin)

    async def overtake(self) -> None:
        """Move the branch on by an empty commit, so that a push about to start loses its race."""
        tip = read_tip(self.bare)
        if commit := await self.git("commit-tree", "-p", tip, "-m", "Overtake", f"{tip}^{{tree}}"):
            await self.git("update-ref", BRANCH, commit, tip)

    async def clone(self, paths: Sequence[Path]) -> None:
        """Make an ordinary clone at each path, on alternate links, sharing no file with another."""

        def work() -> None:
            first = paths[0]
            first.parent.mkdir(exist_ok=True)
            run_tool(first.parent, *self.clone_command(self.links[0].url, first))
            for number, path in enumerate(paths[1:], 1):
                shutil.copytree(first, path)
                git(path, "remote", "set-url", "origin", self.links[number % len(self.links)].url)
                git(path, "update-index", "--refresh")

        await trio.to_thread.run_sync(work)


@asynccontextmanager
async def open_remote(
    root: Path,
    transport: Transport,
    roles: Sequence[str],
    *,
    delay_ms: int = 0,
    messages: int = 0,
    volume: int = VOLUME_SIZE,
) -> AsyncIterator[Remote]:
    """Serve a new store for `roles`, in the `workspace` at `root`."""
    folder = root / "remote"
    folder.mkdir()
    links = (Link(), Link())
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            if transport is Transport.PATH:
                bare = _new_bare(folder)
                for number, link in enumerate(links):
                    link.url = str(folder / f"mount-{number}")
                    await trio.Path(link.url).symlink_to(bare)
            else:
                bare, backend, url = _start_server(stack, transport, folder)
                for link in links:
                    link.url = url(await link.listen(nursery, backend))
            # Hosts collect garbage on their own schedule. Here that is a fault.
            git(bare, "config", "receive.autogc", "false")
            git(bare, "config", "transfer.hideRefs", REWOUND)
            seed = root / "seed.git"
            create_store(seed, roles, messages=messages, volume=volume)
            await trio.to_thread.run_sync(git, seed, "push", "--quiet", links[0].url, BRANCH)
            for link in links:
                link.round_trip = delay_ms / 1000
            yield Remote(transport, bare, links, volume)
            nursery.cancel_scope.cancel()


def _new_bare(folder: Path) -> Path:
    git(folder, "init", "--quiet", "--bare", "--template=", "mail.git")
    return folder / "mail.git"


def _start_server(
    stack: ExitStack, transport: Transport, folder: Path
) -> tuple[Path, Backend, Callable[[int], str]]:
    """Returns the bare repository, the way to its server, and the URL for a link's port."""
    if transport is Transport.GITEA:
        port, bare = stack.enter_context(gitea.gitea(folder))
        url = f"http://127.0.0.1:{{}}/{gitea.REPOSITORY}"
        return bare, partial(servers.connect, port), url.format
    bare = _new_bare(folder)
    if transport is Transport.HTTP:
        port = stack.enter_context(http.http_backend(folder))
        return bare, partial(servers.connect, port), "http://127.0.0.1:{}/mail.git".format
    if transport is Transport.SSH:
        return bare, servers.sshd(folder), lambda port: f"{servers.ssh_alias(folder, port)}:{bare}"
    return bare, servers.git_daemon(folder), "git://127.0.0.1:{}/mail.git".format
