"""Writes the fixtures beside this file. It must be run by release 0.1.0:

    git worktree add /tmp/released 069c569
    cd /tmp/released && PYTHONPATH=src:. python "$OLDPWD/tests/old_stores/record.py"

Each fixture is a remote and the lead's clone, as `git fast-export` streams, and what 0.1.0 itself
showed each role once everything had landed.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import trio
from views import shown

from pibmo_relay.model import layout
from tests.sites.support import letter, team_with_site
from tests.sites.test_incoming import receive
from tests.sync.test_parking import park_and_vanish

DAMAGED = "dddddddd-0000-4000-8000-dddddddddddd"


def fill(team):
    lead, analyst, builder = team.lead, team.analyst, team.builder
    asked = lead.send(type="request", cc="builder", subject="Café", body="One\r\ntwo").id
    analyst.do("reply", asked, body="Done.")
    lead.send(subject="Keyed", key="once", headers={"X-Ticket": "7"})
    purged = lead.send(subject="Secret").id
    analyst.do("archive", asked)
    lead.do("purge", purged)
    receive(lead, letter(Content_Type="multipart/mixed; boundary=b", body="--b\n\nHi\n--b--\n"))
    lead.send(to="ops.far", subject="Outward")
    builder.do("flush")
    builder.git("sparse-checkout", "disable")
    builder.commit_by_hand({f"mail/{DAMAGED}.md": b"\xffNo header.", "mail/notes.txt": "Kept."})
    builder.git("push")
    lead.send(type="request", subject="Still open", body="認証モジュールを修正しました")
    for number in range(4):
        builder.send(to="lead", subject=f"No. {number}")
    lead.do("flush")
    parked = park_and_vanish(team, builder)
    lead.do("read", lead.inbox(offline=True)[-1], offline=True)
    return {"purged": purged, "parked": parked, "queued": lead.send(queue=True).id}


def record(name, volume_size):
    layout.VOLUME_SIZE = volume_size
    folder = Path(__file__).parent / name
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as root:
        team = team_with_site(Path(root))
        facts = fill(team)
        lead = ["refs/heads/main", *(f"refs/relay/{ref}" for ref in ("local", "base", "head"))]
        for part, path, refs in [
            ("remote", team.remote, ["--all"]),
            ("lead", team.lead.store, lead),
        ]:
            stream = subprocess.check_output(["git", "-C", path, "fast-export", *refs])
            (folder / f"{part}.export").write_bytes(stream)
        team.lead.do("flush")
        facts["shown"] = {
            role: trio.run(shown, getattr(team, role)) for role in team.roster.members
        }
    (folder / "expected.json").write_text(json.dumps(facts, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    record("format-2", 1000)
    record("format-3", 2)
