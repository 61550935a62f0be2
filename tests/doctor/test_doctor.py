import trio

from tests.support import Team, git, roster_of


def problems(diagnosis):
    return [(f.check, f.problem) for f in diagnosis.findings if not f.harmless]


def pushed_by_hand(member, files):
    member.commit_by_hand(files)
    member.git("push")


def test_a_sound_store_passes_every_check(team):
    team.analyst.do("archive", team.lead.send().id)

    lines = team.analyst.cli("doctor").stdout.splitlines()

    assert {line.split()[1] for line in lines[:-1]} == {"ok"}
    assert lines[-1] == "No problems."


def test_each_fault_of_set_up_comes_with_a_remedy(tmp_path):
    team = Team(tmp_path, roster_of("lead", "analyst", {"role": "ops", "status": "Active"}))
    team.lead.send(queue=True)
    team.lead.git("remote", "set-url", "origin", tmp_path / "nowhere")
    team.lead.git("switch", "--detach")

    found = team.member("laed", "lead").cli("doctor", "--json", expect=1).json

    checks = {finding["check"] for finding in found["findings"]}
    assert checks == {"roster", "identity", "remote", "backlog", "checkout"}
    assert all(finding["remedy"] for finding in found["findings"])


def test_edited_and_long_deleted_mail_is_restored_from_history(team):
    edited, deleted = (team.lead.send().id for _ in range(2))
    team.lead.do("flush")
    team.analyst.do("read", edited)
    tree = git(team.remote, "rev-parse", "main^{tree}")
    store = team.analyst.store
    (marker,) = store.glob("roles/analyst/flags/*/*")
    pushed_by_hand(
        team.analyst,
        {
            f"mail/{edited}.md": (store / f"mail/{edited}.md").read_text() + " Not!",
            f"mail/{deleted}.md": None,
            f"roles/lead/sent/{edited}.ref": "garbage",
            f"roles/analyst/inbox/{edited}.ref": None,
            str(marker.relative_to(store)): None,
        },
    )
    newcomer = team.builder

    assert f"mail/{edited}.md was edited" in str(team.lead.do("doctor").findings)
    shown = newcomer.cli("doctor", "--history", expect=1).stdout
    assert f"mail/{edited}.md was edited" in shown
    assert f"mail/{deleted}.md was deleted" in shown
    assert newcomer.do("doctor", history=True, fix=True).fixed

    assert git(team.remote, "rev-parse", "main^{tree}") == tree
    assert team.lead.do("doctor").findings == []


def test_files_with_no_sound_history_are_named_until_they_are_purged(team):
    malformed, dangling = (f"{digit * 8}-0000-4000-8000-{digit * 12}" for digit in "ab")
    files = {f"mail/{malformed}.md": "No header.", f"roles/lead/inbox/{dangling}.ref": ""}
    pushed_by_hand(team.analyst, files)

    found = team.lead.do("doctor", fix=True).findings
    assert [finding.remedy.split()[-1] for finding in found] == [f"{malformed}`.", f"{dangling}`."]

    for message_id in (malformed, dangling):
        team.lead.do("purge", message_id)
    assert team.lead.do("doctor").findings == []


async def test_two_members_collapse_markers_at_once_and_the_earliest_stays(team):
    sent = team.lead.send().id
    markers = [f"roles/analyst/flags/{sent}/read.2027010{day}T000000Z" for day in (1, 2, 3)]
    pushed_by_hand(team.lead, dict.fromkeys(markers, ""))
    members = [team.analyst, team.builder]
    bystander = team.member("lead", "bystander")

    async def fix(member):
        async with member.open() as relay:
            assert len((await relay.doctor(fix=True, offline=True)).fixed) == 2
            await relay.flush()

    async with trio.open_nursery() as nursery:
        for member in members:
            nursery.start_soon(fix, member)
    bystander.do("flush")

    assert [name for name in team.files() if "flags" in name] == markers[:1]
    assert bystander.do("track", sent).receipts[0].at.day == 1
    assert bystander.do("doctor").findings == []


def test_a_damaged_object_is_found_and_fetched_again(team):
    lead = team.lead
    lead.send()
    lead.send()
    oid = lead.git("rev-parse", "HEAD~:mail")
    path = lead.store / ".git" / "objects" / oid[:2] / oid[2:]
    path.chmod(0o644)
    path.write_bytes(path.read_bytes()[:10])

    assert "git" in dict(problems(lead.do("doctor")))
    assert problems(lead.do("doctor", fix=True)) == []
    lead.git("fsck")


def test_a_lease_that_was_broken_by_hand_is_named_and_one_that_was_indented_still_holds(team):
    lead, path = team.lead, "leases/live.jsonl"
    for folder in ("src", "docs"):
        lead.do("reserve", folder)
    person = team.plain_clone("builder")
    first, second = (person.store / path).read_text().splitlines()
    person.commit_by_hand({path: first.replace(",", ",\n  ") + "\n" + second[:-1]})
    person.git("push")

    diagnosis = lead.do("doctor")

    named = f"{path} has 1 malformed line"
    assert [named in finding.problem for finding in diagnosis.findings] == [True]
    assert any(named in line for line in lead.notices)
    assert [lease.paths for lease in team.analyst.do("reserved", ["src", "docs"])] == [("src",)]
