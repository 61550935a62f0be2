"""The `lane` commands: keys, sending through a lane, and keeping lanes as a vault's postmaster."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from pibmo_relay.cli import display
from pibmo_relay.cli.options import PushTimeout
from pibmo_relay.cli.session import current
from pibmo_relay.cli.site import Peers, SiteName, Speakers, confirm_added, parse_speakers
from pibmo_relay.model.site_results import LaneState
lazy from pibmo_relay.app import site_views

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
    bundle = site_views.open_keystore(keystore).generate(label)
    current(ctx).result(_key_json(bundle.as_json()), bundle.fingerprint)


@app.command()
def keys(ctx: typer.Context, keystore: KeystoreFolder = None) -> None:
    """List your key pairs and your contacts."""
    folder = site_views.open_keystore(keystore)
    found = {"pair": folder.pairs(), "contact": folder.contacts()}
    rows = [[kind, one.fingerprint, one.label] for kind in found for one in found[kind]]
    current(ctx).result(
        {f"{kind}s": [_key_json(one.as_json()) for one in found[kind]] for kind in found},
        "\n".join(display.columns(rows)) or "No keys. Make a pair with `lane keygen`.",
    )


@app.command()
def export(
    ctx: typer.Context,
    key: Annotated[str | None, typer.Argument(metavar="[FINGERPRINT]")] = None,
    keystore: KeystoreFolder = None,
) -> None:
    """Print a pair's public bundle, for the other end."""
    bundle = site_views.open_keystore(keystore).pair(key).as_json()
    current(ctx).result(bundle, json.dumps(bundle, indent=2))


@app.command("import")
def import_(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Someone's public bundle.")],
    keystore: KeystoreFolder = None,
) -> None:
    """Keep a public bundle as a contact."""
    bundle = site_views.open_keystore(keystore).add_contact(file)
    current(ctx).result(_key_json(bundle.as_json()), bundle.fingerprint)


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
    session, addresses = current(ctx), parse_speakers(speakers)
    written = session.run(
        lambda relay: relay.add_lane(
            name,
            url=url,
            vault_id=vault_id,
            token_env=token_env,
            door=door,
            addresses=addresses,
            peers=peers or (),
            key=key,
            keystore=keystore,
        )
    )
    confirm_added(session, name, written)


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
    only_postmaster: Annotated[
        bool, typer.Option("--only-postmaster", help="No other program keeps lanes in this vault.")
    ] = False,
    key: OwnKey = None,
    keystore: KeystoreFolder = None,
    timeout: PushTimeout = None,
) -> None:
    """Open a lane into your vault, and print its token once. Every `flush` then empties it.

    A server never shows its lanes, and closes those that it is not told about. So a vault's first
    lane needs --keep or --only-postmaster.
    """
    session = current(ctx)
    opened = session.run(
        lambda relay: relay.open_lane(
            name,
            sender=sender,
            bundle=bundle,
            to=to or (),
            keep=keep or (),
            only_postmaster=only_postmaster,
            token_env=token_env,
            enum_key_env=enum_key_env,
            url=url,
            key=key,
            keystore=keystore,
        ),
        timeout,
    ).as_json()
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
    session = current(ctx)
    lanes = session.run(lambda relay: relay.revoke_lanes(name, which), timeout)
    session.confirm({"lanes": [lane._asdict() for lane in lanes]}, _lane_lines(lanes))


@app.command("list")
def list_(ctx: typer.Context, name: VaultSite) -> None:
    """List the lanes that this machine has opened into a vault."""
    session = current(ctx)
    lanes = session.look(lambda mailbox: site_views.lanes(mailbox, name), True)
    text = _lane_lines(lanes) or "No lanes. Open one with `lane open`."
    session.result({"lanes": [lane._asdict() for lane in lanes]}, text)


def _key_json(bundle: dict[str, Any]) -> dict[str, Any]:
    return {name: bundle[name] for name in ("label", "fingerprint", "signing_fingerprint")}


def _lane_lines(lanes: list[LaneState]) -> str:
    rows = [
        [one.state, one.anchor[:12], one.key, f"{one.sender} -> {','.join(one.to)}"]
        for one in lanes
    ]
    return "\n".join(display.columns(rows))
