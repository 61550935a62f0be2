"""Keeping credentials out of everything that leaves for another site."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.message import Message
from pibmo_relay.sites.lane.door import MAX_LETTER
from pibmo_relay.sites.render import render
from pibmo_relay.sites.settings import PASSPHRASE_VARIABLE, LaneRoute, Settings
from pibmo_relay.sites.vault.clone import Clone, anchor_of
from pibmo_relay.store.clone import Store

# A shorter value is a word: it would match honest text, and the refusal would give it away.
_SHORTEST = 8

# Each pattern starts at a word's edge and has bounded parts, so a search takes linear time.
_SHAPES = {
    "a vault key": r"sgit_(?:private_vault|vk1)_\S{1,200}:[a-z0-9]{4}"
    r"|(?:sgit_private_vault_[a-z0-9]{24}|[a-z0-9]{24}:[a-z0-9]{8})(?![A-Za-z0-9])",
    "a vault read key": r"sgit_(?:private_read|rk1)_[0-9a-f]{64}"
    r"|(?<!sgit_public_read_)[0-9a-f]{64}:[a-z0-9]{4,24}(?![A-Za-z0-9])",
    "a private key": r"BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----|AGE-SECRET-KEY-1\w{50}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}",
    "a GitLab token": r"gl(?:pat|dt|rt)-[\w-]{20}",
    "an AWS key": r"A[KS]IA[A-Z0-9]{16}\b|(?i:aws_secret_access_key)\W{1,5}[A-Za-z0-9/+]{40}",
    "a Slack token": r"xox[abeprs]-[0-9][\w-]{10}|hooks\.slack\.com/services/T\w{6,20}/B\w{6,20}/",
    "an API key": r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20}|sk-[A-Za-z0-9]{32}"
    r"|AIza[\w-]{35}|[sr]k_(?:live|test)_[A-Za-z0-9]{16}|hf_[A-Za-z0-9]{30}",
    "a package registry token": r"npm_[A-Za-z0-9]{36}|pypi-Ag[\w-]{40}",
    "a JSON web token": r"(?<!-)(?<!_)eyJ[\w-]{8,500}\.eyJ[\w-]{8,4000}\.[\w-]{16}",
    "a bearer token": r"(?i:bearer) (?=[\w.~+/-]{0,40}[0-9])[\w.~+/-]{24}",
    "a password in a URL": r"[a-z]{2,12}://[\w.%-]{0,64}:(?=[^\s@/]{0,64}[0-9])[\w.%!~-]{8,200}@",
}
_SECRET_NAME = r"\w*(?:TOKEN|SECRET|PASSWORD|PASSPHRASE|(?:API|ACCESS|SECRET|PRIVATE|VAULT)_KEY)"


@dataclass(frozen=True, repr=False)
class Held:
    """The secrets of this machine. `values` maps each to a description that is safe to show."""

    values: dict[str, str]
    clones: list[Clone]
    anchors: set[str]

    def find(self, text: str) -> str | None:
        """The kind of credential in `text`, if there is one."""
        for kind, shape in _SHAPES.items():
            if re.search(rf"(?<![A-Za-z0-9])(?:{shape})", text, re.ASCII):
                return kind
        for value, kind in self.values.items():
            if value in text:
                return kind
        # These look like any hash, and deriving a vault's keys is slow, so look before deriving.
        hashes = set(re.findall(r"[0-9a-f]{16,}", text.lower()))
        if any(anchor_of(found) in self.anchors for found in hashes):
            return "an append token"
        long = " ".join(found for found in hashes if len(found) >= 64)
        for clone in self.clones if long else ():
            if any(key in long for key in (clone.write_key, clone.read_key, clone.enum_key)):
                return "a key derived from the vault key"
        return None

    def find_in(self, message: Message) -> str | None:
        headers = (f"{name}: {value}" for name, value in message.headers)
        return self.find("\n".join((message.subject, *headers, message.body)))

    def hide(self, text: str) -> str:
        """`text`, or a stand-in if it holds a credential."""
        return f"(not shown: it holds {kind})" if (kind := self.find(text)) else text


def held_secrets(settings: Settings) -> Held:
    """What the routes use, and any variable that is named like a secret and looks like one."""
    variables = {PASSPHRASE_VARIABLE} | {
        name
        for name, value in os.environ.items()
        if re.fullmatch(_SECRET_NAME, name) and re.fullmatch(r"[^\s/~]\S{11,}", value)
    }
    values, clones, anchors = {}, [], set()
    for site in settings.names():
        # A damaged route is reported when it is used. It must not hold up the others.
        with suppress(RelayError, OSError):
            route = settings.load(site)
            if isinstance(route, LaneRoute):
                variables.add(route.token_variable)
            elif route:
                clones.append(clone := Clone(Path(route.vault)))
                values[clone.passphrase] = "a vault key"
                values[clone.local("token")] = "a vault's access token"
                if route.postmaster:
                    variables.add(route.postmaster.enum_variable or PASSPHRASE_VARIABLE)
                    anchors |= {lane.anchor for lane in route.postmaster.lanes}
    values |= {os.environ.get(name, "").strip(): f"the value of {name}" for name in variables}
    return Held({v: kind for v, kind in values.items() if len(v) >= _SHORTEST}, clones, anchors)


def screen(message: Message, store: Store) -> None:
    """Raise RelayError if `message` could never leave: it holds a credential, or fits no lane.

    The error names the kind of credential and never its value.
    """
    settings = Settings(store.state_dir)
    if kind := held_secrets(settings).find_in(message):
        raise RelayError(
            "credential",
            f"The message holds {kind}, which must not leave for another site. Nothing was sent.",
        )
    roster = store.snapshot().roster
    for peer in message.recipients:
        site = roster.site_of(peer)
        if site and isinstance(settings.load(site.name), LaneRoute):
            sender = site.addresses.get(message.sender, message.sender)
            size = len(render(message, sender, [peer], [], []))
            if size > MAX_LETTER:
                raise RelayError(
                    "too_large",
                    f"The message is {size:,} bytes as an .eml, and the lane to {peer} carries "
                    "at most 256 KiB. Nothing was sent.",
                )
