"""The everyday commands, through the real program."""

import re

from tests.support import Team, cli, roster_of

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
KEYS = {"id", "thread", "in_reply_to", "from", "to", "cc", "subject", "type", "priority", "date"}


def test_a_message_read_and_archived_leaves_exactly_these_files(team):
    shown = team.lead.cli("send", "--to", "analyst", "--subject", "PR review", "--body", "Please.")
    assert re.fullmatch(rf'sent  {UUID}  lead -> analyst  \[info\] "PR review"\n', shown.stdout)
    assert shown.stderr == ""
    sent = shown.stdout.split()[1]

    assert team.analyst.cli("read", sent[:8]).stdout.endswith("PR review\n\nPlease.\n")
    team.analyst.cli("archive", sent)

    store = team.analyst.store
    assert [re.sub(r"\d{8}T\d{6}Z", "STAMP", name) for name in team.files()] == [
        ".relay-auto-upgrade",
        ".relay-id",
        ".relay-version",
        f"mail/{sent}.md",
        f"roles/analyst/flags/{sent}/archived.STAMP",
        f"roles/analyst/flags/{sent}/read.STAMP",
        f"roles/analyst/inbox/{sent}.ref",
        f"roles/lead/sent/{sent}.ref",
        "team.json",
    ]
    assert (store / ".relay-version").read_text() == "pibmo-relay/2\n"
    assert (store / f"roles/analyst/inbox/{sent}.ref").read_text().splitlines()[0] == sent
    assert [path.stat().st_size for path in store.glob("roles/*/flags/*/*")] == [0, 0]
    assert (store / "roles/lead/inbox").is_dir()
    assert not list(store.rglob("archive"))
    assert team.analyst.git("status", "--porcelain") == ""
    assert (team.analyst.inbox(), team.analyst.inbox("archive")) == ([], [sent])


def test_a_reply_is_a_report_in_the_thread_and_marks_its_parent_read(team):
    parent = team.lead.send(subject="PR review", cc="builder").id

    shown = cli(
        "reply", parent, "--from", "analyst", "--body", "On it.", "--store", team.analyst.store
    )
    assert re.fullmatch(
        rf'sent  {UUID}  analyst -> lead  \[report\] "Re: PR review"\n', shown.stdout
    )
    assert team.analyst.inbox(unread=True) == []

    wide = team.builder.cli("reply", parent, "--all", "--body", "Me too.", "--json").json
    assert wide.keys() == KEYS | {"delivery"}
    assert (wide["to"], wide["thread"], wide["in_reply_to"]) == (
        ["lead", "analyst"],
        parent,
        parent,
    )
    thread = team.lead.cli("thread", wide["id"], "--json").json["messages"]
    assert [message["body"] for message in thread] == ["Some words.", "On it.", "Me too."]


def test_statuses_decide_who_is_addressed_and_who_shows_them(tmp_path):
    roster = roster_of(
        {"role": "architect", "persona": "System design"},
        {"role": "builder", "status": "planned"},
        {"role": "auditor", "status": "retired", "kind": "human"},
        remote="upstream",
        branch="trunk",
    )
    team = Team(tmp_path, roster)
    architect = team.architect

    assert cli("--store", architect.store, "who").stdout == (
        f"store:    {architect.store}\n"
        "upstream: upstream/trunk\n"
        "topology: per-member-clone\n"
        "identity: (unresolved)\n"
        "roster:\n"
        "    architect    active    System design\n"
        "    builder      planned\n"
        "    auditor      retired\n"
    )
    assert sorted(path.name for path in (architect.store / "roles").iterdir()) == [
        "architect",
        "builder",
    ]
    refused = architect.cli("send", "--to", "auditor", "--subject", "hi", "--body", "x", expect=1)
    assert refused.stderr.startswith(
        "pibmo-relay: Unknown recipient address 'auditor' (not in roster allowlist)"
    )
    sent = architect.cli("broadcast", "--subject", "welcome", "--body", "x", "--json").json
    assert (sent["to"], sent["delivery"], team.mail()) == (["builder"], "pushed", [sent["id"]])


