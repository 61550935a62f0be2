"""`.relay-version`: the gate that keeps out releases which would tear or misread a store."""

from collections.abc import Collection
from typing import Literal, get_args

from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.layout import FLAT_VERSION, VOLUMES_VERSION
from pibmo_relay.model.message import Header

GATED_VERSION = "pibmo-relay/4"

Feature = Literal["attachments", "bound-volumes", "leases", "tasks"]


def required_features(version: str | None) -> frozenset[str] | None:
    """What a reader of this version must understand. None unless the gate is open."""
    number, *features = (version or "").split() or [""]
    return frozenset(features) if number == GATED_VERSION else None


def gated_version(features: Collection[str]) -> str:
    return " ".join([GATED_VERSION, *sorted(features)])


def features_of(message: Header) -> list[Feature]:
    """What a reader needs so as not to tear or misread this message."""
    features: list[Feature] = ["attachments"] if message.attachments else []
    return [*features, "tasks"] if message.expects == "any" else features


def is_known(version: str | None) -> bool:
    """Whether this release can read and write a store of this version."""
    features = required_features(version)
    if features is None:
        return version in (FLAT_VERSION, VOLUMES_VERSION)
    return features <= set(get_args(Feature))


def needs_upgrade(feature: Feature) -> RelayError:
    return RelayError(
        "needs_upgrade",
        f"This store cannot hold {feature} yet, because members may still run pibmo-relay 0.1.0. "
        "Once all of them have this release, run `pibmo-relay upgrade`.",
    )
