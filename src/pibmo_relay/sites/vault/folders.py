"""The folders of Email-FS-lite, and the edits that one check-in makes to them.

Paths are relative to the clone's root. They are built from checked addresses and from names that
a folder listing gave, never from what a letter says.
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pibmo_relay.model.layout import ADDRESS
from pibmo_relay.model.message_ids import store_id
from pibmo_relay.sites.eml import MAX_HEADERS


def mailroom(address: str) -> str:
    return f"mail/mailroom/{address}"


def inbox(address: str) -> str:
    return f"mail/{address}/inbox"


def done(address: str) -> str:
    return f"mail/{address}/done"


def homes(recipient: str) -> tuple[str, ...]:
    """The folders that a letter passes through."""
    return mailroom(recipient), inbox(recipient), done(recipient)


def forwarded(postmaster: str, sender: str, recipient: str) -> str:
    return f"mail/{postmaster}/lanes/{sender}/{recipient}"


def anchor(postmaster: str, digest: str) -> str:
    """The file that says that a lane is open."""
    return f"mail/{postmaster}/lanes/open/{digest}"


def anchors(root: Path) -> set[str]:
    """Every postmaster's open lanes."""
    return {path.name for path in root.glob(anchor("*", "[0-9a-f]" * 64))}


def outbox(sender: str, recipient: str) -> str:
    return f"mail/{sender}/outbox/{recipient}"


def notes(address: str) -> str:
    return f"mail/sessions/{address}/notes.md"


def is_ours(path: str, addresses: Collection[str]) -> bool:
    """Whether only one of `addresses` may write at `path`."""
    match = re.match(rf"mail/(?:sessions/)?({ADDRESS})/", path)
    return match is not None and match[1] in addresses


def may_change(path: str, sign: str, addresses: Collection[str]) -> bool:
    """Whether the protocol lets `addresses` add (`+`), edit (`~`) or delete (`-`) a file."""
    room = re.fullmatch(rf"mail/mailroom/({ADDRESS})/[^/]+", path)
    if room is None:
        return is_ours(path, addresses)
    return sign == "+" or (sign == "-" and room[1] in addresses)


def slug(subject: str, *, reply: bool) -> str:
    """At most six words for a file name. A reply's start with `re`."""
    plain = re.sub("[\u0300-\u036f']", "", unicodedata.normalize("NFKD", subject)).lower()
    words = [word[:24] for word in re.findall(r"[a-z0-9]+", plain)] or ["message"]
    return "-".join((["re", *words] if reply and words[0] != "re" else words)[:6])


def names(root: Path, folder: str, suffix: str = ".eml") -> list[str]:
    """The visible regular files in a folder, sorted. A missing one is empty: sgit prunes them."""
    try:
        with os.scandir(root / folder) as entries:
            found = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    except FileNotFoundError, NotADirectoryError:
        return []
    return sorted(name for name in found if name.lower().endswith(suffix) and name[0] != ".")


def read(root: Path, path: str, limit: int = -1) -> bytes:
    with open(root / path, "rb") as file:
        return file.read(limit)


def our_mail(root: Path, folder: str) -> dict[str, str]:
    """The file name of each message in `folder` that a relay wrote, by the message's id."""
    heads = ((name, read(root, f"{folder}/{name}", MAX_HEADERS)) for name in names(root, folder))
    return {message_id: name for name, head in heads if (message_id := id_in(head))}


def id_in(letter: bytes) -> str | None:
    """The id of the message that a relay wrote this letter from."""
    head = re.split(rb"\r?\n\r?\n", letter, maxsplit=1)[0]
    match = re.search(rb"(?im)^Message-ID:\s*(<[!-~]+>)", head)
    return store_id(match[1].decode()) if match else None


@dataclass
class VaultEdits:
    """What a check-in will do to the clone at `root`. Nothing touches it until `apply`.

    `log` holds, for each of our addresses, the lines for its notes.
    """

    root: Path
    written: dict[str, bytes] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)
    log: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    _taken: dict[str, set[str]] = field(default_factory=dict)
    _numbers: dict[str, int] = field(default_factory=dict)

    @property
    def paths(self) -> set[str]:
        return self.written.keys() | self.removed

    def note(self, address: str, verb: str, what: str) -> None:
        self.log.setdefault(address, []).append((verb, what))

    def post(self, data: bytes, title: str, recipient: str, archive: str) -> str:
        """Put a letter in a mailroom and a copy in the folder `archive`. Returns its name.

        The name is new to the recipient's inbox and `done/` too, since they may use a plain `mv`.
        """
        if archive not in self._numbers:
            numbers = (re.match(r"[0-9]{1,9}(?=-)", name) for name in names(self.root, archive))
            self._numbers[archive] = max((int(match[0]) for match in numbers if match), default=0)
        self._numbers[archive] += 1
        name = self.claim(f"{self._numbers[archive]:03d}-{title}.eml", *homes(recipient), archive)
        self.written[f"{mailroom(recipient)}/{name}"] = self.written[f"{archive}/{name}"] = data
        return name

    def repost(self, data: bytes, name: str, recipient: str) -> str:
        """Put a letter back in a mailroom, under a name that is free."""
        name = self.claim(name, *homes(recipient))
        self.written[f"{mailroom(recipient)}/{name}"] = data
        return name

    def move(self, source: str, data: bytes, folder: str) -> None:
        """Move a file into `folder`, renaming it if another file there has its name."""
        name = source.rpartition("/")[2]
        self.removed.add(source)
        if not self.holds(f"{folder}/{name}", data):
            self.written[f"{folder}/{self.claim(name, folder)}"] = data

    def holds(self, path: str, data: bytes) -> bool:
        return (self.root / path).is_file() and read(self.root, path) == data

    def claim(self, name: str, *places: str) -> str:
        """Reserve `name`, or the nearest one that none of `places` has in any letter case."""
        for folder in places:
            if folder not in self._taken:
                listed = os.listdir(self.root / folder) if (self.root / folder).is_dir() else []
                self._taken[folder] = {other.lower() for other in listed}
        free = next(
            choice
            for choice in _choices(name)
            if not any(choice.lower() in self._taken[folder] for folder in places)
        )
        self._taken[places[0]].add(free.lower())
        return free

    def apply(self) -> None:
        for path, data in self.written.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            with open(self.root / path, "xb") as file:
                file.write(data)
        for path in self.removed:
            (self.root / path).unlink(missing_ok=True)


def _choices(name: str) -> Iterator[str]:
    yield name
    stem, suffix = os.path.splitext(name)
    number = 1
    while True:
        number += 1
        yield f"{os.fsencode(stem)[:200].decode(errors='ignore')}_{number}{suffix}"