def test_read_all_marks_everything_in_one_commit(team):
    ids = [team.lead.send(subject=f"No. {number}").id for number in range(3)]
    team.analyst.do("flush")
    before = team.analyst.head

    shown = team.analyst.cli("read", "--all", "--json").json

    assert ([message["id"] for message in shown["messages"]], shown["total"]) == (ids, 3)
    assert team.analyst.git("rev-list", "--count", f"{before}..refs/relay/local") == "1"
    assert team.analyst.cli("read", "--all").stdout == "No unread mail.\n"


def test_reading_or_archiving_twice_writes_nothing(team):
    sent = team.lead.send().id
    team.analyst.cli("archive", sent)
    before = team.analyst.head

    team.analyst.cli("archive", sent)
    team.analyst.cli("read", sent)

    assert team.analyst.head == before


def test_sent_mail_counts_as_read_and_cannot_be_archived(team):
    sent = team.lead.send().id

    (listed,) = team.lead.cli("list", "--folder", "sent", "--json").json["messages"]
    assert listed.keys() == KEYS | {"read", "size"}
    assert listed["read"]
    assert "did not receive" in team.lead.cli("archive", sent, expect=1).stderr


def test_a_list_is_newest_first_and_says_what_it_left_out(team):
    ids = [team.lead.send().id for _ in range(3)]

    lines = team.analyst.cli("list", "--limit", "2").stdout.splitlines()

    assert [line.split()[:2] for line in lines[:2]] == [["*", ids[2]], ["*", ids[1]]]
    assert lines[2].startswith("... and 1 more")


def test_with_no_remote_delivery_is_local(team):
    lead = team.member("lead", "shared", remote=False)

    sent = lead.cli("send", "--to", "analyst", "--subject", "s", "--body", "b", "--json")

    assert (sent.json["delivery"], sent.stderr) == ("local", "")
    assert sent.json["id"] in team.member("analyst", "shared").cli("notify").stdout
    assert lead.cli("flush", "--json").json["pending"] == 0


def test_a_queued_send_is_delivered_by_a_flush_with_no_role(team):
    sent = team.lead.cli(
        "send", "--to", "analyst", "--subject", "s", "--body", "b", "--queue", "--json"
    )
    assert (sent.json["delivery"], team.mail()) == ("queued", [])
    assert "queued" in sent.stderr

    flushed = cli("flush", "--quiet", env={"RELAY_STORE_DIR": team.lead.store})

    assert (flushed.stdout, flushed.stderr, team.mail()) == ("", "", [sent.json["id"]])


def test_status_follows_a_request_to_its_answer_and_keeps_archiving_private(team):
    asked = team.lead.send(type="request", cc="builder", queue=True).id

    def states():
        return [r["state"] for r in team.lead.cli("status", asked, "--json").json["recipients"]]

    assert states() == ["queued", "queued"]
    assert team.lead.cli("status").stdout.count(asked) == 2
    team.lead.do("flush")
    team.builder.do("archive", asked)
    assert states() == ["delivered", "read"]
    team.analyst.do("reply", asked, body="Yes.")
    assert states() == ["answered", "read"]
    assert team.lead.cli("status", "--json").json["unanswered"] == []


def test_no_root_certificates_are_needed_and_git_gets_the_users_own(team, tmp_path):
    lead, seen = team.lead, tmp_path / "seen"
    none = {"SSL_CERT_FILE": "/no/file", "SSL_CERT_DIR": "/no/folder"}
    team.hook("pre-receive", f'echo "$SSL_CERT_FILE $SSL_CERT_DIR" >"{seen}"')
    lead.cli("send", "--to", "lead", "--subject", "Plain", "--body", "b", env=none)
    assert seen.read_text() == "/no/file /no/folder\n"
    assert "Plain" in lead.cli("hook", "tool", env=none).stdout
    team.analyst.send("lead", "Fetched")
    assert "Fetched" in lead.cli("hook", "start", env=none).stdout
