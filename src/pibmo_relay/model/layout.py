"""Where each file of a store lives. docs/format.md is the prose version."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

VERSION_FILE = ".relay-version"
ROSTER_FILE = "team.json"
ID_FILE = ".relay-id"
# Only in a store that no 0.1.0 made. Its gate opens when there is need, with no `upgrade`.
AUTO_UPGRADE_FILE = ".relay-auto-upgrade"
FLAT_VERSION = "pibmo-relay/2"
VOLUMES_VERSION = "pibmo-relay/3"
VOLUME_SIZE = 1000
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(9001, 1, 1, tzinfo=UTC)

ID = r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"
ROLE = r"[A-Za-z0-9_-]{1,64}"
ADDRESS = r"[a-z0-9_-]{1,64}(?:\.[a-z0-9_-]{1,64}){1,2}"
VOLUME = r"(?!0000)[0-9]{4}|[1-9][0-9]{4,8}"
FACT = r"[a-z][a-z0-9_-]{0,63}"
STAMP = r"[0-9]{8}T[0-9]{6}Z"

_PATH = re.compile(
    rf"(?:volumes/(?P<volume>{VOLUME})/)?(?:"
    rf"mail/(?P<mail>{ID})\.(?P<suffix>md|eml)"
    rf"|roles/(?P<role>{ROLE})/(?P<box>inbox|sent)/(?P<pointer>{ID})\.ref"
    rf"|(?:roles/(?P<member>{ROLE})|peers/(?P<peer>{ADDRESS}))/flags/(?P<marker>{ID})/"
    rf"(?P<fact>{FACT})\.(?P<stamp>{STAMP})"
    rf")|purged/(?P<purged>{ID})"
    rf"|attachments/(0000|{VOLUME})/({ID})\.(eml|0|[1-9][0-9]?)"
)

type Kind = Literal["message", "original", "attachment", "pointer", "marker", "tombstone"]


class Entry(NamedTuple):
    """A path that the format gives a meaning to.

    `owner` is a role or a peer's address. `name` is a pointer's box, a marker's fact or an
    attachment's index.
    """

    kind: Kind
    volume: int
    id: str
    owner: str = ""
    name: str = ""
    stamp: str = ""

    @property
    @lru_cache(maxsize=4096)  # noqa: B019 - An entry is a value, and holds on to nothing.
    def path(self) -> str:
        """Where it is while it is loose."""
        root = volume_root(self.volume)
        match self.kind:
            case "message":
                return f"{root}mail/{self.id}.md"
            case "original":
                return f"{root}mail/{self.id}.eml"
            case "attachment":
                return f"{attachments_folder(self.volume)}/{self.id}.{self.name}"
            case "pointer":
                return f"{root}roles/{self.owner}/{self.name}/{self.id}.ref"
            case "marker":
                return f"{flags_folder(self.volume, self.owner, self.id)}/{self.name}.{self.stamp}"
            case "tombstone":
                return f"purged/{self.id}"


@lru_cache(maxsize=4096)
def parse_path(path: str) -> Entry | None:
    """What `path` means, or None for a path that readers keep and ignore."""
    match = _PATH.fullmatch(path)
    if match is None:
        return None
    number, mail, suffix, role, box, pointer, member, peer, marker, fact, stamp, purged, *file = (
        match.groups()
    )
    volume = int(number) if number else 0
    if pointer:
        return Entry("pointer", volume, pointer, role, box)
    if marker:
        return Entry("marker", volume, marker, member or peer, fact, stamp)
    if mail:
        return Entry("message" if suffix == "md" else "original", volume, mail)
    if purged:
        return Entry("tombstone", 0, purged)
    if file[2] == "eml":
        return Entry("original", int(file[0]), file[1])
    return Entry("attachment", int(file[0]), file[1], name=file[2])


def attachments_folder(volume: int) -> str:
    return f"attachments/{volume:04d}"


def bound_original(entry: Entry) -> str:
    """Where an original is once its message is bound, so that the volume's folder can go."""
    return f"{attachments_folder(entry.volume)}/{entry.id}.eml"


def volume_root(volume: int) -> str:
    """The prefix of every path in a volume: empty for volume 0, else ending in a slash."""
    return f"volumes/{volume:04d}/" if volume else ""


def flags_folder(volume: int, owner: str, message_id: str) -> str:
    """The folder of one owner's markers for one message."""
    family = "peers" if is_peer(owner) else "roles"
    return f"{volume_root(volume)}{family}/{owner}/flags/{message_id}"


def is_peer(address: str) -> bool:
    """Whether `address` is at another site. Roles have no dot, and peers always do."""
    return "." in address


def is_random(message_id: str) -> bool:
    """Whether the id was drawn at random, so that no other clone can have made it too."""
    return message_id[14] == "4"


def marker_stamp(when: datetime) -> str:
    """`when` as it stands in a marker's name. Stamps sort by time."""
    return when.astimezone(UTC).strftime("%Y%m%dT%H%M%SZ")


def parse_stamp(stamp: str | None) -> datetime | None:
    """The time in a marker's name; None if there is no stamp, or it names no real time."""
    try:
        return parse_date(stamp or "")
    except ValueError:
        return None


def parse_date(text: str) -> datetime:
    """An ISO 8601 date or time, taken as UTC unless it says otherwise. Raises ValueError."""
    date = datetime.fromisoformat(text)
    date = date if date.tzinfo else date.replace(tzinfo=UTC)
    if not EARLIEST <= date <= LATEST:
        raise ValueError(f"the date {text!r} is out of range")
    return date.astimezone(UTC)
