"""Leases on tasks and paths, the claims that ask for them, and their bytes in the store."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pibmo_relay.model.errors import RelayError, UnavailableError
from pibmo_relay.model.json_lines import records
from pibmo_relay.model.layout import ID, ROLE, parse_date
from pibmo_relay.model.message import format_date
from pibmo_relay.model.paths import is_sound_path, overlap
from pibmo_relay.model.text import inert

FOLDER = "leases"
LIVE_FILE = f"{FOLDER}/live.jsonl"
GENERATION_FILE = f"{FOLDER}/generation"
VERDICTS = f"{FOLDER}/verdicts"
CLAIMS = f"{FOLDER}/claims"

DEFAULT_SECONDS = 1800
MAX_SECONDS = 86400
# Each task and each path counts as one.
MAX_LIVE = 1000
MAX_PATHS = 100
MAX_REASON = 200
MAX_CANDIDATES = 256
# The largest whole number that every JSON reader holds exactly.
MAX_GENERATION = (1 << 53) - 1

_NONCE = "[0-9a-f]{32}"
_REASON = f"[^\0\ud800-\udfff]{{0,{MAX_REASON}}}"
_UNITS = frozendict(s=1, m=60, h=3600, d=86400)
_MALFORMED = (ValueError, KeyError, TypeError, RecursionError)


class Candidate(NamedTuple):
    """A task, with what it takes to find it and its markers without the index."""

    id: str
    volume: int
    asker: str


@dataclass(frozen=True, kw_only=True)
class Lease:
    """One grant: of a task, or of some paths. A later grant has a higher `generation`.

    Anyone may take it over from `until` on. Each renewal moves that to `seconds` ahead.
    """

    generation: int
    holder: str
    nonce: str
    since: datetime
    until: datetime
    seconds: int
    task: Candidate | None = None
    paths: tuple[str, ...] = ()
    reason: str = ""

    @property
    def what(self) -> str:
        """What is held, as one line that is safe to show."""
        return f"the task {self.task.id}" if self.task else inert(", ".join(self.paths), 200)

    @property
    def expiry(self) -> str:
        return f"{self.until:%Y-%m-%d %H:%M:%SZ}"

    def covering(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Those of its paths that are, hold or lie in one of `paths`."""
        paths = tuple(paths)
        return tuple(held for held in self.paths if any(overlap(held, path) for path in paths))

    def rivals(self, other: Lease) -> bool:
        """Whether the two cannot both be held."""
        if self.task and other.task:
            return self.task.id == other.task.id
        return bool(self.covering(other.paths))

    def as_json(self) -> dict[str, Any]:
        held = {"id": self.task.id} if self.task else {"paths": [*self.paths]}
        return {
            **held,
            "holder": self.holder,
            "generation": self.generation,
            "since": format_date(self.since),
            "until": format_date(self.until),
            **({"reason": self.reason} if self.reason else {}),
        }

    def stored(self) -> dict[str, Any]:
        place = {"volume": self.task.volume, "asker": self.task.asker} if self.task else {}
        return self.as_json() | place | {"seconds": self.seconds, "nonce": self.nonce}


@dataclass(frozen=True, kw_only=True)
class Claim:
    """What a member asks the branch for. Nobody may grant it after its `deadline`.

    `take` asks for the first free one of `tasks`, and `reserve` for all of `paths`. `renew` and
    `release` name leases by their `generations`; a release with `paths` gives up no other path.
    `seen` is the highest generation that the claimant's clone has seen.
    """

    kind: Literal["take", "reserve", "renew", "release"]
    role: str
    nonce: str
    deadline: datetime
    seconds: int = DEFAULT_SECONDS
    tasks: tuple[Candidate, ...] = ()
    paths: tuple[str, ...] = ()
    reason: str = ""
    generations: tuple[int, ...] = ()
    seen: int = 0

    @property
    def path(self) -> str:
        """Its file in a parked commit."""
        return f"{CLAIMS}/{self.nonce}.json"

    @property
    def verdict_path(self) -> str:
        """Verdicts are filed by the minute of the deadline, so that old ones go together."""
        return verdicts_of(self.deadline)

    def encode(self) -> bytes:
        return encode_lines([vars(self) | {"deadline": format_date(self.deadline)}])


@dataclass(frozen=True)
class Verdict:
    """What became of a claim.

    `refusal` is None for a grant, and otherwise `held`, `closed`, `full`, `retired` or `lost`.
    `leases` are those granted, renewed or released, or for `held` the one that is in the way.
    """

    nonce: str
    refusal: str | None
    leases: tuple[Lease, ...] = ()

    @property
    def granted(self) -> bool:
        return self.refusal is None

    def stored(self) -> dict[str, Any]:
        leases = [lease.stored() for lease in self.leases]
        return {"nonce": self.nonce, "refusal": self.refusal, "leases": leases}


def held_error(lease: Lease) -> UnavailableError:
    """The holder's reason is its own text, so it stays in quotes that it cannot close."""
    why = f", for {json.dumps(inert(lease.reason), ensure_ascii=False)}" if lease.reason else ""
    return UnavailableError(
        "held", f"{lease.holder} holds {lease.what} until {lease.expiry}{why}.", lease
    )


