"""The rules that a letter must meet to pass through a lane. Both ends check them."""

from collections.abc import Collection

from pibmo_relay.model.errors import RelayError
from pibmo_relay.sites import eml

MAX_LETTER = 256 << 10


def admit(data: bytes, sender: str, recipients: Collection[str]) -> eml.Letter:
    """The letter in `data`, if it is from `sender` to some of `recipients` and nobody else.

    Raises RelayError with the rule that it breaks.
    """
    if len(data) > MAX_LETTER:
        raise _refusal(f"it is {len(data):,} bytes, and a lane carries at most 256 KiB")
    letter = eml.parse(data)
    if letter.multipart:
        raise _refusal("it has several parts, and a lane carries one")
    if letter.sender != sender:
        raise _refusal(f"it is from {letter.sender}, and the lane belongs to {sender}")
    if not letter.to:
        raise _refusal("its To has no address like 'role.team'")
    if others := [address for address in letter.to if address not in recipients]:
        raise _refusal(f"it is to {others[0]}, whom the lane does not reach")
    if letter.message_id is None:
        raise _refusal("it has no Message-ID")
    return letter


def _refusal(reason: str) -> RelayError:
    return RelayError("lane_rule", reason)
