"""The store's files, written without the product: for seeding and for the reference loop."""

import json
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from stress.git import BRANCH, git
from stress.history import Request

VOLUME_SIZE = 1000
ELDER = "elder"
"""The member who sent itself the mail that a store starts with, and does nothing else."""


def message_files(request: Request, message_id: str) -> dict[str, bytes]:
    """A new top-level message and its pointers, by path. The message comes first."""
    date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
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


def create_store(path: Path, roles: Sequence[str], *, messages: int = 0) -> None:
    """Make a bare repository whose one commit holds a roster and `messages` old messages."""
    members = [{"role": role} for role in (*roles, ELDER)]
    files = {
        ".relay-version": b"pibmo-relay/%d\n" % (3 if messages > VOLUME_SIZE else 2),
        "team.json": json.dumps({"members": members}, indent=2).encode() + b"\n",
    }
    for number in range(messages):
        old = Request("send", ELDER, (ELDER,), (), "Old", f"old {number}")
        root = f"volumes/{number // VOLUME_SIZE:04d}/" if number >= VOLUME_SIZE else ""
        for name, data in message_files(old, str(uuid.UUID(int=number, version=4))).items():
            files[root + name] = data
    stream = [f"commit {BRANCH}\ncommitter Stress <stress@example.invalid> now\ndata 0\n".encode()]
    for name, data in files.items():
        stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (name.encode(), len(data), data))
    git(path.parent, "init", "--quiet", "--bare", path)
    git(path, "fast-import", "--quiet", "--date-format=now", stdin=b"".join(stream))
