"""A believable fortnight of a team's mail. `python -m tests.report.sample FILE.png` pictures it."""

import random
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pibmo_relay.app.report import briefing
from pibmo_relay.mailbox.views import open_mailbox
from pibmo_relay.model.leases import Candidate, Claim
from pibmo_relay.model.message import Attachment, Message
from pibmo_relay.report.page import render
from pibmo_relay.store.adopt import open_store
from pibmo_relay.store.changes import OpenGate
from pibmo_relay.store.leases import judge
from tests.support import Team, roster_of

NOW = datetime(2027, 1, 14, 8, 30, tzinfo=UTC)
ROLES = ("lead", "backend", "frontend", "reviewer", "release")
PEER = "api.payments"
ROSTER = roster_of(
    *ROLES,
    instance_name="checkout",
    sites={"payments": {"peers": [PEER], "as": {"backend": "backend.checkout"}}},
)

TIMINGS = """Found it: the retry wrapped the **whole** transaction, so a timeout charged twice.

| Case | Before | After |
|---|--:|--:|
| Duplicate charges in 10,000 replays | 14 | 0 |
| p99 of `POST /orders` | 840 ms | 310 ms |

```python
charge = gateway.capture(order, idempotency_key=order.id)
```
"""


class Past:
    """Writes mail with any date into a member's clone, in one commit that is not pushed."""

    def __init__(self, member, seed=7):
        self._store = open_store(member.store, member.notices.append)
        self._rng = random.Random(seed)

    def __enter__(self):
        self._committing = self._store.transaction()
        self._tx = self._committing.__enter__()
        self._tx.apply([OpenGate(frozenset({"leases"}))])
        return self

    def __exit__(self, *failure):
        return self._committing.__exit__(*failure)

    def send(
        self, hours_ago, sender, to, subject, body="Details.", *, parent=None, files=None, **fields
    ):
        files = files or {}
        new_id = "{:08x}-0000-4000-8000-{:012x}".format(*map(self._rng.getrandbits, (32, 48)))
        message = Message(
            id=new_id,
            sender=sender,
            to=tuple(to.split()),
            subject=subject,
            thread=parent.thread if parent else new_id,
            in_reply_to=parent and parent.id,
            date=NOW - timedelta(hours=hours_ago),
            body=body,
            attachments=tuple(Attachment(name, len(data)) for name, data in files.items()),
            **fields,
        )
        return self._tx.add_message(message, attached=[*files.values()])

    def ask(self, *args, expects="each", **fields):
        return self.send(*args, type="request", expects=expects, **fields)

    def reply(self, hours_ago, sender, parent, body="Done.", type="report", **fields):
        if sender in parent.recipients and sender != PEER:
            self.mark(hours_ago, sender, parent)
        subject = f"Re: {parent.subject.removeprefix('Re: ')}"
        return self.send(
            hours_ago, sender, parent.sender, subject, body, parent=parent, type=type, **fields
        )

    def lease(self, hours_ago, holder, task=None, *, paths=(), reason=""):
        """Grant a task or some paths for an hour."""
        now = NOW - timedelta(hours=hours_ago)
        claim = Claim(
            kind="take" if task else "reserve",
            role=holder,
            nonce=f"{self._rng.getrandbits(128):032x}",
            deadline=now,
            seconds=3600,
            tasks=(Candidate(task.id, self._tx.locate(task.id), task.sender),) if task else (),
            paths=paths,
            reason=reason,
        )
        assert not judge(self._tx, [claim], now)[claim.nonce].refusal

    def mark(self, hours_ago, owner, message, fact="read"):
        volume = self._tx.locate(message.id)
        self._tx.mark(owner, message.id, fact, NOW - timedelta(hours=hours_ago), volume)


def briefing_of(member, since=None, now=NOW):
    with open_mailbox(member.store, None, member.notices.append) as mailbox:
        return briefing(mailbox, since, now)


def sample(root):
    """The lead's clone, with two tasks and five open requests, one of which is not pushed."""
    lead = Team(root, ROSTER).lead
    with Past(lead) as past:
        _routine(past)
        _this_week(past)
        task = past.ask(2, "lead", "backend frontend", "Move coupons to the new API", expects="any")
        past.mark(0.6, "frontend", task)
        past.ask(0.5, "lead", "backend frontend", "Translate the receipt page", expects="any")
    lead.do("flush")
    with Past(lead, seed=8) as past:
        body = "Hold it at 10% until the refund fix is reviewed."
        past.ask(0.05, "lead", "release", "Pause the 4.12 rollout", body, priority="urgent")
        past.lease(0.6, "frontend", task)
        past.lease(0.4, "backend", paths=("migrations", "src/orders.py"), reason="Schema change")
    return lead


def _routine(past):
    rng = random.Random(3)
    chores = ("Rebase", "Review", "Profile", "Add tests for", "Document")
    parts = ("the cart service", "address lookup", "tax rounding", "the receipt page", "coupons")
    for day, load in enumerate((4, 7, 5, 1, 0, 6, 8, 4, 6, 3, 0, 1, 5), start=1):
        for _ in range(load):
            sender, to = rng.sample(ROLES, 2)
            hours = 24 * day + rng.uniform(-15, -4) + 12
            asked = past.ask(hours, sender, to, f"{rng.choice(chores)} {rng.choice(parts)}")
            past.mark(hours - 1, sender, past.reply(hours - 0.5, to, asked, "Done and merged."))


def _this_week(past):
    body = "The migration drops `orders.legacy_total`. I need a yes before I run it on staging."
    past.mark(26, "lead", past.ask(31, "backend", "lead", "Approve the orders migration", body))

    subject = "Does capture honour idempotency keys after 24 h?"
    asked = past.ask(9, "backend", PEER, subject, "We retry some captures on the next day.")
    past.mark(8.9, PEER, asked, "sent")
    past.mark(8.5, PEER, asked, "delivered")

    body = "Support has three reports since Monday. Can you find the cause?"
    bug = past.ask(6, "lead", "backend", "Customers charged twice on retry", body, priority="high")
    found = past.reply(
        0.3, "backend", bug, TIMINGS, cc=("reviewer",), files={"replay.log": b"." * 48_200}
    )
    past.mark(0.2, "lead", found)

    body = "Two files, with tests. The risky part is the partial refund of a discounted line."
    past.ask(3, "backend", "reviewer", "Review the refund rounding fix", body)
    body = "It now works by keyboard, and the café example renders its accents."
    past.ask(0.7, "frontend", "reviewer", "Review the new address form", body)

    everyone = "lead backend frontend reviewer"
    body = "Error rate is flat. Next step at 09:00."
    notice = past.send(1.5, "release", everyone, "4.12 is live for 10% of traffic", body)
    for role in ("lead", "frontend"):
        past.mark(1.2, role, notice)

    headers = (("Message-ID", "<sandbox-window@payments.example>"),)
    body = "Test cards will be declined from 22:00 to 23:00 UTC."
    past.send(4, PEER, "backend", "Sandbox maintenance tonight", body, headers=headers)


if __name__ == "__main__":
    from tests.report.browser import browser

    with tempfile.TemporaryDirectory() as scratch, browser("chromium") as page:
        html = Path(scratch, "report.html")
        html.write_text(render(briefing_of(sample(Path(scratch)))), encoding="utf-8")
        page.open(html, height=1440)
        page.click("summary", "charged twice")
        page.click("h1")
        page.driver.save_screenshot(sys.argv[1])
