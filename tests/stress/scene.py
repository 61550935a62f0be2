"""A branch and a history that a test writes step by step, to plant one fault in them."""

import json
import uuid
from dataclasses import replace

from stress.checker import check
from stress.checker.branch import Branch
from stress.format import ELDER, create_store, message_files
from stress.git import BRANCH, REWOUND, git, read_tip
from stress.history import Entry, History, Outcome, Request, Rewind

ROLES = ("a", "b", "c")
PUSHED = Outcome("ok", delivery="pushed")
QUEUED = Outcome("ok", delivery="queued")


class Scene:
    """Each member has a clone of its own. Every step takes a second, and none overlap."""

    def __init__(self, folder):
        self.bare = folder / "remote.git"
        create_store(self.bare, ROLES)
        self.history = History(ROLES, clones={role: n for n, role in enumerate(ROLES)})
        self.now = 0

    def commit(self, files):
        """None deletes a file."""
        tip = read_tip(self.bare)
        stream = (
            f"commit {BRANCH}\ncommitter T <t@t> {self.now} +0000\ndata 0\nfrom {tip}\n".encode()
        )
        for path, data in files.items():
            if data is None:
                stream += f"D {path}\n".encode()
            else:
                stream += b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data)
        git(self.bare, "fast-import", "--quiet", stdin=stream)
        return read_tip(self.bare)

    def rewind(self):
        """Drop the last commit, as the fault does."""
        tip = read_tip(self.bare)
        git(self.bare, "update-ref", f"{REWOUND}/{tip}", tip)
        git(self.bare, "update-ref", BRANCH, f"{tip}^")
        self.history.rewinds.append(Rewind(self.now + 0.5, tip))

    def do(self, request, outcome=PUSHED, files=None, fault=None):
        """Record an operation, during which `files` reach the branch."""
        before, start = read_tip(self.bare), self.now + 1
        self.now += 2
        tip = self.commit(files) if files else before
        entry = Entry(request, outcome, start, self.now, tip, fault, before, (start, self.now))
        self.history.entries.append(entry)

    def message(self, role="a", to=("b",), *, kind="send", headers="", **content):
        """A request, its message's id, and its files, with more lines of `headers`."""
        number = len(self.history.entries)
        request = Request(kind, role, to, subject="Hi", body=f"op{number} text", **content)
        message_id = str(uuid.UUID(int=number + 1, version=5 if request.key else 4))
        files = message_files(request, message_id)
        path = f"mail/{message_id}.md"
        files[path] = files[path].replace(b"date: ", f"{headers}date: ".encode(), 1)
        return request, message_id, files

    def send(self, *args, outcome=PUSHED, **content):
        """Returns the id and the files, which are on the branch if it says `pushed`."""
        request, message_id, files = self.message(*args, **content)
        landed = files if outcome.delivery == "pushed" else None
        self.do(request, replace(outcome, id=message_id), landed)
        return message_id, files

    def rules(self):
        return {violation.rule for violation in check(Branch(self.bare), self.history, [])}


def roster(*guests, retired=()):
    members = [
        {"role": role, "status": "retired" if role in retired else "active"}
        for role in (*ROLES, ELDER, *guests)
    ]
    return {"team.json": json.dumps({"members": members}).encode()}


def gate(*features):
    return {".relay-version": " ".join(("pibmo-relay/4", *features)).encode() + b"\n"}
