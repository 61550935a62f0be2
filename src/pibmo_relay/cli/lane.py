"""The `lane` commands: keys, sending through a lane, and keeping lanes as a vault's postmaster."""

import json
import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pibmo_relay.cli import display
from pibmo_relay.cli.options import PushTimeout
from pibmo_relay.cli.session import current
from pibmo_relay.cli.site import Peers, SiteName, Speakers, confirm_added, enrol
from pibmo_relay.model.text import inert
from pibmo_relay.sites.lane.extra import require_extra

if TYPE_CHECKING:
    from pibmo_relay.app.relay import Relay
    from pibmo_relay.mailbox.results import Written
    from pibmo_relay.model.roster import Site
    from pibmo_relay.sites.lane.keys import Bundle, Keystore
    from pibmo_relay.sites.settings import Lane
    from pibmo_relay.sites.visit import Visit

app = typer.Typer(help="Send and receive encrypted mail through append lanes.")

KeystoreFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The keystore.  [default: ~/.sg-send]")
]
OwnKey = Annotated[
    str | None, typer.Option(metavar="FINGERPRINT", help="Your key pair, if you have several.")
]
VaultSite = Annotated[str, typer.Argument(metavar="NAME", help="The site that is your vault.")]


@app.command()
def keygen(
    ctx: typer.Context,
    label: Annotated[str, typer.Option(metavar="TEXT", help="A name for the pair.")] = "",
    keystore: KeystoreFolder = None,
) -> None:
    """Make a key pair. Its private keys are encrypted with SG_SEND_PASSPHRASE."""
    bundle = _keystore(keystore).generate(inert(label, 200))
    current(ctx).result(_key_json(bundle), bundle.fingerprint)


@app.command()
def keys(ctx: typer.Context, keystore: KeystoreFolder = None) -> None:
    """List your key pairs and your contacts."""
    folder = _keystore(keystore)
    found = {"pair": folder.pairs(), "contact": folder.contacts()}
    rows = [[kind, one.fingerprint, one.label] for kind in found for one in found[kind]]
    current(ctx).result(
        {f"{kind}s": [_key_json(one) for one in found[kind]] for kind in found},
        "\n".join(display.columns(rows)) or "No keys. Make a pair with `lane keygen`.",
    )


@app.command()
def export(
    ctx: typer.Context,
    key: Annotated[str | None, typer.Argument(metavar="[FINGERPRINT]")] = None,
    keystore: KeystoreFolder = None,
) -> None:
    """Print a pair's public bundle, for the other end."""
    bundle = _keystore(keystore).pair(key).as_json()
    current(ctx).result(bundle, json.dumps(bundle, indent=2))


@app.command("import")
def import_(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Someone's public bundle.")],
    keystore: KeystoreFolder = None,
) -> None:
    """Keep a public bundle as a contact."""
    folder = _keystore(keystore)
    from pibmo_relay.sites.lane.keys import read_bundle

    folder.add_contact(bundle := read_bundle(file))
    current(ctx).result(_key_json(bundle), bundle.fingerprint)


@app.command()
def add(
    ctx: typer.Context,
    name: SiteName,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="The vault's server.")],
    vault_id: Annotated[str, typer.Option(metavar="ID", help="The vault's id, not its key.")],
    token_env: Annotated[
        str, typer.Option(metavar="VARIABLE", help="The variable that will hold the append token.")
    ],
    door: Annotated[
        str, typer.Option(metavar="BUNDLE", help="The postmaster's key: a file or a contact.")
    ],
    speakers: Speakers = None,
    peers: Peers = None,
    key: OwnKey = None,
    keystore: KeystoreFolder = None,
) -> None:
    """Reach a site through a lane that was opened for you."""
    from pibmo_relay.sites import joining, settings

    folder = _keystore(keystore)
    route = settings.LaneRoute(
        sender="",  # It may be in the roster already, so `enrol` fills it in.
        url=settings.check_url(url),
        vault_id=settings.check_vault_id(vault_id),
        token_variable=settings.check_variable(token_env),
        door=folder.find(door).as_json(),
        keystore=str(folder.root),
        key=folder.pair(key).fingerprint,
    )

    async def work(relay: "Relay") -> "tuple[Site, Written]":
        joining.existing_route(relay.replica.store, name, settings.LaneRoute)
        return await enrol(relay, name, speakers, peers, route)

    session = current(ctx)
    confirm_added(session, *session.run(work))


