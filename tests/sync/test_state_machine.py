"""Any order of sends, reads, archivings, outages and flushes ends as a simple model says."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.support import ROLES, Team

roles = st.sampled_from(ROLES)


class Mail(RuleBasedStateMachine):
    """The model is sets of facts, one for each clone and one for the remote. Syncing is union."""

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.team = Team(Path(self.scratch.name))
        self.members = {role: self.team.member(role) for role in ROLES}
        self.known = {role: set() for role in ROLES}
        self.remote = set()
        self.offline = set()
        self.ids = []
        self.acted = set()

    def synced(self, role, *facts):
        self.acted.add(role)
        self.known[role].update(facts)
        if role not in self.offline:
            self.remote |= self.known[role]
            self.known[role] |= self.remote

    def having(self, role, fact):
        return [one for one in self.ids if (fact, role, one) in self.known[role]]

    def expected(self, role):
        inbox, read, archived = (set(self.having(role, f)) for f in ("inbox", "read", "archived"))
        return inbox - archived, inbox - read, archived, set(self.having(role, "sent"))

    def actual(self, role):
        def ids(mailbox, folder, unread=False):
            return {item.message.id for item in mailbox.list(folder, unread=unread).messages}

        def look(m):
            return ids(m, "inbox"), ids(m, "inbox", True), ids(m, "archive"), ids(m, "sent")

        return self.members[role].do("view", look, offline=True)

    @rule(role=roles, to=st.sets(roles, min_size=1), key=st.sampled_from([None, None, "k"]))
    def send(self, role, to, key):
        if key:
            self.flush(role)
        sent = self.members[role].send(to=sorted(to), key=key)
        if sent.id not in self.ids:
            self.ids.append(sent.id)
            assert sent.delivery == ("queued" if role in self.offline else "pushed")
        self.synced(role, ("sent", role, sent.id), *(("inbox", other, sent.id) for other in to))

    @precondition(lambda self: any(self.having(role, "inbox") for role in ROLES))
    @rule(data=st.data(), action=st.sampled_from(["read", "archive"]))
    def mark(self, data, action):
        received = [(role, n) for role in ROLES for n in range(len(self.having(role, "inbox")))]
        role, number = data.draw(st.sampled_from(received))
        message_id = self.having(role, "inbox")[number]
        self.flush(role)
        self.members[role].do(action, message_id)
        facts = ["read", "archived"] if action == "archive" else ["read"]
        self.synced(role, *((fact, role, message_id) for fact in facts))

    @rule(role=roles)
    def go_offline_or_come_back(self, role):
        self.offline ^= {role}
        url = self.team.root / "nowhere" if role in self.offline else self.team.remote
        self.members[role].git("remote", "set-url", "origin", url)

    @rule(role=roles)
    def flush(self, role):
        pending = self.members[role].do("flush").pending
        self.synced(role)
        assert bool(pending) == bool(self.known[role] - self.remote)

    @invariant()
    def the_remote_has_what_was_pushed(self):
        assert self.team.mail() == sorted({one for _, _, one in self.remote})

    @invariant()
    def each_member_sees_what_it_knows(self):
        """A clone changes only when its own member acts."""
        for role in sorted(self.acted):
            assert self.actual(role) == self.expected(role)
        self.acted.clear()

    def teardown(self):
        with self.scratch:
            for role in sorted(self.offline):
                self.go_offline_or_come_back(role)
            for role in ROLES * 2:
                self.flush(role)
            self.each_member_sees_what_it_knows()
            assert len({member.head for member in self.members.values()}) == 1


TestMail = Mail.TestCase
TestMail.settings = settings(max_examples=4, stateful_step_count=25)