def closing_fact(message_id: str) -> str:
    """The marker by which a judge, who has no index, knows that this message closed a task."""
    return f"closed-{message_id}"


def closed_by(fact: str) -> str | None:
    """The id in a `closing_fact`; None for any other fact."""
    return fact[7:] if fact.startswith("closed-") else None


def verdicts_of(deadline: datetime) -> str:
    return f"{VERDICTS}/{re.sub('[-:]', '', format_date(deadline)[:16])}Z.jsonl"


def lease_seconds(length: str | float) -> int:
    """A lease's length, from seconds or from text such as `1h30m`. Raises RelayError."""
    seconds = 0.0
    if not isinstance(length, str):
        seconds = length
    elif re.fullmatch(r"([0-9]{1,9}(\.[0-9]{1,9})?[smhd]){1,4}", length):
        parts = re.findall("([0-9.]+)(.)", length)
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if not 1 <= seconds <= MAX_SECONDS:
        raise RelayError(
            "bad_duration",
            f"{str(length)[:40]!r} is not a lease's length. "
            "Give one from 1s to 24h, such as 90s, 30m or 1h30m.",
        )
    return round(seconds)


def check_reason(reason: str) -> None:
    if not re.fullmatch(_REASON, reason):
        raise RelayError(
            "bad_reason", f"The reason must be text of at most {MAX_REASON} characters."
        )


def encode_lines(values: Iterable[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values).encode()


def decode_leases(data: bytes) -> tuple[Lease, ...]:
    """The leases in a file. A malformed line holds nothing, and hides no other."""
    return tuple(filter(None, map(_decode_lease, records(data))))


def encode_leases(leases: Iterable[Lease]) -> bytes:
    return b"".join(map(_encode_lease, leases))


def decode_verdicts(data: bytes) -> list[Verdict]:
    verdicts = []
    for line in records(data):
        with suppress(*_MALFORMED):
            verdicts.append(_verdict(json.loads(line)))
    return verdicts


def decode_verdict(data: bytes, nonce: str) -> Verdict | None:
    """The verdict on one claim, in a file of verdicts."""
    start = data.find(b'{"nonce":"%s"' % nonce.encode())
    line = data[start:].partition(b"\n")[0] if start >= 0 else b""
    return next(iter(decode_verdicts(line)), None)


def decode_claim(data: bytes) -> Claim | None:
    """The claim in a parked file; None if it is malformed or over a limit."""
    try:
        value = json.loads(data)
        claim = Claim(
            kind=value["kind"],
            role=_text(value["role"], ROLE),
            nonce=_text(value["nonce"], _NONCE),
            deadline=parse_date(value["deadline"]),
            seconds=_number(value["seconds"], 1, MAX_SECONDS),
            tasks=tuple(_candidate(*task) for task in value["tasks"][:MAX_CANDIDATES]),
            paths=_paths(value["paths"]),
            reason=_text(value["reason"], _REASON),
            generations=tuple(_number(one, 1, MAX_GENERATION) for one in value["generations"]),
            seen=_number(value["seen"], 0, MAX_GENERATION >> 1),
        )
        changed = claim.generations
        named = {"take": claim.tasks, "reserve": claim.paths, "renew": changed, "release": changed}
        return claim if named[claim.kind] else None
    except _MALFORMED:
        return None


# Each push changes a few lines of the live leases, and every clone then reads them all.
@lru_cache(maxsize=2 * MAX_LIVE)
def _decode_lease(line: bytes) -> Lease | None:
    try:
        return _lease(json.loads(line))
    except _MALFORMED:
        return None


@lru_cache(maxsize=2 * MAX_LIVE)
def _encode_lease(lease: Lease) -> bytes:
    return encode_lines([lease.stored()])


def _verdict(value: Any) -> Verdict:
    refusal = None if value["refusal"] is None else _text(value["refusal"], "[a-z]{1,20}")
    return Verdict(_text(value["nonce"], _NONCE), refusal, tuple(map(_lease, value["leases"])))


def _lease(value: Any) -> Lease:
    task = _candidate(value["id"], value["volume"], value["asker"]) if "id" in value else None
    return Lease(
        generation=_number(value["generation"], 1, MAX_GENERATION),
        holder=_text(value["holder"], ROLE),
        nonce=_text(value["nonce"], _NONCE),
        since=parse_date(value["since"]),
        until=parse_date(value["until"]),
        seconds=_number(value["seconds"], 1, MAX_SECONDS),
        task=task,
        paths=() if task else _paths(value["paths"]),
        reason=_text(value.get("reason", ""), _REASON),
    )


def _candidate(task: Any, volume: Any, asker: Any) -> Candidate:
    return Candidate(_text(task, ID), _number(volume, 0, 10**9 - 1), _text(asker, ROLE))


def _paths(paths: Any) -> tuple[str, ...]:
    if not isinstance(paths, list) or len(paths) > MAX_PATHS:
        raise ValueError("not a list of paths")
    if not all(isinstance(path, str) and is_sound_path(path) for path in paths):
        raise ValueError("not a path")
    return tuple(paths)


def _text(value: Any, pattern: str) -> str:
    if not re.fullmatch(pattern, value):
        raise ValueError("malformed text")
    return str(value)


def _number(value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError("a number out of range")
    return value
