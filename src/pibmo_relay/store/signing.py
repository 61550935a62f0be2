"""Commits made as the user, or signed, for a host that takes no others. Nothing ever prompts."""

import os
import shlex
from pathlib import Path

from pibmo_relay.model.errors import RelayError
from pibmo_relay.store.clone import Store
from pibmo_relay.store.files import write_atomically
from pibmo_relay.store.git import run_git
from pibmo_relay.store.objects import Oid

_SIGNING_TIMEOUT = 15.0


def git_settings(folder: Path) -> dict[str, str]:
    """The settings in force, from git itself: libgit2 passes over some conditional includes."""
    listed = run_git(folder, "config", "--list", "-z", check=False).stdout
    return dict(entry.partition("\n")[::2] for entry in listed.split("\0") if entry)


def has_identity(store: Store) -> bool:
    return bool(_address(git_settings(store.path)))


def asks_for_signing(store: Store) -> bool:
    """Whether the store's own config, as against the user's, has `commit.gpgSign` on."""
    config = store.own_config()
    return "commit.gpgsign" in config and config.get_bool("commit.gpgsign")


def restyle(store: Store, commit: Oid, style: str) -> Oid:
    """`commit` as it is if `style` is `anonymous`, else made again by the `user`, or `signed`."""
    if style == "anonymous":
        return commit
    old, settings = store.objects.commit(commit), git_settings(store.path)
    address = _address(settings) or old.author.email
    made = run_git(
        store.path,
        *(_without_prompts(store, settings) if style == "signed" else ()),
        *("commit-tree", "--gpg-sign" if style == "signed" else "--no-gpg-sign"),
        *(f"-p{parent}" for parent in old.parent_ids),
        *("-m", old.message, str(old.tree_id)),
        environment={
            "GIT_COMMITTER_NAME": settings.get("user.name", old.author.name),
            "GIT_COMMITTER_EMAIL": address,
            **{k: v for k, v in os.environ.items() if k.startswith("GIT_COMMITTER_")},
            "GIT_AUTHOR_NAME": old.author.name,
            "GIT_AUTHOR_EMAIL": address,
        },
        check=False,
        timeout=_SIGNING_TIMEOUT,
    )
    if made.returncode:
        words = " ".join(made.stderr.split())[:300]
        raise RelayError(
            "cannot_sign",
            f"This store needs signed commits, and signing failed: {words}. "
            "Make `git commit -S` work there with no prompt, such as by unlocking the key.",
        )
    return Oid(hex=made.stdout.strip())


def _address(settings: dict[str, str]) -> str | None:
    given = (os.environ.get("GIT_COMMITTER_EMAIL"), settings.get("committer.email"))
    return next(filter(None, (*given, settings.get("user.email"), os.environ.get("EMAIL"))), None)


def _without_prompts(store: Store, settings: dict[str, str]) -> list[str]:
    """GnuPG's agent would open a window for a passphrase, and git passes it no options."""
    form = settings.get("gpg.format", "openpgp")
    usual = {"openpgp": settings.get("gpg.program", "gpg"), "x509": "gpgsm"}.get(form, "")
    program = settings.get(f"gpg.{form}.program", usual)
    if not os.path.basename(program).startswith("gpg"):
        return []
    script = store.state_dir / "sign.sh"
    text = f'#!/bin/sh\nexec {shlex.quote(program)} --batch --no-tty --pinentry-mode=error "$@"\n'
    write_atomically(script, os.fsencode(text), mode=0o755)
    return ["-c", f"gpg.{form}.program={script}"]
