"""Real programs and real repositories, as the tests use them."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import trio

from pibmo_relay import Policy, open_relay
from pibmo_relay.install.store import install_store
from pibmo_relay.model.roster import build_roster

BIN = Path(sys.executable).parent
ROLES = ("lead", "analyst", "builder")


class Ran(subprocess.CompletedProcess):
    """A finished program. Its output is text, with line ends as they were written."""

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*command, expect=0, cwd=None, env=None, input=None, timeout=120):
    """Run a program with `env` added, and require the exit status `expect` unless that is None."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        input=input.encode() if isinstance(input, str) else input or b"",
        capture_output=True,
        timeout=timeout,
    )
    ran = Ran(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "Traceback" not in ran.stderr, ran.stderr
    assert expect in (None, ran.returncode), f"exit {ran.returncode}: {ran.stdout}{ran.stderr}"
    return ran


cli = partial(run, BIN / "pibmo-relay")
install = partial(run, BIN / "pibmo-relay-install")


def git(folder, *args, **options):
    """Run git as a person would, and return what it printed."""
    identity = ("-c", "user.name=person", "-c", "user.email=person@example.invalid")
    return run("git", *identity, "-C", folder, *args, **options).stdout.strip()


def block_on(function, *args, **kwargs):
    """Run an async function to its end, even from inside a trio test."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(trio.run, partial(function, *args, **kwargs)).result()


def roster_of(*roles, **settings):
    members = [role if isinstance(role, dict) else {"role": role} for role in roles]
    return build_roster({"members": members, **settings})


class Member:
    """One role at one clone. `notices` gathers what the library has said to it."""

    def __init__(self, store, role):
        self.store = store
        self.role = role
        self.notices = []

    def cli(self, *args, **options):
        return cli("--store", self.store, "--role", self.role, *args, **options)

    def open(self, *, clock=None, **policy):
        """`async with member.open() as relay`. Other keywords are those of Policy."""
        options = {"clock": clock} if clock else {}
        return open_relay(
            self.store, self.role, policy=Policy(**policy), on_notice=self.notices.append, **options
        )

    def do(self, method, *args, **kwargs):
        """Open a relay, call one of its methods, and close it: a command, without a process."""

        async def once():
            async with self.open() as relay:
                return await getattr(relay, method)(*args, **kwargs)

        return block_on(once)

    def send(self, to="analyst", subject="Hello", body="Some words.", **options):
        return self.do("send", to=to, subject=subject, body=body, **options)

    def inbox(self, *args, **options):
        """The ids that `list` gives, newest first."""
        return [item.message.id for item in self.do("list", *args, limit=0, **options).messages]

    def git(self, *args, **options):
        return git(self.store, *args, **options)

    def commit_by_hand(self, files):
        """Write (or for None, delete) files in the checkout, and commit them as a person."""
        for name, content in files.items():
            path = self.store / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--", *files)
        self.git("commit", "-m", "By hand")

    @property
    def head(self):
        return self.git("rev-parse", "refs/relay/local")


class Team:
    """A bare remote, and clones of it made on demand: `team.lead` is that role at its own."""

    def __init__(self, root, roster=None):
        self.root = root
        self.roster = roster or roster_of(*ROLES)
        self.remote = root / "remote.git"
        self.remote.mkdir(parents=True)
        git(self.remote, "init", "--bare", f"--initial-branch={self.roster.branch}")

    def __getattr__(self, role):
        if role not in self.roster.members:
            raise AttributeError(role)
        setattr(self, role, self.member(role))
        return getattr(self, role)

    def member(self, role, clone=None, *, remote=True):
        """`role` at the clone called `clone`, which is installed if it is new."""
        member = Member(self.root / (clone or role), role)
        if not member.store.exists():
            block_on(
                install_store,
                member.store,
                roster=self.roster,
                remote_url=str(self.remote) if remote else None,
                notify=member.notices.append,
            )
        return member

    def plain_clone(self, role):
        """`role` at a clone that git made, without the installer."""
        git(self.root, "clone", self.remote, "plain")
        return Member(self.root / "plain", role)

    def files(self):
        """Every path on the remote's branch."""
        return git(self.remote, "ls-tree", "-r", "--name-only", self.roster.branch).splitlines()

    def mail(self):
        """The ids of the messages on the remote's branch, sorted, with any repeats."""
        return sorted(Path(name).stem for name in self.files() if name.endswith(".md"))

    def relay_refs(self):
        return git(self.remote, "for-each-ref", "--format=%(refname)", "refs/relay").split()

    def parked(self):
        return [ref for ref in self.relay_refs() if not ref.endswith("/turn")]

    def hook(self, name, script):
        """Give the remote a shell hook, or with None remove it."""
        path = self.remote / "hooks" / name
        path.unlink(missing_ok=True)
        if script is not None:
            path.write_text(f"#!/bin/sh\n{script}\n")
            path.chmod(0o755)
