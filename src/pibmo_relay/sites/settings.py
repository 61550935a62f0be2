"""This machine's routes. They stay out of git, where any member could redirect them.

One file for each site, under the store's `.git/`. It names secrets and holds none.
"""

import ipaddress
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pibmo_relay.model.errors import RelayError, suggestion
from pibmo_relay.model.layout import ROLE
from pibmo_relay.model.roster import Roster, Site
from pibmo_relay.model.site_results import LaneState
from pibmo_relay.model.text import decode_file, inert
from pibmo_relay.store.files import write_atomically

PASSPHRASE_VARIABLE = "SG_SEND_PASSPHRASE"
# In a site's roster entry, it tells machines with no route what a message may hold. 0.1.0 refuses
# an unknown key in `--config` without this prefix.
LANE_MARK = "x-lane"


@dataclass(frozen=True, kw_only=True)
class Lane:
    """A lane into our vault. `anchor` is its token's hash, `bundle` the sender's public keys."""

    sender: str
    anchor: str
    bundle: dict[str, Any]
    recipients: list[str]
    revoked: bool = False

    @property
    def summary(self) -> LaneState:
        state, key = "revoked" if self.revoked else "open", self.bundle["fingerprint"]
        return LaneState(self.sender, self.recipients, state, self.anchor, key)


@dataclass(frozen=True, kw_only=True)
class Postmaster:
    """Our side of the lanes. With no `enum_variable`, the listing key derives from the vault's."""

    url: str
    keystore: str
    key: str
    enum_variable: str | None
    lanes: list[Lane]


@dataclass(frozen=True, kw_only=True)
class VaultRoute:
    """Membership of a vault, through the clone in the folder `vault`."""

    vault: str
    brief: str | None = None
    postmaster: Postmaster | None = None

    @property
    def place(self) -> str:
        return f"vault {self.vault}"


@dataclass(frozen=True, kw_only=True)
class LaneRoute:
    """The lane of our address `sender`. `door` is the postmaster's bundle; `key` names our pair."""

    sender: str
    url: str
    vault_id: str
    token_variable: str
    door: dict[str, Any]
    keystore: str
    key: str

    @property
    def place(self) -> str:
        return f"lane into {self.vault_id} at {self.url}"


type Route = VaultRoute | LaneRoute


@dataclass(frozen=True)
class Settings:
    """The routes of the clone whose per-machine folder is `state_dir`."""

    state_dir: Path

    def names(self) -> list[str]:
        found = (path.stem for path in self.state_dir.glob("sites/*.json"))
        return sorted(name for name in found if re.fullmatch(ROLE, name))

    def path(self, site: str, suffix: str = ".json") -> Path:
        """One of a site's files. Raises RelayError for a name that a site cannot have."""
        if not re.fullmatch(ROLE, site):
            raise RelayError(
                "bad_site", f"A site's name is letters, digits, '_' and '-', not {site[:80]!r}."
            )
        return self.state_dir / "sites" / f"{site}{suffix}"

    def load(self, site: str) -> Route | None:
        """The route to `site`, if it is on this machine. Raises RelayError if it is damaged."""
        path = self.path(site)
        try:
            return _route(json.loads(decode_file(path.read_bytes(), str(path))))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise RelayError(
                "bad_route",
                f"{path} is damaged ({inert(str(error), 120)}). Mend it, or run "
                f"`site remove {site}` and add it again.",
            ) from None

    def require(self, site: str) -> Route:
        if route := self.load(site):
            return route
        hint = suggestion(site, self.names())
        raise RelayError("no_route", f"This machine has no route to the site {site!r}.{hint}")

    def require_vault(self, site: str) -> VaultRoute:
        if isinstance(route := self.require(site), VaultRoute):
            return route
        raise RelayError("no_route", f"{site!r} is a lane into another's vault, not one of ours.")

    def save(self, site: str, route: Route) -> None:
        data = json.dumps(asdict(route), indent=2).encode() + b"\n"
        write_atomically(self.path(site), data, mode=0o600, durable=True)


def find_site(roster: Roster, name: str) -> Site:
    if name not in roster.sites:
        hint = suggestion(name, roster.sites) or " Add one with `site add`."
        raise RelayError("no_site", f"The roster has no site {name!r}.{hint}")
    return roster.sites[name]


def _route(fields: dict[str, Any]) -> Route:
    if "vault" not in fields:
        return LaneRoute(**fields)
    if postmaster := fields.get("postmaster"):
        lanes = [Lane(**lane) for lane in postmaster["lanes"]]
        postmaster = Postmaster(**postmaster | {"lanes": lanes})
    return VaultRoute(vault=str(fields["vault"]), brief=fields.get("brief"), postmaster=postmaster)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_url(url: str) -> str:
    """`url` without its final slash. Raises RelayError unless a token is safe on the way there."""
    host, port, path = r"[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-f:]+\]", r":[0-9]{1,5}", r"/[\w./~-]*"
    try:
        sound = re.fullmatch(rf"https?://(?:{host})(?:{port})?(?:{path})?", url, re.ASCII)
        sound = sound if urlsplit(url).port != 0 else None
    except ValueError:
        sound = None
    if not sound:
        # Not quoted back: what makes it malformed may be a login or a token.
        raise RelayError(
            "bad_url", "The server's URL must be like https://HOST, with no login, query or '#'."
        )
    if url.startswith("http:") and not is_loopback(url):
        raise RelayError("bad_url", f"{inert(url)} must use HTTPS. Only loopback may use HTTP.")
    return url.rstrip("/")


def check_vault_id(vault_id: str) -> str:
    if not re.fullmatch(r"[a-z0-9]{4,24}", vault_id):
        raise RelayError(
            "bad_vault_id",
            "A vault's id is 4 to 24 lower-case letters and digits. It is not its key.",
        )
    return vault_id


def check_variable(name: str) -> str:
    # Upper case only, so that a token given by mistake is refused and not saved as a name.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,127}", name) or re.fullmatch(r"[0-9A-F]{16,}", name):
        raise RelayError(
            "bad_variable",
            "Give the upper-case name of an environment variable, not the secret in it.",
        )
    return name