@app.command("open")
def open_(
    ctx: typer.Context,
    name: VaultSite,
    sender: Annotated[str, typer.Option(metavar="ADDRESS", help="Who the lane is for.")],
    bundle: Annotated[
        str, typer.Option("--bundle", metavar="BUNDLE", help="Their key: a file or a contact.")
    ],
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Whom they may write to.  [default: your addresses]"),
    ] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="Use this token, and print none.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="The server.  [default: the clone's]")
    ] = None,
    enum_key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="A listing key that is already in use.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="ANCHOR", help="A lane that another program opened. Repeatable."),
    ] = None,
    key: OwnKey = None,
    keystore: KeystoreFolder = None,
    timeout: PushTimeout = None,
) -> None:
    """Open a lane into your vault, and print its token once. Every `flush` then empties it.

    A server never shows its lanes, so those that another program opened close unless you name
    them with --keep, once.
    """
    require_extra()
    from pibmo_relay.sites.joining import parse_addresses
    from pibmo_relay.sites.lane import office
    from pibmo_relay.sites.lane.sender import read_token
    from pibmo_relay.sites.settings import Lane, check_variable
    from pibmo_relay.sites.vault.clone import Clone, anchor_of

    session = current(ctx)
    token = read_token(check_variable(token_env)) if token_env else secrets.token_hex(32)
    if len(senders := parse_addresses([sender])) != 1:
        raise typer.BadParameter("--sender takes one address")
    if not all(re.fullmatch(r"[0-9a-f]{64}", anchor) for anchor in keep or ()):
        raise typer.BadParameter("--keep takes a token's SHA-256, as 64 lower-case hex digits")

    async def work(relay: "Relay") -> dict[str, Any]:
        visit = await _begin_visit(relay, name)
        route = visit.settings.require_vault(name)
        old = route.postmaster
        folder = _keystore(keystore or (Path(old.keystore) if old else None))
        postmaster = office.settle(route, folder, url=url, key=key, enum_variable=enum_key_env)
        lane = Lane(
            sender=senders[0],
            anchor=anchor_of(token),
            bundle=folder.find(bundle).as_json(),
            recipients=parse_addresses(to or visit.site.own_addresses),
        )
        await office.open_lane(visit, postmaster, lane, keep or (), relay.replica.policy.timeout)
        for problem in visit.problems:
            session.notice(f"The lane is open. {problem}")
        vault_id = Clone(Path(route.vault)).vault_id
        place = {"url": postmaster.url, "vault_id": vault_id, "door": postmaster.key}
        return _lane_json(lane) | place | ({} if token_env else {"token": token})

    opened = session.run(work, timeout)
    shown = opened | {"to": ", ".join(opened["to"])}
    fields = ("sender", "to", "url", "vault_id", "door", "token")
    rows = [[f"{field}:", shown[field]] for field in fields if field in shown]
    session.result(opened, "\n".join(display.columns(rows)))


@app.command()
def revoke(
    ctx: typer.Context,
    name: VaultSite,
    which: Annotated[
        str, typer.Argument(metavar="SENDER", help="A sender, or an anchor from `lane list`.")
    ],
    timeout: PushTimeout = None,
) -> None:
    """Close a sender's lanes. What is still in them is quarantined."""
    require_extra()
    from pibmo_relay.sites.lane import office

    session = current(ctx)

    async def work(relay: "Relay") -> "list[Lane]":
        visit = await _begin_visit(relay, name)
        lanes = await office.revoke_lanes(visit, which, relay.replica.policy.timeout)
        for problem in visit.problems:
            session.notice(f"The lane is closed. {problem}")
        return lanes

    lanes = session.run(work, timeout)
    session.confirm({"lanes": [_lane_json(lane) for lane in lanes]}, _lane_lines(lanes))


@app.command("list")
def list_(ctx: typer.Context, name: VaultSite) -> None:
    """List the lanes that this machine has opened into a vault."""
    from pibmo_relay.sites.settings import Settings

    session = current(ctx)
    route = session.look(lambda m: Settings(m.store.state_dir).require_vault(name), True)
    lanes = route.postmaster.lanes if route.postmaster else []
    text = _lane_lines(lanes) or "No lanes. Open one with `lane open`."
    session.result({"lanes": [_lane_json(lane) for lane in lanes]}, text)


def _keystore(folder: Path | None) -> "Keystore":
    require_extra()
    from pibmo_relay.sites.lane.keys import Keystore

    return Keystore((folder or Path("~/.sg-send")).expanduser().resolve())


async def _begin_visit(relay: "Relay", name: str) -> "Visit":
    from pibmo_relay.sites.joining import find_site
    from pibmo_relay.sites.visit import Visit

    return Visit.begin(relay.replica, find_site((await relay.who(offline=True)).roster, name))


def _key_json(bundle: "Bundle") -> dict[str, Any]:
    fields = bundle.as_json()
    return {name: fields[name] for name in ("label", "fingerprint", "signing_fingerprint")}


def _lane_json(lane: "Lane") -> dict[str, Any]:
    return {
        "sender": lane.sender,
        "to": lane.recipients,
        "state": "revoked" if lane.revoked else "open",
        "anchor": lane.anchor,
        "key": lane.bundle["fingerprint"],
    }


def _lane_lines(lanes: "list[Lane]") -> str:
    rows = [
        [one["state"], one["anchor"][:12], one["key"], f"{one['sender']} -> {','.join(one['to'])}"]
        for one in map(_lane_json, lanes)
    ]
    return "\n".join(display.columns(rows))
