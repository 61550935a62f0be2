"""Letters, keys and a stand-in lane server, for the tests of both routes."""

import base64
import json
import sys
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives.asymmetric import ec, rsa

from pibmo_relay.sites.lane.keys import KeyBundle
from pibmo_relay.sites.vault.clone import anchor_of
from pibmo_relay.store.changes import OpenGate
from tests.support import Team, block_on, roster_of, run

US, PEER = "desk.near", "ops.far"
TOKEN = "5e" * 32
PASSPHRASE = "correct horse battery"
VAULT_KEY = "sgit_private_vault_" + "k3" * 12 + ":vault001"

_DIE_AT = """
import os, sys, types
from pibmo_relay import cli, events

wanted = sys.argv.pop(1)
def info(event, **fields):
    if wanted in (event, f"{event}:{fields.get('command')}"):
        os.kill(os.getpid(), 9)
events.log_to(types.SimpleNamespace(info=info))
cli.main()
"""


def letter(subject="Plan", body="Some words.\n", *, sender=PEER, to=US, id=None, **headers):
    fields = {
        "From": f"{sender} <{sender}@example.test>",
        "To": to,
        "Date": "Wed, 06 May 2026 17:42:00 +0200",
        "Subject": subject,
        "Message-ID": f"<{id or subject.lower().replace(' ', '-')}@example.test>",
    } | {name.replace("_", "-"): value for name, value in headers.items()}
    head = "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)
    return f"{head}\n{body}".encode()


def letter_with(files, **headers):
    """A letter as a mail program writes it. `files` maps names to bytes."""
    mail = message_from_bytes(letter(Content_Type="text/plain", **headers), policy=policy.default)
    for name, data in files.items():
        mail.add_attachment(data, "application", "octet-stream", filename=name)
    return mail.as_bytes()


def put(root, path, data):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return root / path


def letters_in(folder):
    return sorted(path.name for path in folder.glob("*.eml"))


def team_with_site(root):
    """lead and analyst have addresses at the site `far`; builder has none."""
    site = {"peers": [PEER, "ana.far"], "as": {"lead": US, "analyst": "data.near"}}
    return Team(root, roster_of("lead", "analyst", "builder", sites={"far": site}))


def open_gate(member):
    """Let the store hold attachments, as `upgrade` does."""

    async def once():
        async with member.open() as relay:
            await relay.replica.commit(lambda tx: tx.apply([OpenGate()]))

    block_on(once)


def offline_clone(root):
    """A folder with the files by which a clone is recognised, and no vault behind them."""
    put(root, ".sg_vault/local/vault_key", VAULT_KEY)
    put(root, ".sg_vault/local/token", "access-token-value")
    put(root, ".sg_vault/local/config.json", '{"my_branch_id": "b"}')
    return root


def flush_killed_at(member, event):
    """Run `flush`, and kill it with SIGKILL as it logs `event`, or `event:sgit command`."""
    run(sys.executable, "-c", _DIE_AT, event, "--store", member.store, "flush", expect=-9)


class Identity:
    """A key pair that is quick to make."""

    def __init__(self):
        self.decrypt = rsa.generate_private_key(65537, 2048)
        self.sign = ec.generate_private_key(ec.SECP256R1())
        self.bundle = KeyBundle("test", self.decrypt.public_key(), self.sign.public_key())


class LaneServer(ThreadingHTTPServer):
    """Enough of the append API to misbehave. `answers` holds replies to give before any others."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.anchors = [anchor_of(TOKEN)]
        self.pending = {}
        self.answers = []
        self.calls = []
        self.per_reply = 100
        self.too_large = set()

    def append(self, envelope, token=TOKEN):
        self.calls.append("append")
        self.pending[f"{len(self.calls):013d}_{'0' * 24}.enc"] = (token, envelope)

    def answer(self, operation, body):
        self.calls.append(operation)
        if self.answers and (scripted := self.answers.pop(0)):
            return scripted
        if operation == "write":
            if anchor_of(body["append_token"]) not in self.anchors:
                return 403, {"detail": body["append_token"]}
            self.append(base64.b64decode(body["payload"]), body["append_token"])
            return 200, {"ok": True}
        if operation == "list":
            ids = [name for name in self.pending if name > body.get("after_file_id", "")]
            entries = [{"inbox": self.pending[name][0], "file_id": name} for name in ids[:3]]
            return 200, {"status": "ok", "entries": entries, "truncated": len(ids) > 3}
        take = self.pending.pop if operation == "mark-processed" else self.pending.get
        asked = body["file_ids"]
        if operation == "fetch":
            asked = [name for name in asked if name not in self.too_large][: self.per_reply]
        files = [
            {"file_id": name, "content": base64.b64encode(take(name)[1]).decode()} for name in asked
        ]
        deferred = [name for name in body["file_ids"] if name not in asked]
        return 200, {"status": "ok", "files": files, "deferred": deferred}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.server.answer(self.path.split("/")[-2], body)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Location", f"{self.server.url}/moved/write/x")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def lane_server():
    with LaneServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
