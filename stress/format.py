"""The store's files, written without the product: for seeding and for the reference loop."""

import json
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from stress.git import BRANCH, git
from stress.history import Request

VOLUME_SIZE = 1000
ELDER = "elder"
"""The member who sent itself the mail that a store starts with, and does nothing else."""
_FOUNDED = datetime(2000, 1, 1, tzinfo=UTC)


def message_files(
    request: Request, message_id: str, when: datetime | None = None
) -> dict[str, bytes]:
    """A new top-level message and its pointers, by path. The message comes first."""
    date = (when or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    headers = {
        "id": message_id,
        "from": request.role,
        "to": ", ".join(request.to),
        "cc": ", ".join(request.cc),
        "subject": request.subject,
        "type": request.type,
        "priority": request.priority,
        "thread": message_id,
        "date": date,
    }
    head = "".join(f"{key}: {value}\n" for key, value in headers.items() if value)
    boxes = [f"{request.role}/sent", *(f"{role}/inbox" for role in request.to + request.cc)]
    return {f"mail/{message_id}.md": f"---\n{head}---\n{request.body}".encode()} | {
        f"roles/{box}/{message_id}.ref": f"{message_id}\n{date}\n".encode() for box in boxes
    }


def create_store(
    path: Path,
    roles: Sequence[str],
    *,
    messages: int = 0,
    volume: int = VOLUME_SIZE,
    more: Mapping[str, bytes] | None = None,
) -> None:
    """Make a bare repository whose one commit holds a roster, `messages` old messages in loose
    volumes, and `more` files. The store's id follows from the repository's name."""
    members = [{"role": role} for role in (*roles, ELDER)]
    files = {
        ".relay-version": b"pibmo-relay/%d\n" % (3 if messages > volume else 2),
        ".relay-id": f"{uuid.uuid5(uuid.NAMESPACE_URL, path.name)}\n".encode(),
        ".relay-auto-upgrade": b"",
        "team.json": json.dumps({"members": members}, indent=2).encode() + b"\n",
        **(more or {}),
    }
    for number in range(messages):
        old = Request("send", ELDER, (ELDER,), (), "Old", f"old {number}")
        root = f"volumes/{number // volume:04d}/" if number >= volume else ""
        for name, data in message_files(
            old, str(uuid.UUID(int=number, version=4)), _FOUNDED
        ).items():
            files[root + name] = data
    committer = f"Stress <stress@example.invalid> {_FOUNDED.timestamp():.0f} +0000"
    stream = [f"commit {BRANCH}\ncommitter {committer}\ndata 0\n".encode()]
    for name, data in files.items():
        stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (name.encode(), len(data), data))
    git(path.parent, "init", "--quiet", "--bare", "--template=", "--initial-branch=main", path)
    git(path, "fast-import", "--quiet", stdin=b"".join(stream))
